"""The operations of a CPU with AVX-512, where oneDNN does the products."""

import torch
from torch import Tensor

from robbench.baselines.ops.cpu import CpuOps
from robbench.baselines.ops.onednn import frozen_linear
from robbench.baselines.ops.tuned import Convolution


class Avx512Ops(CpuOps):
    """To oneDNN a position-first map is one wide channels-last image, in which a pixel's neighbour is a batch away."""

    joins_batches = True

    def convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        if x.dtype == torch.float32 and weight.requires_grad and torch.is_grad_enabled():
            return super().convolve(x, weight)  # oneDNN's float32 weight gradient is slow for this shape
        side, _, samples, channels = x.shape
        out: Tensor = Convolution.apply(x.view(1, side, -1, channels).permute(0, 3, 1, 2), weight, None, samples)
        return out.permute(0, 2, 3, 1).reshape(side, side, samples, -1)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if self.dtype == torch.float32 and not torch.is_grad_enabled():
            return frozen_linear(x, weight, bias)
        return super().linear(x, weight, bias)
