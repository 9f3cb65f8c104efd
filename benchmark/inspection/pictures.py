"""The App shows files, so images in shards, arrays and archives are written out under the cache."""

import hashlib
import io
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robbench.benchmark.scoring.arrays import Images, Indices
from robbench.corruptions.pixels import pixel_hasher
from robbench.corruptions.shards import encode_png
from robbench.corruptions.storage import home

UNCOMPRESSED_SIDE = 64  # up to here, compression takes most of the time and saves a few kilobytes
LARGEST_SIDE = 512


def digest(array: NDArray[Any]) -> str:
    hasher = pixel_hasher(*array.shape)
    hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()[:32]


def path_digest(path: Path) -> str:
    return hashlib.sha256(bytes(path)).hexdigest()[:16]


def picture_folder(name: str) -> Path:
    """`name` must come from the content, since a picture's path is what its tags are kept under."""
    folder = home() / "cache" / "pictures" / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def numbered_pictures(name: str, numbers: Indices, load: Callable[[Indices], Iterable[Images]]) -> list[str]:
    """The path of each image. `load` is asked only for those that are not written yet."""
    folder = picture_folder(name)
    written = {entry.name for entry in os.scandir(folder)}
    missing = np.array([number for number in numbers.tolist() if f"{number}.png" not in written], np.int64)
    if len(missing):
        for number, image in zip(missing.tolist(), load(missing), strict=True):
            write_picture(f"{folder}{os.sep}{number}.png", image)
    return [f"{folder}{os.sep}{number}.png" for number in numbers.tolist()]


def write_picture(path: str, image: Images) -> None:
    """Unlike `atomic_path` it does not wait for the disk, which would take minutes for all the pictures of a run."""
    partial = f"{path}.partial-{os.getpid()}"
    with open(partial, "wb") as file:  # noqa: PTH123 - a Path for each of so many files is slow
        file.write(_png(image))
    os.replace(partial, path)  # noqa: PTH105


def _png(image: Images) -> bytes:
    if len(image) <= UNCOMPRESSED_SIDE and image.shape[1] <= LARGEST_SIDE:
        return encode_png(image)
    picture, file = Image.fromarray(image), io.BytesIO()
    picture.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    picture.save(file, "PNG", compress_level=1)
    return file.getvalue()
