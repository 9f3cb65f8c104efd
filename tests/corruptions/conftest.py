import hashlib
import io
import struct
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from robbench.corruptions.readers import open_images


def noise(name, count, size=8, channels=3):
    """Distinct images that no library upgrade can change."""
    shape = (count, size, size, channels) if channels > 1 else (count, size, size)
    return np.frombuffer(hashlib.shake_128(name.encode()).digest(int(np.prod(shape))), np.uint8).reshape(shape).copy()


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(buffer, format, **options)
    return buffer.getvalue()


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 2048 + array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def read(path, size=None):
    collection = open_images(path)
    return np.concatenate(list(collection.batches(size, 7))), collection


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def keys(images):
    return [image.tobytes() for image in images]


@pytest.fixture
def kit():
    return SimpleNamespace(noise=noise, encoded=encoded, idx=idx, write=write, read=read, tree=tree, keys=keys)


@pytest.fixture
def sources(tmp_path):
    """200 inliers in four classes as `a`, and 120 images each as `b` and `c`."""
    np.savez(tmp_path / "a.npz", noise("a", 200), np.arange(200) % 4)
    np.save(tmp_path / "b.npy", noise("b", 120))
    np.save(tmp_path / "c.npy", noise("c", 120))
    return {"a": tmp_path / "a.npz", "b": tmp_path / "b.npy", "c": tmp_path / "c.npy"}


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr("robbench.corruptions.mixing.MAX_SHARD_IMAGES", 30)
