"""Concatenation, shift, group norm, per-sample scale and bias, and SiLU, in two passes over the map each way."""

import math
from collections.abc import Iterator
from typing import Any

import torch
import triton
from torch import Tensor

from robbench.baselines.ops import norm_kernels
from robbench.baselines.ops.plain import NORM_EPSILON, Parts, group_count

TILE_ELEMENTS = 2048
SUM_TILES, MAP_TILES = 8, 1  # for one program; the fastest of five pairs on an H100


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def tile_shape(*widths: int) -> tuple[int, int]:
    """Positions and channels of a tile, such that few lanes idle on maps of any of these widths."""
    lanes = min(triton.next_power_of_2(max(widths)), max(32, math.gcd(128, *widths)))
    return TILE_ELEMENTS // lanes, lanes


def _launches(parts: Parts, tiles: int, silu: bool) -> Iterator[tuple[tuple[int, int, int], dict[str, Any]]]:
    """The grid and constants of a pass over each part."""
    samples, _, height, side = parts[0].shape
    widths = [part.shape[1] for part in parts]
    rows, lanes = tile_shape(*widths)
    shared = {"channels": sum(widths), "ROWS": rows, "LANES": lanes, "TILES": tiles, "SILU": silu}
    for index, width in enumerate(widths):
        grid = triton.cdiv(width, lanes), triton.cdiv(height * side, rows * tiles), samples
        yield grid, shared | {"width": width, "start": sum(widths[:index]), "positions": height * side}


def _sums(parts: Parts, grad: Tensor | None, table: Tensor, silu: bool) -> tuple[Tensor, dict[str, int]]:
    """[B, pieces, 2, C], and what the kernel that reads them needs to know."""
    launches = list(_launches(parts, SUM_TILES, silu and grad is not None))
    (_, pieces, samples), channels = launches[0][0], table.shape[2]
    sums = table.new_empty(samples, pieces, 2, channels)
    for part, (grid, constants) in zip(parts, launches, strict=True):
        norm_kernels.channel_sums[grid](part, grad, table, sums, **constants)
    group = channels // group_count(channels)
    shape = {"pieces": pieces, "positions": constants["positions"], "CHANNELS": channels, "GROUP": group}
    return sums, shape | {"MEMBERS": triton.next_power_of_2(group)}


class FusedNorm(torch.autograd.Function):
    """Returns the parts too, unless there is a shift, so that its kernel can add their gradient from the skip path.

    `scale`, `bias` and `shift` are float32 [B, C]; the first two have the same strides.
    """

    @staticmethod
    def forward(ctx: Any, scale: Tensor, bias: Tensor, shift: Tensor | None, silu: bool, *parts: Tensor) -> Parts:
        samples, channels = scale.shape
        table = scale.new_empty(samples, 5, channels)
        sums, shape = _sums(parts, None, table, silu)
        strides = {"style_stride": scale.stride(0), "shift_stride": 0 if shift is None else shift.stride(0)}
        norm_kernels.solve_forward[(samples,)](
            sums, scale, bias, shift, table, epsilon=NORM_EPSILON, **strides, **shape
        )
        out = parts[0].new_empty(samples, *parts[0].shape[2:], channels).permute(0, 3, 1, 2)
        for part, (grid, constants) in zip(parts, _launches(parts, MAP_TILES, silu), strict=True):
            norm_kernels.apply[grid](part, table, out, None, None, None, **constants)
        ctx.save_for_backward(table, *parts)
        ctx.silu = silu
        ctx.set_materialize_grads(False)
        return (out, *parts) if shift is None else (out,)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor, *skip_grads: Tensor | None) -> Any:
        table, parts, grad = ctx.saved_tensors[0], ctx.saved_tensors[1:], channels_last(grad)
        sums, shape = _sums(parts, grad, table, ctx.silu)
        grads = torch.empty_like(table)
        norm_kernels.solve_backward[(len(grad),)](sums, table, grads, **shape)
        part_grads = [torch.empty_like(part) for part in parts]
        for index, (grid, constants) in enumerate(_launches(parts, MAP_TILES, ctx.silu)):
            skip = skip_grads[index] if skip_grads else None
            skip = None if skip is None else channels_last(skip)
            norm_kernels.apply[grid](parts[index], table, part_grads[index], grad, grads, skip, **constants)
        _, _, scale_grad, bias_grad, shift_grad = grads.unbind(1)
        return scale_grad, bias_grad, None if skip_grads else shift_grad, None, *part_grads
