"""The operations of a CPU with AVX2 or AVX-512, where oneDNN does the products."""

import torch
from torch import Tensor

from robbench.baselines.ops.cpu import CpuOps
from robbench.baselines.ops.onednn import frozen_linear
from robbench.baselines.ops.positions import by_position
from robbench.baselines.ops.tuned import Convolution, Geometry


class _Wide(Geometry):
    """A position-first map is one wide channels-last image, in which a pixel's neighbour is a batch away."""

    def __init__(self, samples: int) -> None:
        self.spacing = samples

    def inward(self, x: Tensor) -> Tensor:
        _, channels, side, _ = x.shape
        return by_position(x).view(1, side, -1, channels).permute(0, 3, 1, 2)

    def outward(self, x: Tensor) -> Tensor:
        _, channels, side, _ = x.shape
        return x.view(channels, side, side, -1).permute(3, 0, 1, 2)


class X86Ops(CpuOps):
    joins_batches = True

    def convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        if x.dtype == torch.float32 and weight.requires_grad and torch.is_grad_enabled():
            return super().convolve(x, weight)  # oneDNN's float32 weight gradient is slow for this shape
        out: Tensor = Convolution.apply(x, weight, None, _Wide(len(x)))
        return out

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if self.dtype == torch.float32 and not torch.is_grad_enabled():
            return frozen_linear(x, weight, bias)
        return super().linear(x, weight, bias)
