"""The record of which training images a control let through."""

from zipfile import BadZipFile

import numpy as np

from robbench.benchmark import cluster
from robbench.benchmark.runs.controls import Control
from robbench.benchmark.runs.folder import RunFolder, save_arrays
from robbench.benchmark.scoring.arrays import Mask
from robbench.corruptions.console import note
from robbench.corruptions.dataset import Dataset
from robbench.errors import RobbenchError

SELECTION_FORMAT = 1


def selection(control: Control, dataset: Dataset, folder: RunFolder) -> Mask:
    """Which images a run trains on. The leader chooses once, and the run keeps the choice.

    A resumed run thus goes on with the same images, even where other hardware or a later audit would flag others.
    """

    def choose() -> Mask:
        kept = stored_selection(folder, dataset.count)
        if kept is None:
            kept = control.select(dataset)
            save_arrays(folder.selection_file, format_version=SELECTION_FORMAT, kept=kept)
        note(f"Leaving out {(~kept).sum():,} of the {len(kept):,} training images.")
        return kept

    return cluster.on_leader(choose)


def stored_selection(folder: RunFolder, count: int) -> Mask | None:
    """Whether a run trained on each of its data set's `count` images, or None if it has no such record."""
    if not folder.selection_file.exists():
        return None
    try:
        with np.load(folder.selection_file) as file:
            if file["format_version"] > SELECTION_FORMAT:
                raise RobbenchError(f"{folder.selection_file} was written by a newer robbench. Upgrade to open it.")
            kept: Mask = file["kept"].astype(np.bool_).reshape(count)
    except (BadZipFile, EOFError, KeyError, ValueError):
        raise RobbenchError(f"{folder.selection_file} is damaged. Restore it from a copy, or delete it.") from None
    return kept
