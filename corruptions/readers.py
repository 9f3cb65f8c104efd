"""The one way in which robbench reads images, for building, scoring and auditing alike."""

import lzma
import os
import pickle
import struct
import tarfile
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import UnidentifiedImageError

from robbench.corruptions import limits
from robbench.corruptions.forms.contents import BLOCK_BYTES, Item, Skipped
from robbench.corruptions.forms.detect import FORMS, read_path
from robbench.corruptions.pixels import Images, Integers, ValueRange, as_uint8_images, decode, image_digests, resize
from robbench.errors import RobbenchError

__all__ = ["ImageCollection", "Skipped", "as_uint8_images", "open_images"]

MAX_WORKERS = 8  # each may hold a full-size photograph
SMALL_FILE_BYTES = 8192  # decoding these is mostly Python, which threads only slow down
_DAMAGE = (
    EOFError,
    ValueError,
    NotImplementedError,
    lzma.LZMAError,
    pickle.UnpicklingError,
    struct.error,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)


class Piece(NamedTuple):
    images: Images
    digests: bytes  # of the images before resizing
    lossy: bool


class ImageCollection:
    """The images at a path, in a fixed order.

    `names`, `labels` and `len()` leave out the files found unreadable so far. After a whole pass they match the
    images yielded, and `skipped` and `lossy` are complete.
    """

    def __init__(self, path: Path, value_range: ValueRange | None = None) -> None:
        self.path = path
        self.lossy = 0  # how many were JPEG
        self._value_range = value_range
        self._unreadable: dict[int, str] = {}
        with self._explained():
            self._contents = read_path(path)
            limits.check_count(len(self), "It")
            if not len(self):
                raise RobbenchError(f"It holds no images. Give {FORMS}.")

    def __len__(self) -> int:
        return len(self._contents.names) - len(self._unreadable)

    @property
    def names(self) -> list[str]:
        if not self._unreadable:
            return self._contents.names
        return [name for index, name in enumerate(self._contents.names) if index not in self._unreadable]

    @property
    def labels(self) -> Integers:
        """Each image's class, or -1."""
        return np.delete(self._contents.known_labels(), list(self._unreadable))

    @property
    def class_names(self) -> list[str]:
        return self._contents.class_names

    @property
    def skipped(self) -> list[Skipped]:
        names = self._contents.names
        return self._contents.skipped + [Skipped(names[index], why) for index, why in self._unreadable.items()]

    def batches(self, size: int | None, batch_size: int = 256, *, workers: int | None = None) -> Iterator[Images]:
        """Stream uint8 [n, H, W, 3], cut to the central square and resized, or untouched where `size` is None."""
        batch, filled, seen = None, 0, 0
        for piece in self.pieces(size, workers=workers):
            images = piece.images
            if batch is None:
                batch = np.empty((min(batch_size, len(self)), *images.shape[1:]), np.uint8)
            if images.shape[1:] != batch.shape[1:]:
                raise RobbenchError(
                    f"{self.path}: {self.names[seen]} is {images.shape[2]}x{images.shape[1]}, but the images before "
                    f"it are {batch.shape[2]}x{batch.shape[1]}. Give images of one size."
                )
            seen += len(images)
            while len(images):
                taken, images = images[: len(batch) - filled], images[len(batch) - filled :]
                batch[filled : filled + len(taken)] = taken
                filled += len(taken)
                if filled == len(batch):
                    yield batch
                    batch, filled = np.empty_like(batch), 0
        if batch is not None and filled:
            yield batch[:filled]

    def pieces(
        self, size: int | None, *, squash: bool = False, digests: bool = False, workers: int | None = None
    ) -> Iterator[Piece]:
        """Stream the images in whatever groups the form holds them. The result is the same for any `workers`."""
        self.lossy, self._unreadable, position = 0, {}, 0
        prepare = partial(self._prepare, size=size, squash=squash, digests=digests)
        with self._explained():
            for piece in _mapped(prepare, _divided(self._contents.read(), size), workers or default_workers()):
                if isinstance(piece, str):
                    self._unreadable[position] = piece
                    position += 1
                else:
                    self.lossy += piece.lossy
                    position += len(piece.images)
                    yield piece
            if not len(self):
                name, reason = self.skipped[-1]
                raise RobbenchError(f"None of its images can be read ({name}: {reason}). Give {FORMS}.")

    def _prepare(self, item: Item, size: int | None, squash: bool, digests: bool) -> Piece | str:
        """Decode and resize one item, or say why that cannot be done."""
        if isinstance(item, Exception):
            return item.strerror if isinstance(item, OSError) and item.strerror else str(item)
        if isinstance(item, bytes):
            try:
                image, lossy = decode(item)
            except UnidentifiedImageError:
                return "not an image in a supported format" if item else "the file is empty"
            except MemoryError:  # skipping would make the data depend on the machine
                raise
            except Exception as error:  # Pillow's plugins raise many kinds on damaged files
                return str(error) or type(error).__name__
            images = image[None]
        else:
            images, lossy = as_uint8_images(item, self._value_range), False
        return Piece(resize(images, size, squash) if size else images, image_digests(images) if digests else b"", lossy)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except RobbenchError as error:
            if str(self.path) in str(error):
                raise
            raise RobbenchError(f"{self._culprit(error)}: {error}") from None
        except (OSError, *_DAMAGE) as error:
            cause = str(error).splitlines()[0].rstrip(".:") if str(error) else type(error).__name__
            step = "Check its permissions" if isinstance(error, PermissionError) else "Get a whole copy of it"
            raise RobbenchError(f"{self._culprit(error)} cannot be read: {cause}. {step} and try again.") from error

    def _culprit(self, error: Exception) -> Path:
        inner: list[str] = getattr(error, "__notes__", [])
        return self.path / inner[-1] if inner and self.path.is_dir() else self.path


def open_images(path: Path | str, value_range: ValueRange | None = None) -> ImageCollection:
    """Open images in any supported form. Float arrays need `value_range`, the values of black and white."""
    path = Path(path).expanduser()
    if not (path.is_file() or path.is_dir()):
        raise RobbenchError(f"There is no file or folder {path}. Check the path.")
    return ImageCollection(path, value_range)


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MAX_WORKERS)


def _divided(items: Iterable[Item], size: int | None) -> Iterator[Item]:
    """Cut stacks so that each part stays small, before and after resizing."""
    for item in items:
        if not isinstance(item, np.ndarray):
            yield item
        elif len(item):
            step = max(1, BLOCK_BYTES // max(item[0].nbytes, 3 * (size or 1) ** 2))
            yield from (item[start : start + step] for start in range(0, len(item), step))


def _mapped(prepare: Callable[[Item], Piece | str], items: Iterable[Item], workers: int) -> Iterator[Piece | str]:
    """Map in order on threads, reading only a little ahead."""
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[Piece | str]] = deque()
        for item in items:
            if workers == 1 or (not pending and isinstance(item, bytes) and len(item) < SMALL_FILE_BYTES):
                yield prepare(item)
                continue
            pending.append(pool.submit(prepare, item))
            while pending and (len(pending) > 2 * workers or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
