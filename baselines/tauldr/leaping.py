"""Reverse rates and tau-leaping. Given the network's output the positions are independent, so they are one list."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from robbench.baselines.tauldr.outputs import Form
from robbench.baselines.tauldr.process import EPSILON, Process, rows

SamplerName = Literal["baseline", "dpf", "balanced"]

VALUES_AT_ONCE = {"cpu": 2**19, "cuda": 2**27}  # on a CPU, what stays in cache
NARROW_BAND = 4  # up to here, a Poisson number for each destination is the cheaper way


@dataclass(frozen=True)
class Moment:
    """What every image shares at one time."""

    transition: Tensor  # P_t[a, y]
    likelihood: Tensor  # P_t[a, x] + ε, with a row for each x
    inflow: Tensor  # R_t[y, x], in the band
    outflow: Tensor  # R_t[x, y]

    @staticmethod
    def at(process: Process, t: Tensor) -> "Moment":
        transition, beta = process.transition(t), process.beta(t)
        return Moment(transition, transition.T.contiguous() + EPSILON, beta * process.inflow, beta * process.outflow)


def reverse_rates(
    process: Process, moment: Moment, form: Form, output: Tensor, x: Tensor, sampler: SamplerName
) -> Tensor:
    """The rate of each move in the band, [N, W], from the network's `output` [N, F] at the levels `x` [N]."""
    likelihood = rows(moment.likelihood, x)
    weights = form.weights(output, likelihood)
    total = weights.sum(dim=1, keepdim=True)
    # ρ(y) = Σ_a p(a | image)·P_t[a, y] / (P_t[a, x] + ε)
    ratios = (weights.div_(likelihood) @ moment.transition).gather(1, rows(process.targets, x)).div_(total)
    if sampler == "dpf":
        ratios.sub_(1).clamp_(min=0)
    rates = ratios.mul_(rows(moment.inflow, x))
    return rates.sub_(rows(moment.outflow, x)).clamp_(min=0) if sampler == "balanced" else rates


def displacements(means: Tensor, offsets: Tensor, generator: torch.Generator) -> Tensor:
    """Σ_w n_w·offsets[w] at each position, for independent n_w ~ Poisson(means[·, w])."""
    width = len(offsets)
    if width <= NARROW_BAND or means.is_cuda:
        return _count_each(means, offsets, generator)
    # One Poisson total and that many destinations have the same law, and on a CPU need far fewer random numbers.
    cumulative = means.cumsum(dim=1)
    totals = cumulative[:, -1]
    crowded = (totals > width).nonzero()[:, 0]
    owners = torch.repeat_interleave(torch.poisson(totals.index_fill(0, crowded, 0), generator).long())
    thresholds = torch.rand(len(owners), generator=generator).mul_(totals[owners])
    # A binary search for every jump at once, each in its own row.
    first, flat, span = owners * width, cumulative.flatten(), width
    found = first.clone()
    while span > 1:
        half = span // 2
        found.add_(flat[half - 1 :].index_select(0, found) <= thresholds, alpha=half)
        span -= half
    moves = torch.zeros(len(means), dtype=offsets.dtype).index_add_(0, owners, offsets.index_select(0, found - first))
    return moves.index_copy_(0, crowded, _count_each(means[crowded], offsets, generator))


def _count_each(means: Tensor, offsets: Tensor, generator: torch.Generator) -> Tensor:
    return (torch.poisson(means, generator) @ offsets.to(means.dtype)).long()


def leap(
    process: Process,
    moment: Moment,
    form: Form,
    output: Tensor,
    x: Tensor,
    sampler: SamplerName,
    gap: float,
    generator: torch.Generator,
) -> Tensor:
    """The levels `gap` earlier in time."""
    moves = [
        displacements(
            reverse_rates(process, moment, form, *block, sampler).mul_(gap).nan_to_num_(0, 0),
            process.offsets,
            generator,
        )
        for block in _blocks(process, output, x)
    ]
    return torch.cat(moves).add_(x).clamp_(0, process.config.levels - 1)


def likeliest(process: Process, moment: Moment, form: Form, output: Tensor, x: Tensor) -> Tensor:
    blocks = _blocks(process, output, x)
    return torch.cat([form.weights(part, rows(moment.likelihood, levels)).argmax(dim=1) for part, levels in blocks])


def _blocks(process: Process, output: Tensor, x: Tensor) -> list[tuple[Tensor, Tensor]]:
    positions = VALUES_AT_ONCE[x.device.type] // process.config.levels
    return list(zip(output.split(positions), x.split(positions), strict=True))
