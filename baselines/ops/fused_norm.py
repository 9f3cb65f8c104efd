"""Concatenation, shift, group norm, per-sample scale and bias, and SiLU: one kernel forwards, one backwards."""

import math
from typing import Any

import torch
import triton
from torch import Tensor

from robbench.baselines.ops import kernels
from robbench.baselines.ops.plain import NORM_EPSILON, Parts, group_count

# (channels a program, elements a tile, warps)
FORWARD = (32, 4096, 8)
BACKWARD = (32, 2048, 8)


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def _launch(kernel: Any, parts: Parts, arguments: tuple[Any, ...], tuning: tuple[int, int, int], **flags: Any) -> None:
    samples, first, height, side = parts[0].shape
    channels = sum(part.shape[1] for part in parts)
    group = channels // group_count(channels)
    fewest_lanes, tile, warps = tuning
    unit = math.lcm(group, 8)  # whole groups, and whole 16-byte loads
    lanes = max(triton.next_power_of_2(unit), min(fewest_lanes, triton.next_power_of_2(channels)))
    width = lanes // unit * unit
    rows = min(tile // lanes, triton.next_power_of_2(height * side))
    kernel[triton.cdiv(channels, width), samples](
        parts[0], parts[-1], *arguments, FIRST=first, SECOND=channels - first, GROUP=group, WIDTH=width,
        LANES=lanes, ROWS=rows, num_warps=max(1, min(warps, rows * lanes // 256)), **flags,
    )  # fmt: skip


class FusedNorm(torch.autograd.Function):
    """Returns the parts too, unless there is a shift, so that its kernel can add their gradient from the skip path.

    `scale`, `bias` and `shift` are float32 [B, C]; the first two have the same strides.
    """

    @staticmethod
    def forward(ctx: Any, scale: Tensor, bias: Tensor, shift: Tensor | None, silu: bool, *parts: Tensor) -> Parts:
        samples, _, height, side = parts[0].shape
        channels = scale.shape[1]
        out = parts[0].new_empty(samples, height, side, channels).permute(0, 3, 1, 2)
        moments = scale.new_empty(samples, 2, channels)
        strides = scale.stride(0), 0 if shift is None else shift.stride(0)
        arguments = scale, bias, shift, out, moments, height * side, *strides
        _launch(kernels.norm_forward, parts, arguments, FORWARD, SILU=silu, EPSILON=NORM_EPSILON)
        ctx.save_for_backward(scale, bias, moments, *parts)
        ctx.silu = silu
        ctx.set_materialize_grads(False)
        return (out, *parts) if shift is None else (out,)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor, *skip_grads: Tensor | None) -> Any:
        scale, bias, moments, *parts = ctx.saved_tensors
        skips = [None if skip is None else channels_last(skip) for skip in skip_grads] or [None]
        part_grads = [torch.empty_like(part) for part in parts]
        style_grads = scale.new_empty(len(scale), 3, scale.shape[1])
        arguments = (
            scale, bias, moments, channels_last(grad), skips[0], skips[-1], part_grads[0], part_grads[-1],
            style_grads, grad.shape[2] * grad.shape[3], scale.stride(0),
        )  # fmt: skip
        _launch(kernels.norm_backward, tuple(parts), arguments, BACKWARD, SILU=ctx.silu)
        scale_grad, bias_grad, shift_grad = style_grads.unbind(1)
        return scale_grad, bias_grad, None if skip_grads else shift_grad, None, *part_grads
