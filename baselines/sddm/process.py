"""The forward process: each digit walks on 0 … levels − 1 by itself, at rate 1 to each neighbour."""

import functools

import torch
from torch import Tensor

SERIES_TERMS = 28  # for t ≤ 1 the next is below 1e-21


def rate_matrix(levels: int) -> Tensor:
    values = torch.arange(levels)
    moves = ((values[:, None] - values).abs() == 1).double()
    return moves - moves.sum(1).diag()


@functools.cache
def _series(levels: int, device: torch.device) -> Tensor:
    terms = [torch.eye(levels, dtype=torch.float64)]
    shifted = rate_matrix(levels) + 2 * terms[0]
    for order in range(1, SERIES_TERMS):
        terms.append(terms[-1] @ shifted / order)
    return torch.stack(terms).flatten(1).to(device)


def transition(levels: int, t: Tensor) -> Tensor:
    """exp(tQ) as [..., from, to] in float64, for t in [0, 1].

    It is summed as e^(−2t) exp(t(Q + 2I)). No term is negative, so even an entry of 1e-33 is accurate, as ratios need.
    """
    t = t.double()[..., None]
    powers = t.expand(*t.shape[:-1], SERIES_TERMS - 1).cumprod(-1)
    series = _series(levels, t.device)
    return ((-2 * t).exp() * (series[0] + powers @ series[1:])).view(*t.shape[:-1], levels, levels)


def corrupt(levels: int, clean: Tensor, t: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """Noisy digits [..., digit] at the times t [...], and the law [..., digit, level] that each was drawn from."""
    laws = transition(levels, t).float().gather(-2, clean.long()[..., None].expand(*clean.shape, levels))
    return (laws.cumsum(-1)[..., :-1] <= uniforms[..., None]).sum(-1), laws


def largest_ratios(levels: int, t: Tensor) -> Tensor:
    """The most that one move can multiply p_t by, whatever the data, as [..., value, down or up]; 0 off the ends.

    p_t is a mixture over clean states, so its ratio is at most the largest ratio for any one clean digit.
    """
    laws = transition(levels, t)
    ratios = laws.new_zeros(*t.shape, levels, 2)
    ratios[..., 1:, 0] = (laws[..., :-1] / laws[..., 1:]).amax(-2)
    ratios[..., :-1, 1] = (laws[..., 1:] / laws[..., :-1]).amax(-2)
    return ratios
