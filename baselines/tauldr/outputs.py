"""From the network's output at a position, the law p(x₀ | x) of its clean level.

Each form takes `output` [..., F] and `likelihood` [..., S], which is P_t[·, x] + ε, and gives [..., S] unnormalised.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

FLOOR = 1e-6  # the published model was trained with this on every bin far above its mean
EXPONENT_LIMIT = 40.0  # beyond it, nothing changes but that subnormal numbers slow a CPU down


class Logistic:
    """The published form: a logistic law cut into bins. The output is its mean in [−1, 1] and its log-scale."""

    @staticmethod
    def logits(output: Tensor, likelihood: Tensor) -> Tensor:
        edges, gap = _edges(output, likelihood.shape[-1])
        return F.logsigmoid(edges[..., 1:]) + torch.log(torch.sigmoid(-edges[..., :-1]) * gap + FLOOR)

    @staticmethod
    def weights(output: Tensor, likelihood: Tensor) -> Tensor:
        edges, gap = _edges(output, likelihood.shape[-1])
        edges.clamp_(-EXPONENT_LIMIT, EXPONENT_LIMIT)
        return edges[..., :-1].neg().sigmoid_().mul_(gap).add_(FLOOR).mul_(edges.sigmoid_()[..., 1:])


def _edges(output: Tensor, levels: int) -> tuple[Tensor, Tensor]:
    """With edges u and v, 1 − σ(u)/σ(v) = σ(−u)·(1 − exp(u − v)), which loses no digits in the upper tail."""
    mean, slope = output[..., :1], torch.exp(2 - output[..., 1:])
    edges = torch.linspace(-1, 1, levels + 1, device=output.device)
    return (edges - mean) * slope, -torch.expm1(-2 / levels * slope)


class Categorical:
    """For few levels. The output is the law given the other positions, and Bayes' rule adds the position's own level.

    A narrow network cannot carry each input value through to its output, and this way it need not.
    """

    @staticmethod
    def logits(output: Tensor, likelihood: Tensor) -> Tensor:
        return output.clamp(-EXPONENT_LIMIT, EXPONENT_LIMIT) + likelihood.log()

    @staticmethod
    def weights(output: Tensor, likelihood: Tensor) -> Tensor:
        return output.clamp(-EXPONENT_LIMIT, EXPONENT_LIMIT).exp_().mul_(likelihood)


Form = type[Logistic] | type[Categorical]
FORMS: dict[str, Form] = {"logistic": Logistic, "categorical": Categorical}
