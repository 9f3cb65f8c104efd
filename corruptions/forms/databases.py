"""LMDB databases, as NVAE and LSUN write them."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import lmdb
import numpy as np
from PIL import UnidentifiedImageError

from robbench.corruptions import limits
from robbench.corruptions.files import File
from robbench.corruptions.forms.contents import Contents, Item
from robbench.corruptions.pixels import open_picture
from robbench.errors import RobbenchError

# LMDB allows a process to open each database only once at a time.
_environments: WeakValueDictionary[Path, Any] = WeakValueDictionary()


@contextmanager
def _transaction(path: Path) -> Iterator[Any]:
    try:
        environment = _environments.get(path) or lmdb.open(str(path), subdir=False, readonly=True, lock=False)
        _environments[path] = environment
        # Reading a mapped page beyond the end of the file would kill the process.
        if path.stat().st_size < (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]:
            raise EOFError(f"{path.name} is cut short")
        limits.check_count(environment.stat()["entries"], path)
        with environment.begin() as transaction:
            yield transaction
    except lmdb.Error as error:
        raise ValueError(str(error)) from error


def _raw_side(value: bytes) -> int | None:
    """NVAE stores CelebA-HQ as bare RGB squares; everything else holds image files."""
    side = math.isqrt(len(value) // 3)
    if side == 0 or 3 * side * side != len(value):
        return None
    try:
        open_picture(io.BytesIO(value))
    except (UnidentifiedImageError, OSError, ValueError):
        return side
    return None


def read_lmdb(files: list[File]) -> Contents:
    files = [file for file in files if "train" in file.folder.lower()] or files
    if len(files) > 1:
        raise RobbenchError(f"There are several databases ({', '.join(file.folder for file in files)}). Name one.")
    if files[0].path is None:
        raise RobbenchError("An LMDB database cannot be read inside an archive. Unpack it and use the folder.")
    path = Path(files[0].path).resolve()
    with _transaction(path) as transaction:
        keys = [key for key in transaction.cursor().iternext(values=False) if key not in (b"length", b"__len__")]
        if all(key.isdigit() for key in keys):
            keys.sort(key=int)
        side = _raw_side(transaction.get(keys[0])) if keys else None

    def read() -> Iterator[Item]:
        with _transaction(path) as transaction:
            for key in keys:
                value = transaction.get(key)
                if side and len(value) == 3 * side * side:
                    yield np.frombuffer(value, np.uint8).reshape(1, side, side, 3)
                else:
                    yield value

    return Contents([key.decode(errors="backslashreplace") for key in keys], read)
