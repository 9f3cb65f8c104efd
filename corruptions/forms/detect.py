"""Tells which form a path holds, and hands it to that form's reader."""

import tarfile
import zipfile
from pathlib import Path

from robbench.corruptions.dataset import Dataset
from robbench.corruptions.files import TAR_SUFFIXES, File, Tars, disk_file, list_folder, list_zip
from robbench.corruptions.forms.arrays import read_npy, read_npz, shape_of
from robbench.corruptions.forms.classic import is_classic, read_classic
from robbench.corruptions.forms.contents import Contents, Skipped, blaming, joined, numbered
from robbench.corruptions.forms.pictures import is_picture, read_pictures
from robbench.corruptions.forms.selections import selected
from robbench.corruptions.keep_list import images_behind, is_keep_list, read_keep_list
from robbench.corruptions.manifest import holds_dataset
from robbench.errors import RobbenchError

ARCHIVE_SUFFIXES = (".zip", *TAR_SUFFIXES)
TABLE_SUFFIXES = (".parquet", ".arrow")
ARRAY_SUFFIXES = (".npy", ".npz")
FORMS = "image files, a zip or tar of them, npy, npz, idx, CIFAR-10 or STL-10 files, LMDB, parquet or WebDataset shards"


def read_path(path: Path) -> Contents:
    if is_keep_list(path):
        source = images_behind(path)
        return selected(read_path(source), read_keep_list(path), source)
    if holds_dataset(path):
        dataset = Dataset(path)
        return Contents(numbered("train", dataset.count), dataset.shard_images, dataset.labels())
    if path.is_dir():
        return _read_files(list_folder(path))
    file = disk_file(path)
    if is_classic(file):
        return read_classic([file], [disk_file(other) for other in sorted(path.parent.iterdir()) if other.is_file()])
    if not file.base.endswith((*ARCHIVE_SUFFIXES, *TABLE_SUFFIXES, *ARRAY_SUFFIXES, ".mdb")) and not is_picture(file):
        if zipfile.is_zipfile(path):
            return _read_files(list_zip(str(path)))
        if tarfile.is_tarfile(path):
            return _read_files(Tars().list(str(path)))
    return _read_files([file])


def _read_files(files: list[File]) -> Contents:
    if classic := [file for file in files if is_classic(file)]:
        return read_classic(classic, files)
    if databases := [file for file in files if file.base == "data.mdb"]:
        from robbench.corruptions.forms.databases import read_lmdb

        return read_lmdb(databases)
    archives = [file for file in files if file.base.endswith(ARCHIVE_SUFFIXES)]
    tables = [file for file in files if file.base.endswith(TABLE_SUFFIXES)]
    if pictures := [file for file in files if is_picture(file)]:
        contents = read_pictures(pictures, files)
        reason = "Beside image files it is not opened. To read it, name it directly."
        contents.skipped = [Skipped(file.name, reason) for file in archives + tables]
        return contents
    if archives:  # before tables, which beside shards hold only their metadata
        return _read_archives(archives)
    if tables:
        from robbench.corruptions.forms.tables import read_tables  # pyarrow is slow to import

        return read_tables(tables)
    if arrays := [file for file in files if file.base.endswith(ARRAY_SUFFIXES)]:
        stacks = [file for file in arrays if _may_hold_images(file)] or arrays
        return joined(stacks, _read_array)
    raise RobbenchError(f"It holds no images. Give {FORMS}.")


def _may_hold_images(array: File) -> bool:
    with blaming(array):
        return array.suffix == ".npz" or len(shape_of(array)) >= 3


def _read_array(file: File) -> Contents:
    return read_npy(file) if file.suffix == ".npy" else read_npz(_on_disk(file), file.name)


def _on_disk(file: File) -> str:
    if file.path is None:
        raise RobbenchError(f"{file.name} is an archive inside an archive. Unpack the outer one and use the folder.")
    return file.path


def _read_archives(archives: list[File]) -> Contents:
    tars = Tars()
    members: list[File] = []
    for archive in archives:
        lister = list_zip if archive.suffix == ".zip" else tars.list
        with blaming(archive):
            members += lister(_on_disk(archive), f"{archive.name}/" if len(archives) > 1 else "")
    contents = _read_files(members)
    if set(contents.class_names) & {archive.name.rpartition("/")[2] for archive in archives}:
        contents.labels, contents.class_names = None, []  # shards are not classes
    return contents
