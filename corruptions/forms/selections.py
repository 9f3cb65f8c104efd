"""The images of a source that a keep list names."""

import unicodedata
from collections.abc import Iterator
from itertools import compress

import numpy as np

from robbench.corruptions.forms.contents import Contents, Item, Skipped
from robbench.errors import RobbenchError


def selected(contents: Contents, names: list[str], source: object) -> Contents:
    """The order is the source's. A listed image that the source lacks is reported as skipped."""
    wanted = {_comparable(name): name for name in names}
    present = [_comparable(name) for name in contents.names]
    kept = np.array([name in wanted for name in present], np.bool_)
    if not kept.any():
        example = f", such as {contents.names[0]}" if contents.names else ""
        raise RobbenchError(f"As a keep list, it names no image of {source}. Give one name a line{example}.")

    def read() -> Iterator[Item]:
        position = 0
        for item in contents.read():
            if isinstance(item, np.ndarray):
                yield item[kept[position : position + len(item)]]
                position += len(item)
            else:
                if kept[position]:
                    yield item
                position += 1

    found = set(present)
    return Contents(
        list(compress(contents.names, kept)),
        read,
        contents.known_labels()[kept],
        contents.class_names,
        [Skipped(name, "listed, but not in the source") for key, name in wanted.items() if key not in found],
    )


def _comparable(name: str) -> str:
    """The same for `find`'s ./a/b.jpg, Windows' a\\b.jpg and macOS's decomposed accents."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")
