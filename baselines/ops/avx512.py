"""Products by oneDNN, for a CPU with AVX-512. PyTorch's default, MKL, leaves those instructions unused on AMD's."""

import torch
import torch.nn.functional as F
from torch import Tensor

from robbench.baselines.ops.cpu import CpuOps
from robbench.baselines.ops.tuned import Convolution


def has_avx512() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself. oneDNN's emulation is slower than float32."""
    return has_avx512() and torch.cpu._is_avx512_bf16_supported()


def frozen_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: bool = False) -> Tensor:
    """`F.linear` in float32, and then GELU if asked for. It has no derivative."""
    activation, approximation = ("gelu", "none") if gelu else ("none", "")
    out: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, activation, [], approximation)
    return out


class Avx512Ops(CpuOps):
    """To oneDNN a position-first map is one wide channels-last image, in which a pixel's neighbour is a batch away."""

    joins_batches = True

    def __init__(self, product_dtype: torch.dtype = torch.float32) -> None:
        self.product_dtype = product_dtype  # everything else is faster in float32

    def convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        if self.product_dtype == torch.float32 and weight.requires_grad and torch.is_grad_enabled():
            return super().convolve(x, weight)  # oneDNN's float32 weight gradient is slow for this shape
        side, _, samples, channels = x.shape
        wide = x.view(1, side, -1, channels).to(self.product_dtype).permute(0, 3, 1, 2)
        out: Tensor = Convolution.apply(wide, weight.to(self.product_dtype), None, samples)
        return out.permute(0, 2, 3, 1).reshape(side, side, samples, -1).to(x.dtype)

    def linear(self, x: Tensor, weight: Tensor) -> Tensor:
        if self.product_dtype == torch.float32 and not torch.is_grad_enabled():
            return frozen_linear(x, weight)
        return F.linear(x.to(self.product_dtype), weight.to(self.product_dtype)).to(x.dtype)
