"""The baseline and DPF samplers: Euler steps from t = 1 in which all digits move at once.

A digit moves when its uniform draw falls below its jump probability, which is about one in a thousand. No true ratio
exceeds `largest_ratios`, so most draws are known to fail before any network is asked. Only the others are made, and
only their moves are scored.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from robbench.baselines.sddm.network import EnergyNetworks
from robbench.baselines.sddm.process import largest_ratios

Sampler = Literal["baseline", "dpf"]
SAMPLERS: tuple[Sampler, ...] = ("baseline", "dpf")
LARGEST_LOG_RATIO = 80.0


class Ratios(Protocol):
    """A model of p_t, as the samplers see it."""

    levels: int
    headroom: float
    """The factor by which its ratios may exceed the largest true ones before the sampler has to allow more."""

    def log_ratios(self, x: Tensor, t: float, chain: Tensor, digit: Tensor, move: Tensor) -> Tensor:
        """log p_t(moved)/p_t(x[chain]) for each `move`, −1 or 1, of a `digit`. `chain` is sorted."""


class NetworkRatios:
    headroom = 1.5

    def __init__(self, network: EnergyNetworks) -> None:
        self.network, self.levels = network, network.levels
        self.table = network.table().detach()[0].flatten(0, 1)
        self.offsets = self.levels * torch.arange(network.digits, device=self.table.device)
        self.block = (2**18 if self.table.is_cpu else 2**25) // self.table.shape[1]

    def log_ratios(self, x: Tensor, t: float, chain: Tensor, digit: Tensor, move: Tensor) -> Tensor:
        shifts = self.network.shifts(self.table.new_full((1, 1), t))
        blocks = zip(chain.split(self.block), digit.split(self.block), move.split(self.block), strict=True)
        return torch.cat([self._block(x, shifts, *block) for block in blocks])

    def _block(self, x: Tensor, shifts: Tensor, chain: Tensor, digit: Tensor, move: Tensor) -> Tensor:
        chains, owner = chain.unique_consecutive(return_inverse=True)
        rows = x.index_select(0, chains) + self.offsets
        own = F.embedding_bag(rows, self.table, mode="sum")
        row = rows[owner, digit]
        moved = own.index_select(0, owner).sub_(F.embedding(row, self.table)).add_(F.embedding(row + move, self.table))
        energies = self.network.finish(torch.cat([own, moved])[None, None], shifts[:, :, 0], shifts).flatten()
        return energies[len(own) :] - energies.index_select(0, owner)


def jump_rates(ratios: Tensor, sampler: Sampler) -> Tensor:
    return ratios if sampler == "baseline" else (ratios - 1).clamp(min=0)


def jump_probabilities(weights: Tensor) -> Tensor:
    """From step × rate as [..., down or up]. Staying takes what is left, if anything is."""
    return weights / (weights[..., :1] + weights[..., 1:]).clamp(min=1)


@dataclass(frozen=True)
class Draws:
    """Of one uniform number for each digit of each chain, those below `reach`.

    A digit moves down if its number is below the probability of that, and up if it is that close to `reach`.
    """

    reach: float
    slots: Tensor  # chain × digits + digit, sorted
    numbers: Tensor


def draw_below(reach: float, count: int, generator: torch.Generator) -> Draws:
    def uniforms(size: int) -> Tensor:
        return torch.rand(size, generator=generator, dtype=torch.float64, device=generator.device)

    if reach >= 1:
        return Draws(1.0, torch.arange(count, device=generator.device), uniforms(count))
    parts, last = [], -1
    while last < count:  # the gaps between successes are geometric
        size = math.ceil(reach * count + 4 * math.sqrt(reach * count)) + 1
        parts.append(uniforms(size).neg_().log1p_().div_(math.log1p(-reach)).long().add_(1).cumsum(0).add_(last))
        last = int(parts[-1][-1])
    slots = torch.cat(parts)
    slots = slots[: int(torch.searchsorted(slots, count))]
    return Draws(reach, slots, uniforms(len(slots)).mul_(reach))


@torch.no_grad()
def sample(
    model: Ratios,
    starts: Tensor,
    sampler: Sampler,
    steps: int,
    generator: torch.Generator,
    on_step: Callable[[Draws], object] = lambda draws: None,
) -> tuple[Tensor, Tensor]:
    """Run a chain from each row of `starts`. Return where each ends, and how many moves it made."""
    x = starts.to(generator.device, torch.uint8, copy=True, memory_format=torch.contiguous_format)
    path_lengths = torch.zeros(len(x), dtype=torch.int64, device=x.device)
    times = torch.arange(steps, 0, -1, dtype=torch.float64) / steps
    headroom = model.headroom
    for t, largest in zip(times.tolist(), largest_ratios(model.levels, times), strict=True):
        while True:
            ceilings = jump_rates(headroom * largest, sampler) / steps
            draws = draw_below(float(ceilings.sum(1).max()), x.numel(), generator)
            if draws.reach == 1:  # probabilities may be rescaled now, which takes both of a digit's rates
                ceilings = torch.where(largest > 0, torch.inf, ceilings)
            if (moves := _moves(model, x, t, sampler, 1 / steps, draws, ceilings.to(x.device))) is not None:
                break
            headroom *= 1.5
        moved = moves.nonzero().flatten()
        slots = draws.slots[moved]
        x.view(-1)[slots] = (x.view(-1)[slots] + moves[moved]).to(x.dtype)
        path_lengths.index_add_(0, slots // x.shape[1], torch.ones_like(slots))
        on_step(draws)
    return x, path_lengths


def _moves(
    model: Ratios, x: Tensor, t: float, sampler: Sampler, step: float, draws: Draws, ceilings: Tensor
) -> Tensor | None:
    """−1, 0 or 1 for each draw; or None if a rate was found above its ceiling, so that draws may have been missed."""
    needed = torch.stack([draws.numbers, draws.reach - draws.numbers], dim=1)
    ceilings = ceilings.index_select(0, x.view(-1).index_select(0, draws.slots).long())
    weights = torch.zeros_like(needed)
    asked = (needed < ceilings).view(-1).nonzero().flatten()
    if len(asked):
        slots = draws.slots.index_select(0, asked >> 1)
        chain = slots // x.shape[1]
        logs = model.log_ratios(x, t, chain, slots - chain * x.shape[1], 2 * (asked & 1) - 1)
        weights.view(-1)[asked] = step * jump_rates(logs.double().clamp(max=LARGEST_LOG_RATIO).exp(), sampler)
    if (weights > ceilings).any():
        return None
    taken = (needed < jump_probabilities(weights)).to(torch.int8)
    return taken[:, 1] - taken[:, 0]
