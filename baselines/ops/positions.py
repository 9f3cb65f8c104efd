"""Feature maps stored position first, [H, W, B, C], where whatever acts along H or W is one matrix product."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

WORDS = {2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}  # by their bytes
TILE = 4
POINTS = (0.0, 1.0, -1.0, 0.5, -2.0)  # with ∞; these round less than the usual 0, ±1, ±2


def by_position(x: Tensor) -> Tensor:
    """[B, C, H, W] as contiguous [H, W, B, C]. It is free for a map that came from `as_map`."""
    return x.permute(2, 3, 0, 1).contiguous()


def as_map(x: Tensor) -> Tensor:
    return x.permute(2, 3, 0, 1)


def reordered(x: Tensor, order: tuple[int, ...]) -> Tensor:
    """A contiguous permutation that leaves the last axis last. That is short, so it moves as one wide word."""
    out: Tensor = _Reorder.apply(x, order)
    return out


class _Reorder(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, order: tuple[int, ...]) -> Tensor:
        ctx.inverse = tuple(map(order.index, range(len(order))))
        x, size = x.contiguous(), x.element_size()
        word = WORDS[math.gcd(x.shape[-1] * size, int(x.storage_offset()) * size, x.data_ptr(), max(WORDS))]
        words = x.view(-1).view(word).view(*x.shape[:-1], -1)
        out = x.new_empty([x.shape[axis] for axis in order])
        out.view(word).copy_(words.permute(order))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return reordered(grad, ctx.inverse), None


def along_both(down: Tensor, across: Tensor, x: Tensor) -> Tensor:
    """Apply [n, side] matrices down the columns and across the rows of [side, side, ...], to give [n, n, rest]."""
    count, side = down.shape
    return torch.bmm(across.expand(count, count, side), down.mm(x.reshape(side, -1)).view(count, side, -1))


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    """A padded 3×3 convolution of [side, side, B, C] by Winograd's method (Lavin and Gray, arXiv 1509.09308).

    A 4×4 tile takes 36 products for each pair of channels, and not 144. Being made of matrix products alone, it has
    fast derivatives of every order, and the weight's gradient reuses the transformed input.
    """
    side, _, samples, inputs = x.shape
    plan = _winograd(side, x.dtype)
    taps, points = weight.permute(2, 3, 1, 0).reshape(9, -1), len(plan.kernel)
    values = along_both(*plan.to_points, x).view(plan.tiles * points, -1, inputs)  # [row of tiles · point, rest, C]
    if values.requires_grad or taps.requires_grad:
        products = torch.bmm(values, plan.kernel_each_row.mm(taps).view(len(values), inputs, -1))
    else:  # writing in place, which autograd forbids, lets the rows of tiles share one copy of the kernels
        kernels, products = plan.kernel.mm(taps).view(points, inputs, -1), x.new_empty(*values.shape[:2], len(weight))
        for row, out in zip(values.split(points), products.split(points), strict=True):
            torch.bmm(row, kernels, out=out)
    return along_both(*plan.from_points, products).view(side, side, samples, -1)


class _Winograd(NamedTuple):
    """y = Aᵀ[(G·w) ⊙ (Bᵀ·x)] for all tiles at once, with the zero padding folded into Bᵀ.

    Down a map the order is (tile, point), and across it (point, tile), so that a row of tiles is one batch of products.
    """

    tiles: int  # along a side
    to_points: tuple[Tensor, Tensor]  # Bᵀ
    from_points: tuple[Tensor, Tensor]  # Aᵀ
    kernel: Tensor  # G ⊗ G
    kernel_each_row: Tensor


def _evaluation(points: int, coefficients: int) -> NDArray[np.float64]:
    """The values of a polynomial from its coefficients. Its value at ∞ is the leading one."""
    return np.vstack([np.vander(POINTS[: points - 1], coefficients, increasing=True), np.eye(coefficients)[-1]])


@functools.cache
@torch.inference_mode(False)
def _winograd(side: int, dtype: torch.dtype) -> _Winograd:
    tile = min(TILE, side)
    points, tiles = tile + 2, -(-side // tile)
    inward, outward = np.zeros((2, tiles, points, tiles * tile + 2))
    for index, first in enumerate(range(0, side, tile)):
        inward[index, :, first : first + points] = np.linalg.inv(_evaluation(points, points)).T
        outward[index, :, first : first + tile] = _evaluation(points, tile)

    def both_orders(blocks: NDArray[np.float64]) -> tuple[Tensor, Tensor]:
        down = torch.tensor(blocks, dtype=dtype)
        return down.flatten(0, 1), down.transpose(0, 1).flatten(0, 1)

    down, across = both_orders(outward[..., :side])
    kernel = torch.tensor(np.kron(_evaluation(points, 3), _evaluation(points, 3)), dtype=dtype)
    from_points = down.T.contiguous(), across.T.contiguous()
    return _Winograd(tiles, both_orders(inward[..., 1 : side + 1]), from_points, kernel, kernel.repeat(tiles, 1))
