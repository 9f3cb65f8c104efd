"""The GPU's operations: cuDNN convolutions without bias, and one Triton kernel for all that lies between two."""

from typing import Any

import torch
import torch.nn.functional as F
import triton
from torch import Tensor

from robbench.baselines.ops import kernels
from robbench.baselines.ops.fused_norm import FusedNorm, channels_last, tile_shape
from robbench.baselines.ops.gated import GatedOps
from robbench.baselines.ops.plain import LEAK, MERGE_SCALE, Parts, Resampling

PRODUCT_ROWS, PRODUCT_COLUMNS = 64, 128  # the fastest of seven tilings on an H100


class TritonOps(GatedOps):
    def project(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return F.linear(x.permute(0, 2, 3, 1), weight, bias).permute(0, 3, 1, 2)

    def norm(
        self, parts: Parts, scale: Tensor, bias: Tensor, shift: Tensor | None = None, silu: bool = True
    ) -> tuple[Tensor, Parts]:
        samples = len(parts[0])
        shift = None if shift is None else shift.expand(samples, -1)
        h, *skips = FusedNorm.apply(
            scale.expand(samples, -1), bias.expand(samples, -1), shift, silu, *map(channels_last, parts)
        )
        return h, tuple(skips) or parts

    def project_merge(self, h: Tensor, parts: Parts, weight: Tensor, bias: Tensor) -> Tensor:
        out: Tensor = _ProjectMerge.apply(self, channels_last(h), weight.to(h.dtype), bias, *map(channels_last, parts))
        return out

    def apply_filter(self, x: Tensor, how: Resampling) -> Tensor:
        samples, channels, side, _ = x.shape
        out_side = how.side(side)
        out = x.new_empty(samples, out_side, out_side, channels).permute(0, 3, 1, 2)
        rows, lanes = tile_shape(channels)
        kernels.resample[triton.cdiv(channels, lanes), triton.cdiv(out_side**2, rows), samples](
            channels_last(x), out, side, out_side, how.gain,
            CHANNELS=channels, LANES=lanes, ROWS=rows, TAPS=how.taps, UP=how.up, DOWN=how.down, PAD=how.pad,
        )  # fmt: skip
        return out

    def gated_sum(
        self,
        x: Tensor,
        other: Tensor | None,
        shift: Tensor | None,
        gate: Tensor | None,
        factor: float,
        leaky: bool,
        summed: bool,
    ) -> tuple[Tensor, Tensor | None]:
        x = channels_last(x)
        samples, channels, height, side = x.shape
        rows, lanes = tile_shape(channels)
        tiles = 8 if summed and height * side >= 8 * rows else 1
        pieces = triton.cdiv(height * side, rows * tiles)
        out = torch.empty_like(x)
        sums = x.new_empty(samples, pieces, channels, dtype=torch.float32) if summed else None
        shift_stride = shift.stride(0) if shift is not None and shift.ndim == 2 else 0
        kernels.gated_sum[triton.cdiv(channels, lanes), pieces, samples](
            x, None if other is None else channels_last(other), shift, gate, out, sums, height * side, shift_stride,
            factor, LEAK, CHANNELS=channels, LANES=lanes, ROWS=rows, TILES=tiles, SELF_GATED=leaky,
        )  # fmt: skip
        return out, sums


class _ProjectMerge(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: TritonOps, h: Tensor, weight: Tensor, bias: Tensor, *parts: Tensor) -> Tensor:
        ctx.save_for_backward(weight, *parts)
        ctx.op = op
        out = torch.empty_like(h)
        channels, first = h.shape[1], parts[0].shape[1]
        rows = h.numel() // channels
        lanes = max(16, min(PRODUCT_COLUMNS, triton.next_power_of_2(channels)))
        step = 32 if h.element_size() > 2 or any(part.shape[1] % 64 for part in parts) else 64
        kernels.project_merge[(triton.cdiv(rows, PRODUCT_ROWS) * triton.cdiv(channels, lanes),)](
            h, parts[0], parts[-1], weight, bias, out, rows, MERGE_SCALE, FIRST=first, SECOND=weight.shape[1] - first,
            CHANNELS=channels, ROWS=PRODUCT_ROWS, LANES=lanes, STEP=step, num_warps=4, num_stages=3,
        )  # fmt: skip
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        weight, *parts = ctx.saved_tensors
        grad, bias_grad = ctx.op.gate_gradient(grad, None, MERGE_SCALE, int(ctx.needs_input_grad[3]))
        by_position = grad.permute(0, 2, 3, 1)
        blocks = weight.split([part.shape[1] for part in parts], dim=1)
        rows = by_position.flatten(0, 2)
        part_grads = [(rows @ block).unflatten(0, by_position.shape[:3]).permute(0, 3, 1, 2) for block in blocks]
        weight_grad = None
        if ctx.needs_input_grad[2] and not ctx.op.skip_weight_gradients:
            weight_grad = torch.cat([rows.T @ part.permute(0, 2, 3, 1).flatten(0, 2) for part in parts], dim=1)
        return None, grad, weight_grad, bias_grad, *part_grads
