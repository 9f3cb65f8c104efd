"""The continuous-time evidence bound. States are [B, K], and each image has its own time."""

import torch
from torch import Tensor

from robbench.baselines.method import Noise
from robbench.baselines.tauldr.process import EPSILON, Process, draw, rows


def rows_of_each(matrices: Tensor, x: Tensor) -> Tensor:
    """matrices[b, x[b, k]] as [B, K, S]."""
    count, levels, _ = matrices.shape
    return rows(matrices.reshape(-1, levels), x + levels * torch.arange(count, device=x.device)[:, None])


def corrupt(process: Process, transitions: Tensor, clean: Tensor, noise: Noise) -> Tensor:
    """x̃: a draw from P_t, and then one more forward jump at one position."""
    x = draw(rows_of_each(transitions, clean), noise.uniform(*clean.shape))
    position = draw(process.exit_rates[x], noise.uniform(len(x)))[:, None]
    level = x.gather(1, position)
    jump = draw(rows(process.outflow, level), noise.uniform(len(x), 1))
    return x.scatter(1, position, process.targets[level, jump])


def loss_terms(
    process: Process, t: Tensor, transitions: Tensor, likelihood: Tensor, clean: Tensor, x: Tensor, logits: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The total reverse rate, the weighted −log ρ, and the mean of −log p(x₀ | x̃), each averaged over the batch."""
    log_chances = logits.log_softmax(dim=-1)
    beta, targets, inflow = process.beta(t), rows(process.targets, x), rows(process.inflow, x)
    ratios = torch.bmm(log_chances.exp() / likelihood, transitions).gather(2, targets)
    total_rate = beta * (inflow * ratios).sum(dim=(1, 2))

    weights = inflow * rows_of_each(transitions, clean).gather(2, targets) / likelihood.gather(2, clean[..., None])
    exits = process.exit_rates[x]
    exits_before = (exits.sum(dim=1, keepdim=True) - exits)[..., None] + process.exit_rates[targets]
    surprise = -(weights * torch.log(ratios + EPSILON)).sum(dim=(1, 2)) / (weights / exits_before).sum(dim=(1, 2))
    return total_rate.mean(), (beta * surprise).mean(), -log_chances.gather(2, clean[..., None]).mean()
