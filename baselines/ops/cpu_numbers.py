"""Scalar arithmetic for the CPU's kernels, written so that a loop over it compiles to vector instructions.

Numba's cache notices a change only in a kernel's own file, so after editing this one delete the `__pycache__` folders.
"""

import contextlib
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
import torch
from numba.extending import overload
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]
"""Of float32, or of uint16 that holds bfloat16's bits, since NumPy has no such type."""

Function = TypeVar("Function", bound=Callable[..., Any])

ZERO, ONE = np.float32(0), np.float32(1)
LOG2_E = np.float32(math.log2(math.e))
EXPONENT_LIMIT = np.float32(60)  # keeps results clear of subnormal numbers, which are slow
POWER_SERIES = tuple(np.float32(math.log(2) ** k / math.factorial(k)) for k in range(6, -1, -1))  # of 2^f
ATANH_SERIES = tuple(np.float32(2 / k) for k in (9, 7, 5, 3, 1))  # of 2·atanh(r)/r, in r²
SQRT_HALF_BITS = np.float32(math.sqrt(0.5)).view(np.int32)


def kernel(function: Function) -> Function:
    """Compiled on first use, and kept on disk. Of the fast-math liberties only fused multiply-add is taken."""
    compiled = numba.njit(function, error_model="numpy", fastmath={"contract"})
    with contextlib.suppress(RuntimeError):  # neither the package nor the home folder can be written to
        compiled.enable_caching()
    return cast(Function, compiled)


def array(x: Tensor) -> Array:
    """The same memory."""
    return (x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).numpy()


def load(stored: Any) -> Any:
    """An element of an `Array` as float32. It exists only inside kernels."""
    raise NotImplementedError


def store(value: Any, dtype: Any) -> Any:
    """The way back, rounding to the nearest even."""
    raise NotImplementedError


@overload(load)
def _load(stored: Any) -> Any:
    def widened(stored: Any) -> Any:
        return np.uint32(stored << 16).view(np.float32)

    def whole(stored: Any) -> Any:
        return stored

    return widened if stored == numba.uint16 else whole


@overload(store)
def _store(value: Any, dtype: Any) -> Any:
    def rounded(value: Any, dtype: Any) -> Any:
        bits = np.float32(value).view(np.uint32)
        return np.uint32(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16

    def whole(value: Any, dtype: Any) -> Any:
        return value

    return rounded if dtype.dtype == numba.uint16 else whole


@kernel
def polynomial(coefficients: tuple[Any, ...], x: Any) -> Any:
    """The highest power comes first."""
    total = ZERO
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@kernel
def exp(x: Any) -> Any:
    """2^n·2^f, for n whole and |f| ≤ ½. The library's own is a call, which would keep a loop scalar."""
    power = x * LOG2_E
    power = power if power < EXPONENT_LIMIT else EXPONENT_LIMIT
    power = power if power > -EXPONENT_LIMIT else -EXPONENT_LIMIT
    whole = np.rint(power)
    return polynomial(POWER_SERIES, power - whole) * np.int32((np.int32(whole) + 127) << 23).view(np.float32)


@kernel
def log(x: Any) -> Any:
    """n·log 2 + 2·atanh((m − 1)/(m + 1)), for a positive x = 2^n·m with √½ ≤ m < √2."""
    bits = np.float32(x).view(np.int32)
    whole = np.int32(bits - SQRT_HALF_BITS) >> 23
    mantissa = np.int32(bits - (whole << 23)).view(np.float32)
    ratio = (mantissa - ONE) / (mantissa + ONE)
    return np.float32(np.int32(whole)) / LOG2_E + ratio * polynomial(ATANH_SERIES, ratio * ratio)


@kernel
def sigmoid(x: Any) -> Any:
    return ONE / (ONE + exp(-x))


@kernel
def silu_slope(x: Any) -> Any:
    share = sigmoid(x)
    return share * (ONE + x * (ONE - share))
