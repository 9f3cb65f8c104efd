"""The CPU's operations, on maps stored position first.

There a value for each sample and channel is one long vector, which PyTorch broadcasts and sums at full speed however
narrow the map is, and convolutions and resampling are matrix products.
"""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from robbench.baselines.ops.plain import LEAK, MERGE_SCALE, NORM_EPSILON, Parts, PlainOps, Resampling, group_count
from robbench.baselines.ops.positions import along_both, as_map, by_position, convolve
from robbench.baselines.ops.tuned import TunedOps

LARGEST_SIDE = 32  # the matrices along a side are dense, so beyond this PyTorch's own convolutions are faster


class CpuOps(TunedOps):
    joins_batches = False  # half the batch stays in cache better

    def convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        return convolve(x, weight)

    def linear(self, x: Tensor, weight: Tensor) -> Tensor:
        return F.linear(x, weight)

    def enter(self, images: Tensor, fold: int = 1) -> Tensor:
        patches = images.unflatten(3, (-1, fold)).unflatten(2, (-1, fold))
        return as_map(patches.permute(2, 4, 0, 1, 3, 5).contiguous().flatten(3))

    def leave(self, h: Tensor, fold: int) -> Tensor:
        return torch.unflatten(h, 1, (-1, fold, fold)).permute(0, 1, 4, 2, 5, 3).contiguous().flatten(4).flatten(2, 3)

    def tanh(self, x: Tensor) -> Tensor:
        return (2 * x).sigmoid_().mul(2).sub_(1)  # PyTorch's tanh is MKL's, which takes AMD's processors far longer

    def conv(self, x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1) -> Tensor:
        if stride != 1 or x.shape[2] > LARGEST_SIDE:
            return super().conv(x.contiguous(memory_format=self.memory_format), weight, bias, stride)
        h = self.convolve(by_position(x), weight)
        return as_map(h if bias is None else h + _each_sample(bias, x))

    def project(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        h = self.linear(by_position(x), weight)
        return as_map(h if bias is None else h + _each_sample(bias, x))

    def norm(
        self, parts: Parts, scale: Tensor, bias: Tensor, shift: Tensor | None = None, silu: bool = True
    ) -> tuple[Tensor, Parts]:
        x = _joined(parts)
        for_backward = torch.is_grad_enabled() and (x.requires_grad or scale.requires_grad)
        return as_map(_Norm.apply(x, scale, bias, shift, silu, for_backward)), (as_map(x),)

    def leaky_relu(self, x: Tensor, shift: Tensor | None = None) -> Tensor:
        if shift is None:
            return F.leaky_relu(x, LEAK)
        return as_map(F.leaky_relu_(by_position(x) + _each_sample(shift, x), LEAK))

    def merge(self, h: Tensor, skip: Tensor, bias: Tensor) -> Tensor:
        total = by_position(h) + by_position(skip)
        return as_map(total.add_(_each_sample(bias, h)).mul_(MERGE_SCALE))

    def project_merge(self, h: Tensor, parts: Parts, weight: Tensor, bias: Tensor) -> Tensor:
        total = self.linear(_joined(parts), weight) + by_position(h)
        return as_map(total.add_(_each_sample(bias, h)).mul_(MERGE_SCALE))

    def resample(self, x: Tensor, how: Resampling) -> Tensor:
        if x.shape[2] > LARGEST_SIDE:
            return super().resample(x.contiguous(memory_format=self.memory_format), how)
        matrix = _resampling_matrix(how, x.shape[2], x.dtype)
        return as_map(along_both(matrix, matrix, by_position(x)).unflatten(2, x.shape[:2]))


@functools.cache
@torch.inference_mode(False)
def _resampling_matrix(how: Resampling, side: int, dtype: torch.dtype) -> Tensor:
    """The filter is separable, so it turns the i-th pixel of the diagonal into column i times its transpose."""
    impulses = torch.eye(side, dtype=torch.float64).diag_embed()[:, None]
    squares = PlainOps().resample(impulses, how)[:, 0].diagonal(dim1=1, dim2=2)
    return squares.sqrt().T.contiguous().to(dtype)


def _each_sample(values: Tensor, x: Tensor) -> Tensor:
    """[C] or [B, C] values as one contiguous [B, C] vector."""
    return values.expand(len(x), -1).contiguous()


def _joined(parts: Parts) -> Tensor:
    return by_position(parts[0]) if len(parts) == 1 else torch.cat([by_position(part) for part in parts], dim=3)


@functools.cache
@torch.inference_mode(False)
def _grouping(channels: int, dtype: torch.dtype) -> Tensor:
    """The matrix that gives each channel the mean over its group."""
    size = channels // group_count(channels)
    group = torch.arange(channels) // size
    return (group[:, None] == group).to(dtype).div(size)


class _Norm(torch.autograd.Function):
    """Shift, normalisation, scale and bias together are one affine map for each sample and channel."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, scale: Tensor, bias: Tensor, shift: Tensor | None, silu: bool, for_backward: bool
    ) -> Tensor:
        grouping = _grouping(x.shape[3], x.dtype)
        moments = torch.batch_norm_update_stats(x.flatten(2).flatten(0, 1), None, None, 0.0)
        mean, variance = (moment.view(x.shape[2:]) for moment in moments)
        shifted = mean if shift is None else mean + shift
        apart = torch.addmm(shifted, shifted, grouping, alpha=-1)
        inverse_std = variance.addcmul_(apart, apart).mm(grouping).add_(NORM_EPSILON).rsqrt_()
        slope, centre = inverse_std * scale, mean - apart  # the normalised x is (x − centre) / σ
        out = torch.addcmul(torch.addcmul(bias, centre, slope, value=-1), x, slope)
        if not for_backward:
            return F.silu(out, inplace=True) if silu else out
        sigmoid = out.sigmoid() if silu else None
        if sigmoid is not None:
            out.mul_(sigmoid)
        ctx.save_for_backward(x, centre, inverse_std, slope, sigmoid, out)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, centre, inverse_std, slope, sigmoid, out = ctx.saved_tensors
        grouping, positions = _grouping(x.shape[3], x.dtype), x.shape[0] * x.shape[1]
        if sigmoid is not None:  # with y = SiLU(u), the slope is y + σ(u)·(1 − y)
            grad = torch.lerp(out, torch.ones_like(slope), sigmoid).mul_(grad)
        # Batch norm's backward pass gives Σ g·n and Σ g over the positions in one sweep, for n the normalised x.
        rows = (grad.reshape(positions, -1), x.view(positions, -1))
        sums = torch.ops.aten.native_batch_norm_backward(
            *rows, slope.flatten(), None, None, centre.flatten(), inverse_std.flatten(), True, 0.0, [False, True, True]
        )
        scale_grad, bias_grad = sums[1].view_as(slope), sums[2].view_as(slope)
        # dx = (γ·g − mean(γ·g) − n·mean(γ·g·n)) / σ, the means taken over the group.
        direct = slope * bias_grad
        factor = (slope * scale_grad).mm(grouping).mul_(inverse_std).div_(-positions)
        constant = direct.mm(grouping).div_(-positions).addcmul_(centre, factor, value=-1)
        x_grad = torch.addcmul(constant, x, factor).addcmul_(grad, slope)
        shift_grad = x_grad.sum(dim=(0, 1)) if ctx.needs_input_grad[3] else None
        return x_grad, scale_grad, bias_grad, shift_grad, None, None
