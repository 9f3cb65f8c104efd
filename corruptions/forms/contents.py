"""What every reader returns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from robbench.corruptions import limits
from robbench.corruptions.files import File
from robbench.corruptions.pixels import Integers
from robbench.errors import RobbenchError

BLOCK_BYTES = 2**20

# A stack of images in any layout that `as_uint8_images` takes, or one image file, or why one file could not be read.
Item = NDArray[Any] | bytes | Exception


class Skipped(NamedTuple):
    name: str
    reason: str


@dataclass
class Contents:
    names: list[str]
    read: Callable[[], Iterable[Item]]  # in the order of `names`
    labels: Integers | None = None
    class_names: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.labels is not None and len(self.labels) != len(self.names):
            raise RobbenchError(
                f"There are {len(self.labels):,} labels for {len(self.names):,} images. Correct or remove the labels."
            )

    def known_labels(self) -> Integers:
        return np.full(len(self.names), -1, np.int64) if self.labels is None else self.labels.astype(np.int64)


@contextmanager
def blaming(file: File) -> Iterator[None]:
    """Note on an error which of a source's many files it came from."""
    try:
        yield
    except Exception as error:
        error.add_note(file.name)
        raise


def joined(files: Sequence[File], reader: Callable[[File], Contents]) -> Contents:
    parts = []
    for file in files:
        with blaming(file):
            parts.append(reader(file))

    def read() -> Iterator[Item]:
        for file, part in zip(files, parts, strict=True):
            with blaming(file):
                yield from part.read()

    return Contents(
        [name for part in parts for name in part.names],
        read,
        np.concatenate([part.known_labels() for part in parts]),
        parts[0].class_names,
    )


def numbered(name: str, count: int) -> list[str]:
    limits.check_count(count, name)
    return [f"{name}[{index}]" for index in range(count)]


def read_blocks(stream: IO[bytes], shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> Iterator[NDArray[Any]]:
    """Stream a C-ordered array in blocks along its first axis."""
    row_bytes = int(np.prod(shape[1:])) * np.dtype(dtype).itemsize
    step = max(1, BLOCK_BYTES // row_bytes)
    for start in range(0, shape[0], step):
        wanted = min(step, shape[0] - start) * row_bytes
        data = stream.read(wanted)
        if len(data) < wanted:
            raise EOFError(f"it ends after {start + len(data) // row_bytes:,} of {shape[0]:,} images")
        yield np.frombuffer(data, dtype).reshape(-1, *shape[1:])
    stream.read(1)  # reaching the end makes gzip and xz compare their checksums
