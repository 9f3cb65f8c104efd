"""Lays images out in a grid."""

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from robbench.corruptions.pixels import as_uint8_images

RED = (230, 30, 30)


def contact_sheet(
    images: ArrayLike, columns: int, boxed: ArrayLike | None = None, *, scale: int = 1, border: int = 2
) -> Image.Image:
    """Images in rows on white, each enlarged `scale` times. A red frame, which hides no pixel, marks the `boxed`."""
    pixels = as_uint8_images(images).repeat(scale, axis=1).repeat(scale, axis=2)
    count, height, width, _ = pixels.shape
    columns = min(columns, count)
    rows = -(-count // columns)
    cells = np.full((rows * columns, height + 2 * border, width + 2 * border, 3), 255, np.uint8)
    if boxed is not None:
        cells[:count][np.asarray(boxed, np.bool_)] = RED
    cells[:count, border : border + height, border : border + width] = pixels
    grid = cells.reshape(rows, columns, *cells.shape[1:]).swapaxes(1, 2)
    return Image.fromarray(grid.reshape(rows * cells.shape[1], columns * cells.shape[2], 3))
