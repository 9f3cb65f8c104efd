"""Resizing on the device, in agreement with Pillow."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor


@cache
def _bicubic_matrix(source: int, target: int, device: torch.device) -> Tensor:
    # Taps are placed in float64, as in Pillow; in float32 they drift by up to 3e-3 of a grey level.
    identity = torch.eye(source, dtype=torch.float64)[None, None]
    return F.interpolate(identity, (target, source), mode="bicubic", antialias=True)[0, 0].float().to(device)


def resize_bicubic(pixels: Tensor, side: int) -> Tensor:
    """Pillow's bicubic filter on float channels [N, 3, H, W], clipped to 0..255 and not rounded."""
    rows, columns = (_bicubic_matrix(length, side, pixels.device) for length in pixels.shape[2:])
    return (rows @ (pixels @ columns.T)).clamp_(0, 255)
