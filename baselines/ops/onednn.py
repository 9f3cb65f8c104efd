"""Products by oneDNN. PyTorch's default, MKL, leaves AVX-512 unused on AMD's processors."""

import torch
from torch import Tensor


def has_avx2() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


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
