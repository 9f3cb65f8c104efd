"""The CPU's operations, on maps stored position first: products, and one Numba kernel for all that lies between two.

In that order a value for each sample and channel is one long vector, however narrow the map is.
"""

import functools
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from robbench.baselines.ops import cpu_kernels as kernels
from robbench.baselines.ops.cpu_numbers import Array, array
from robbench.baselines.ops.gated import GatedOps
from robbench.baselines.ops.plain import Parts, Resampling, group_count
from robbench.baselines.ops.positions import as_map, by_position, convolve, reordered
from robbench.errors import RobbenchError

LARGEST_SIDE = 32  # Winograd's matrices along a side are dense, so beyond this PyTorch's own convolutions are faster


class CpuOps(GatedOps):
    joins_batches = False  # half the batch stays in cache better

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        self.dtype = dtype  # of the maps and products; the kernels work in float32

    def convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        return as_map(convolve(by_position(x), weight))

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return F.linear(x.to(self.dtype), weight.to(self.dtype), None if bias is None else bias.to(self.dtype))

    def enter(self, images: Tensor, fold: int = 1) -> Tensor:
        patches = images.to(self.dtype).unflatten(3, (-1, fold)).unflatten(2, (-1, fold))
        return as_map(reordered(patches, (2, 4, 0, 1, 3, 5)).flatten(3))

    def leave(self, h: Tensor, fold: int) -> Tensor:
        patches = by_position(h).unflatten(3, (-1, fold, fold))
        return reordered(patches, (2, 3, 0, 4, 1, 5)).flatten(4).flatten(2, 3)

    def tanh(self, x: Tensor) -> Tensor:
        return (2 * x).sigmoid_().mul(2).sub_(1)  # PyTorch's tanh is MKL's, which takes AMD's processors far longer

    def conv(self, x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1) -> Tensor:
        x, weight = x.to(self.dtype), weight.to(self.dtype)
        if stride != 1 or x.shape[2] > LARGEST_SIDE:
            return super().conv(x.contiguous(memory_format=self.memory_format), weight, bias, stride)
        return self.biased(self.convolve(x, weight), bias)

    def project(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return as_map(self.linear(by_position(x), weight, bias))

    def norm(
        self, parts: Parts, scale: Tensor, bias: Tensor, shift: Tensor | None = None, silu: bool = True
    ) -> tuple[Tensor, Parts]:
        x = _joined(parts)
        return _Norm.apply(x, scale, bias, shift, silu), (x,)

    def project_merge(self, h: Tensor, parts: Parts, weight: Tensor, bias: Tensor) -> Tensor:
        return self.merge(h, self.project(_joined(parts), weight), bias)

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
        rows, (out, out_rows) = _rows(x), _new_map(x, x.shape[2])
        others, gates = (rows[:0] if y is None else _rows(y.to(x.dtype)).reshape(rows.shape) for y in (other, gate))
        sums = np.zeros(rows.shape[1] if summed else 0, np.float32)
        kernels.gated_sum(rows, others, _each_column(shift, x), gates, factor, leaky, out_rows, sums)
        return out, torch.from_numpy(sums.reshape(len(x), 1, -1)) if summed else None

    def apply_filter(self, x: Tensor, how: Resampling) -> Tensor:
        out, out_rows = _new_map(x, how.side(x.shape[2]))
        kernels.resample(_rows(x), _resampling_matrix(how, x.shape[2]), out_rows)
        return out


def _rows(x: Tensor) -> Array:
    """A map as [position, sample·channel]."""
    samples, channels, _, _ = x.shape
    return np.ascontiguousarray(array(x).transpose(2, 3, 0, 1)).reshape(-1, samples * channels)


def _new_map(like: Tensor, side: int) -> tuple[Tensor, Array]:
    samples, channels, height, width = like.shape
    if height != width:  # a kernel checks no bounds
        raise RobbenchError(f"robbench's networks take square images, but a map in one is {width}×{height}.")
    row = samples * channels
    out = torch.empty_strided((samples, channels, side, side), (channels, 1, side * row, row), dtype=like.dtype)
    return out, _rows(out)


def _each_column(values: Tensor | None, x: Tensor) -> Array:
    """[C] or [B, C] values as one float32 vector."""
    columns = np.empty(x.shape[:2], np.float32)
    columns[:] = 0 if values is None else values.float().numpy()
    return columns.ravel()


def _joined(parts: Parts) -> Tensor:
    return parts[0] if len(parts) == 1 else as_map(torch.cat([by_position(part) for part in parts], dim=3))


@functools.cache
def _resampling_matrix(how: Resampling, side: int) -> Array:
    """The filter is separable, and this is its action along one side."""
    tap = how.up * np.arange(side) + how.pad - how.down * np.arange(how.side(side))[:, None]
    matrix: Array = (how.gain**0.5 * (tap[..., None] == np.arange(how.taps)) @ how.weights).astype(np.float32)
    return matrix


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, bias: Tensor, shift: Tensor | None, silu: bool) -> Tensor:
        out, out_rows = _new_map(x, x.shape[2])
        ctx.save_for_backward(x)
        ctx.kept = np.zeros((5, out_rows.shape[1]), np.float32)
        ctx.size, ctx.silu = x.shape[1] // group_count(x.shape[1]), silu
        scales, biases, shifts = (_each_column(values, x) for values in (scale, bias, shift))
        kernels.norm(_rows(x), scales, biases, shifts, ctx.size, silu, out_rows, ctx.kept)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        (x,) = ctx.saved_tensors
        x_grad, grad_rows = _new_map(x, x.shape[2])
        grads = np.zeros((3, grad_rows.shape[1]), np.float32)
        kernels.norm_backward(_rows(x), _rows(grad), ctx.kept, ctx.size, ctx.silu, grad_rows, grads)
        scale_grad, bias_grad, shift_grad = map(torch.from_numpy, grads.reshape(3, len(x), -1))
        return x_grad, scale_grad, bias_grad, shift_grad if ctx.needs_input_grad[3] else None, None
