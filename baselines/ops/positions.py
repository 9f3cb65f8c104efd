"""Feature maps stored position first, [H, W, B, C], where whatever acts along H or W is one matrix product."""

import functools

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

TILE = 4
POINTS = (0.0, 1.0, -1.0, 0.5, -2.0)  # with ∞; these round less than the usual 0, ±1, ±2


def by_position(x: Tensor) -> Tensor:
    """[B, C, H, W] as contiguous [H, W, B, C]. It is free for a map that came from `as_map`."""
    return x.permute(2, 3, 0, 1).contiguous()


def as_map(x: Tensor) -> Tensor:
    return x.permute(2, 3, 0, 1)


def along_both(matrix: Tensor, x: Tensor) -> Tensor:
    """Apply an [n, side] matrix down the columns and along the rows of [side, side, ...], to give [n, n, rest]."""
    count, side = matrix.shape
    return torch.bmm(matrix.expand(count, count, side), matrix.mm(x.reshape(side, -1)).view(count, side, -1))


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    """A padded 3×3 convolution of [side, side, B, C] by Winograd's method (Lavin and Gray, arXiv 1509.09308).

    A 4×4 tile takes 36 products for each pair of channels, and not 144. Being made of matrix products alone, it has
    fast derivatives of every order, and the weight's gradient reuses the transformed input.
    """
    side, _, samples, inputs = x.shape
    to_points, weight_to_points, from_points = _transforms(side, x.dtype)
    points = len(weight_to_points)
    kernels = weight_to_points.mm(weight.permute(2, 3, 1, 0).reshape(9, -1)).view(points, inputs, -1)
    products = torch.bmm(along_both(to_points, x).view(points, -1, inputs), kernels)
    return along_both(from_points, products).view(side, side, samples, -1)


def _evaluation(points: int, coefficients: int) -> NDArray[np.float64]:
    """The values of a polynomial from its coefficients. Its value at ∞ is the leading one."""
    return np.vstack([np.vander(POINTS[: points - 1], coefficients, increasing=True), np.eye(coefficients)[-1]])


@functools.cache
def _transforms(side: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """y = Aᵀ[(G·w) ⊙ (Bᵀ·x)] for all tiles at once: Bᵀ with the zero padding folded in, G ⊗ G, and Aᵀ."""
    tile = min(TILE, side)
    points, tiles = tile + 2, -(-side // tile)
    to_points, from_points = np.zeros((points, tiles, tiles * tile + 2)), np.zeros((points, tiles, tiles * tile))
    for index, first in enumerate(range(0, side, tile)):
        to_points[:, index, first : first + points] = np.linalg.inv(_evaluation(points, points)).T
        from_points[:, index, first : first + tile] = _evaluation(points, tile)
    taps = _evaluation(points, 3)
    matrices = (
        to_points[..., 1 : side + 1].reshape(-1, side),
        np.kron(taps.repeat(tiles, axis=0), taps),  # each row of tiles lies apart, so it has its own copy
        from_points[..., :side].reshape(-1, side).T,
    )
    with torch.inference_mode(False):
        return tuple(torch.tensor(matrix, dtype=dtype).contiguous() for matrix in matrices)
