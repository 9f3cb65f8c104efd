"""npy and npz files, streamed so that their size does not matter."""

from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from robbench.corruptions import limits
from robbench.corruptions.files import File, list_zip
from robbench.corruptions.forms.contents import Contents, Item, numbered, read_blocks
from robbench.corruptions.pixels import channel_axis
from robbench.errors import RobbenchError

IMAGE_KEYS = ("arr_0", "images", "samples", "x_train", "train_images", "x", "data")
LABEL_KEYS = ("arr_1", "labels", "y_train", "train_labels", "y")


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)


def shape_of(file: File) -> tuple[int, ...]:
    with file.open() as stream:
        return _header(stream)[0]


def read_npy(file: File, name: str | None = None) -> Contents:
    with file.open() as stream:
        shape, fortran_order, dtype = _header(stream)
    if dtype.hasobject:
        raise RobbenchError("It holds pickled objects, which are never loaded. Save the images as one uint8 array.")
    height, width = shape[2:] if channel_axis(shape) == 1 else shape[1:3]
    limits.check_pixels(height, width, file.name)

    def read() -> Iterator[Item]:
        with file.open() as stream:
            if fortran_order and shape[0]:  # its images are interleaved, so none is whole before the end
                yield np.lib.format.read_array(stream, allow_pickle=False)
            else:
                _header(stream)
                yield from read_blocks(stream, shape, dtype)

    return Contents(numbered(name or file.name, shape[0]), read)


def read_npz(path: str, name: str) -> Contents:
    arrays = {file.base.removesuffix(".npy"): file for file in list_zip(path) if file.suffix == ".npy"}
    stacks = [key for key, file in arrays.items() if len(shape_of(file)) >= 3] or list(arrays)
    keys = [key for key in IMAGE_KEYS if key in stacks][:1] or stacks
    if len(keys) != 1:
        raise RobbenchError(f"Its arrays are {', '.join(arrays) or 'none'}. Save the images under the name arr_0.")
    contents = read_npy(arrays[keys[0]], name)
    count = len(contents.names)
    for key in LABEL_KEYS:
        if key in arrays and shape_of(arrays[key]) in ((count,), (count, 1)):
            with arrays[key].open() as stream:
                if _header(stream)[2].kind in "iu":
                    stream.seek(0)
                    contents.labels = np.lib.format.read_array(stream, allow_pickle=False).ravel()
                    break
    return contents
