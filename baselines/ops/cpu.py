"""The CPU's operations. PyTorch's channels-last group norm and upsampling are slow there for narrow maps."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from robbench.baselines.ops.plain import MERGE_SCALE, NORM_EPSILON, Parts, Resampling, group_count, joined
from robbench.baselines.ops.tuned import TunedOps


class CpuOps(TunedOps):
    joins_batches = False  # half the batch stays in cache better

    def norm(
        self, parts: Parts, scale: Tensor, bias: Tensor, shift: Tensor | None = None, silu: bool = True
    ) -> tuple[Tensor, Parts]:
        x = joined(parts)
        return _Norm.apply(x, scale, bias, shift, silu), (x,)

    def merge(self, h: Tensor, skip: Tensor, bias: Tensor) -> Tensor:
        return (h + skip).add_(bias[:, None, None]).mul_(MERGE_SCALE)

    def project_merge(self, h: Tensor, parts: Parts, weight: Tensor, bias: Tensor) -> Tensor:
        return self.project(joined(parts), weight * MERGE_SCALE, bias * MERGE_SCALE).add(h, alpha=MERGE_SCALE)

    def apply_filter(self, x: Tensor, how: Resampling) -> Tensor:
        if how.taps != 2:
            return super().apply_filter(x, how)
        if how.down == 2:
            return F.avg_pool2d(x, 2, divisor_override=round(4 / how.gain))
        samples, channels, side, _ = x.shape
        pixels = (x if how.gain == 4 else x * (how.gain / 4)).permute(0, 2, 3, 1)[:, :, None, :, None]
        doubled = pixels.expand(-1, -1, 2, -1, 2, -1).reshape(samples, 2 * side, 2 * side, channels)
        return doubled.permute(0, 3, 1, 2)


def _rows(x: Tensor) -> Tensor:
    """[B, positions, C]."""
    return x.permute(0, 2, 3, 1).flatten(1, 2)


def _group_mean(values: Tensor) -> Tensor:
    """For each of [B, C] channels, the mean over its group."""
    grouped = values.view(len(values), group_count(values.shape[1]), -1)
    return grouped.mean(2, keepdim=True).expand_as(grouped).contiguous().view_as(values)


class _Norm(torch.autograd.Function):
    """Shift, normalisation, scale and bias together are one affine map for each sample and channel."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, bias: Tensor, shift: Tensor | None, silu: bool) -> Tensor:
        rows = _rows(x)
        positions = rows.shape[1]
        channel_mean = rows.sum(1).div_(positions)
        centred = rows - channel_mean[:, None]
        shifted = channel_mean if shift is None else channel_mean + shift
        apart = shifted - _group_mean(shifted)
        out = centred * centred
        inverse_std = _group_mean(out.sum(1).div_(positions).addcmul_(apart, apart)).add_(NORM_EPSILON).rsqrt_()
        slope = scale * inverse_std
        torch.addcmul(torch.addcmul(bias, apart, slope)[:, None], centred, slope[:, None], out=out)
        sigmoid = out.sigmoid() if silu else None
        if sigmoid is not None:
            out.mul_(sigmoid)
        result = out.view(len(x), *x.shape[2:], -1).permute(0, 3, 1, 2)
        ctx.save_for_backward(centred, apart, inverse_std, scale, sigmoid, result)
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        centred, apart, inverse_std, scale, sigmoid, result = ctx.saved_tensors
        rows, positions = _rows(grad), centred.shape[1]
        if sigmoid is not None:  # with y = SiLU(u), the slope is y + σ(u)·(1 − y)
            rows = torch.lerp(_rows(result), rows.new_ones(rows.shape[2]), sigmoid).mul_(rows)
        bias_grad = rows.sum(1)
        out = rows * centred
        scale_grad = out.sum(1).addcmul_(apart, bias_grad).mul_(inverse_std)
        # With n the normalised x: dx = (γ·g − mean(γ·g) − n·mean(γ·g·n)) / σ, the means taken over the group.
        slope, step = scale * inverse_std, inverse_std / -positions
        factor = _group_mean(slope * scale_grad).mul_(step)
        constant = _group_mean(scale * bias_grad).mul_(step).addcmul_(apart, factor)
        torch.addcmul(constant[:, None], centred, factor[:, None], out=out).addcmul_(rows, slope[:, None])
        shift_grad = (slope * bias_grad).add_(constant, alpha=positions) if ctx.needs_input_grad[3] else None
        return out.view(len(grad), *grad.shape[2:], -1).permute(0, 3, 1, 2), scale_grad, bias_grad, shift_grad, None
