"""Biases, leaky ReLUs, residual sums and their derivatives of any order, all from one kernel."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from robbench.baselines.ops.plain import MERGE_SCALE
from robbench.baselines.ops.tuned import TunedOps


class GatedOps(TunedOps, ABC):
    @abstractmethod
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
        """factor·(x + other + shift), times the leak wherever `gate` or, if `leaky`, that sum is not positive.

        A `gate` comes with neither `other` nor `shift`, and `other` is never `leaky`.
        If `summed`, also the result's sums over pieces of the map, as [B, pieces, C].
        """

    def add(self, x: Tensor, other: Tensor | None, shift: Tensor | None, factor: float, leaky: bool) -> Tensor:
        out: Tensor = _Add.apply(x, other, shift, factor, leaky, self)
        return out

    def biased(self, x: Tensor, bias: Tensor | None) -> Tensor:
        return x if bias is None else self.add(x, None, bias, 1.0, leaky=False)

    def conv(self, x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1) -> Tensor:
        return self.biased(super().conv(x, weight, None, stride), bias)

    def leaky_relu(self, x: Tensor, shift: Tensor | None = None) -> Tensor:
        return self.add(x, None, shift, 1.0, leaky=True)

    def merge(self, h: Tensor, skip: Tensor, bias: Tensor) -> Tensor:
        return self.add(h, skip, bias, MERGE_SCALE, leaky=False)

    def gate_gradient(
        self, grad: Tensor, gate: Tensor | None, factor: float, shift_dims: int
    ) -> tuple[Tensor, Tensor | None]:
        """The gradients of an `add`'s input and of its shift, which has `shift_dims` dimensions (0 if not wanted)."""
        summed = shift_dims > 0 and not self.skip_weight_gradients
        if torch.is_grad_enabled():
            grad, sums = _Gate.apply(grad, gate, factor, summed, self)
        else:
            grad, sums = self.gated_sum(grad, None, None, gate, factor, leaky=False, summed=summed)
        return grad, None if sums is None else sums.sum((0, 1) if shift_dims == 1 else 1)


class _Add(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, other: Tensor | None, shift: Tensor | None, factor: float, leaky: bool, op: GatedOps
    ) -> Tensor:
        out, _ = op.gated_sum(x, other, shift, None, factor, leaky, summed=False)
        ctx.save_for_backward(out if leaky else None)
        ctx.factor, ctx.op = factor, op
        ctx.shift_dims = shift.ndim if shift is not None and shift.requires_grad else 0
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (gate,) = ctx.saved_tensors
        gate = None if gate is None else gate.detach()
        grad, shift_grad = ctx.op.gate_gradient(grad, gate, ctx.factor, ctx.shift_dims)
        return grad, grad if ctx.needs_input_grad[1] else None, shift_grad, None, None, None


class _Gate(torch.autograd.Function):
    """Multiplication by a fixed mask is its own adjoint, which is all that a gradient penalty needs."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, gate: Tensor | None, factor: float, summed: bool, op: GatedOps
    ) -> tuple[Tensor, Tensor | None]:
        ctx.save_for_backward(gate)
        ctx.factor, ctx.op = factor, op
        ctx.set_materialize_grads(False)
        return op.gated_sum(x, None, None, gate, factor, leaky=False, summed=summed)

    @staticmethod
    def backward(ctx: Any, grad: Tensor, sums_grad: Tensor | None) -> Any:
        if sums_grad is not None:
            raise NotImplementedError("Second derivatives through a bias's gradient need the setting plain=true.")
        return _Gate.apply(grad, ctx.saved_tensors[0], ctx.factor, False, ctx.op)[0], None, None, None, None
