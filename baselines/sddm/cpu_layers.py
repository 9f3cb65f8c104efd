"""The energy network's layers on a CPU. PyTorch takes as long over their biases and activations as their products."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from robbench.baselines.ops.cpu_numbers import ONE, ZERO, Array, exp, kernel, sigmoid, silu_slope
from robbench.baselines.ops.onednn import frozen_linear, has_avx512
from robbench.baselines.sddm.layers import Layers


class CpuLayers(Layers):
    def activate(self, x: Tensor, shift: Tensor) -> Tensor:
        out: Tensor = _Activation.apply(x, shift, self.elu)
        return out

    def multiply(self, x: Tensor, weight: Tensor) -> Tensor:
        if len(x) > 1 or not has_avx512():
            return super().multiply(x, weight)
        out: Tensor = _Product.apply(x, weight[0])
        return out


class _Product(torch.autograd.Function):
    """x·W and both of its gradients through oneDNN."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return frozen_linear(x, weight.T)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, weight = ctx.saved_tensors
        # With the roles swapped, a 1×1 convolution's weight gradient is xᵀ·grad, and neither is copied.
        maps = (rows.reshape(-1, x.shape[2], 1, len(weight)).permute(0, 3, 1, 2) for rows in (x, grad))
        geometry = [1, 1], [0, 0], [1, 1], False, [0, 0], 1
        grads = torch.ops.aten.convolution_backward(
            *maps, weight[..., None, None], None, *geometry, [False, True, False]
        )
        return frozen_linear(grad, weight), grads[1].view_as(weight)


class _Activation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, shift: Tensor, elu: bool) -> Tensor:
        ctx.save_for_backward(x, shift)
        ctx.elu, out = elu, x.new_empty(x.shape)
        _activate(_by_example(x), _by_example(shift), _by_example(out), elu)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, shift = ctx.saved_tensors
        x_grad, shift_grad = x.new_empty(x.shape), shift.new_zeros(shift.shape)
        _activate_backward(ctx.elu, *map(_by_example, (x, shift, grad, x_grad, shift_grad)))
        return x_grad, shift_grad, None


def _by_example(x: Tensor) -> Array:
    return np.ascontiguousarray(x.flatten(0, 1).numpy())


@kernel
def _activate(x: Array, shift: Array, out: Array, elu: bool) -> None:
    for example, state in np.ndindex(x.shape[:2]):
        row, shifts, result = x[example, state], shift[example], out[example, state]
        for n in range(len(row)):
            value = row[n] + shifts[n]
            result[n] = (exp(value) - ONE if value < ZERO else value) if elu else value * sigmoid(value)


@kernel
def _activate_backward(elu: bool, x: Array, shift: Array, grad: Array, x_grad: Array, shift_grad: Array) -> None:
    for example, state in np.ndindex(x.shape[:2]):
        row, shifts, incoming, result = x[example, state], shift[example], grad[example, state], x_grad[example, state]
        for n in range(len(row)):
            value = row[n] + shifts[n]
            result[n] = incoming[n] * ((exp(value) if value < ZERO else ONE) if elu else silu_slope(value))
        sums = shift_grad[example]
        for n in range(len(row)):
            sums[n] += result[n]
