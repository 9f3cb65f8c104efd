"""Hugging Face data sets: parquet files, and the Arrow files of `save_to_disk`."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robbench.corruptions.files import File
from robbench.corruptions.forms.contents import Contents, Item, joined, numbered
from robbench.errors import RobbenchError

LABEL_COLUMNS = ("label", "labels", "fine_label", "class")
ROWS_AT_ONCE = 64


def read_tables(files: list[File]) -> Contents:
    """Read the training split. For STL-10, the only one with the name, that is `unlabeled`."""
    for split in ("unlabeled", "train"):
        if chosen := [file for file in files if re.search(rf"(^|[-_./]){split}([-_./]|$)", file.name.lower())]:
            files = chosen
            break
    return joined(files, _read_table)


def _batches(file: File, column: str) -> Iterator[Any]:
    with file.open() as stream:
        if file.suffix == ".arrow":
            batches = pa.ipc.open_stream(stream)
        else:
            table = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            batches = table.iter_batches(ROWS_AT_ONCE, columns=[column], use_threads=False)
        for batch in batches:
            yield batch.column(column)


def _holds_files(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _read_table(file: File) -> Contents:
    with file.open() as stream:
        table = None if file.suffix == ".arrow" else pq.ParquetFile(stream)
        schema = table.schema_arrow if table else pa.ipc.open_stream(stream).schema
    columns = [field.name for field in schema if _holds_files(field.type)]
    columns = [name for name in ("image", "img") if name in columns][:1] or columns
    if len(columns) != 1:
        raise RobbenchError(
            f"{file.name} has the columns {', '.join(schema.names)}. Put the image files in one named 'image'."
        )

    def read() -> Iterator[Item]:
        for cells in _batches(file, columns[0]):
            for cell in cells.to_pylist():
                data = cell["bytes"] if isinstance(cell, dict) else cell
                yield data or ValueError("the row holds no image data")

    count = table.metadata.num_rows if table else sum(map(len, _batches(file, columns[0])))
    names = numbered(file.name, count)
    for column in LABEL_COLUMNS:
        if count and column in schema.names and pa.types.is_integer(schema.field(column).type):
            parts = [cells.cast(pa.int64()).fill_null(-1).to_numpy() for cells in _batches(file, column)]
            return Contents(names, read, np.concatenate(parts), _class_names(schema, column))
    return Contents(names, read)


def _class_names(schema: Any, column: str) -> list[str]:
    try:
        return [str(name) for name in json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]["names"]]
    except (KeyError, TypeError, ValueError):
        return []
