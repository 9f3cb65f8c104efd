import gzip
import io
import json
import lzma
import pickle
import shutil
import struct
import tarfile
import zipfile

import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robbench.corruptions.build import build_data
from robbench.corruptions.readers import open_images
from robbench.errors import RobbenchError

LABELS = np.arange(12) % 3


def check(kit, path, images, labels=None):
    found, collection = kit.read(path)
    np.testing.assert_array_equal(found, images if images.ndim == 4 else np.stack([images] * 3, axis=3))
    assert collection.labels.tolist() == ([-1] * len(images) if labels is None else list(labels))
    assert len(collection) == len(collection.names) == len(images)
    assert not collection.skipped


def write_tar(path, files):
    with tarfile.open(path, "w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def write_lmdb(folder, items):
    folder.mkdir(parents=True)
    with lmdb.open(str(folder)) as environment, environment.begin(write=True) as transaction:
        for key, value in items.items():
            transaction.put(key.encode(), value)


def python2_batch(rows, labels):
    """A CIFAR batch with the opcodes that Python 2 wrote."""

    def text(value):
        return b"T" + struct.pack("<I", len(value)) + value

    return (
        (b"\x80\x02}(" + text(b"data") + b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85")
        + (text(b"b") + b"\x87R(K\x01" + struct.pack("<cHcH", b"M", len(rows), b"M", 3072) + b"\x86cnumpy\ndtype\n")
        + (text(b"u1") + b"K\x00K\x01\x87R(K\x03" + text(b"|") + b"NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89")
        + (text(rows.tobytes()) + b"tb" + text(b"labels") + b"](" + b"".join(b"K%c" % n for n in labels) + b"eu.")
    )


@pytest.mark.parametrize(
    ("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".xz", lzma.compress), (".gz", bytes)]
)
def test_idx_gives_the_training_split(kit, tmp_path, suffix, pack):
    images = kit.noise("idx", 12, channels=1)
    files = {
        f"raw/train-images-idx3-ubyte{suffix}": pack(kit.idx(images)),
        f"raw/train-labels-idx1-ubyte{suffix}": pack(kit.idx(LABELS)),
        "raw/t10k-images-idx3-ubyte": kit.idx(images[:2]),
    }
    check(kit, kit.write(tmp_path / "MNIST", files), images, LABELS)
    check(kit, tmp_path / "MNIST" / f"raw/train-images-idx3-ubyte{suffix}", images, LABELS)


def test_two_data_sets_in_one_folder_are_refused(kit, tmp_path):
    data = kit.idx(kit.noise("idx", 2, channels=1))
    kit.write(tmp_path, {f"{name}/raw/train-images-idx3-ubyte": data for name in ("MNIST", "FashionMNIST")})
    with pytest.raises(RobbenchError, match=r"several data sets.*FashionMNIST"):
        open_images(tmp_path)


@pytest.mark.parametrize("layout", ["binary", "python2", 2, 4, 5])
def test_cifar_as_a_folder_and_an_archive(kit, tmp_path, layout):
    images = kit.noise("cifar", 12, 32)
    files = {}
    for name, part in {"data_batch_1": slice(0, 6), "data_batch_2": slice(6, 12), "test_batch": slice(0, 2)}.items():
        rows, labels = images[part].transpose(0, 3, 1, 2).reshape(-1, 3072), LABELS[part].tolist()
        if layout == "binary":
            files[f"{name}.bin"] = np.column_stack([labels, rows]).astype(np.uint8).tobytes()
        elif layout == "python2":
            files[name] = python2_batch(rows, labels)
            np.testing.assert_array_equal(pickle.loads(files[name], encoding="latin1")["data"], rows)
        else:
            files[name] = pickle.dumps({"data": rows, "labels": labels}, protocol=layout)
    check(kit, kit.write(tmp_path / "batches", files), images, LABELS)
    check(kit, shutil.make_archive(tmp_path / "cifar", "gztar", tmp_path, "batches"), images, LABELS)


def test_a_pickle_cannot_run_code(kit, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return type(tmp_path).mkdir, (tmp_path / "made",)

    with pytest.raises(RobbenchError, match="asks to run"):
        open_images(kit.write(tmp_path / "cifar", {"data_batch_1": pickle.dumps(MakesAFolder())}))
    assert not (tmp_path / "made").exists()


def test_stl_is_stored_by_columns_and_counts_labels_from_one(kit, tmp_path):
    images = kit.noise("stl", 5, 96)
    stored = images.transpose(0, 3, 2, 1)
    files = {"unlabeled_X.bin": stored.tobytes(), "train_X.bin": stored[:2].tobytes(), "train_y.bin": bytes([1, 10])}
    check(kit, kit.write(tmp_path / "stl10_binary", files), images)
    check(kit, tmp_path / "stl10_binary" / "train_X.bin", images[:2], [0, 9])


def test_nvae_lmdb_is_read_by_number(kit, tmp_path):
    images = kit.noise("nvae", 12)
    write_lmdb(tmp_path / "faces" / "train.lmdb", {str(n): image.tobytes() for n, image in enumerate(images)})
    write_lmdb(tmp_path / "faces" / "validation.lmdb", {"0": images[0].tobytes()})
    check(kit, tmp_path / "faces", images)
    check(kit, tmp_path / "faces" / "train.lmdb" / "data.mdb", images)


def test_lsun_lmdb_holds_image_files_and_a_cut_one_is_refused(kit, tmp_path):
    images, folder = kit.noise("lsun", 12, 40), tmp_path / "church_outdoor_train_lmdb"
    write_lmdb(folder, {f"a{n:039x}": kit.encoded(image, "WEBP", lossless=True) for n, image in enumerate(images)})
    check(kit, kit.write(folder, {"_cache_": b"not read"}), images)
    cut = kit.write(tmp_path / "cut", {"data.mdb": (folder / "data.mdb").read_bytes()[:20_000]})
    with pytest.raises(RobbenchError, match="cut short"):
        open_images(cut)


@pytest.mark.parametrize("column", ["image", "img"])
def test_parquet_and_arrow(kit, tmp_path, column):
    images = kit.noise("hub", 12)
    table = pa.table({column: [{"bytes": kit.encoded(image), "path": None} for image in images], "label": LABELS})
    folder = kit.write(tmp_path / "hub", {"data/README.md": b"# Card"})
    for name, part in {"train-00001": table[5:], "train-00000": table[:5], "validation-00000": table[:2]}.items():
        pq.write_table(part, folder / "data" / f"{name}.parquet")
    check(kit, folder, images, LABELS)
    with pa.ipc.new_stream(str(tmp_path / "data-00000.arrow"), table.schema) as writer:
        writer.write_table(table)
    check(kit, tmp_path / "data-00000.arrow", images, LABELS)


def test_webdataset_shards_and_their_truncation(kit, tmp_path):
    images, folder = kit.noise("wds", 12), tmp_path / "shards"
    folder.mkdir()
    for shard in range(2):
        files = {}
        for n in range(6):
            files |= {f"{n}.cls": b"%d" % LABELS[6 * shard + n], f"{n}.png": kit.encoded(images[6 * shard + n])}
        write_tar(folder / f"{shard}.tar", files | {"5.pyd": b"never unpickled"})
    check(kit, folder, images, LABELS)
    whole = (folder / "1.tar").read_bytes()
    for length in (2048, 2100, 2561, 4096):  # between members, in a header and in data
        (folder / "1.tar").write_bytes(whole[:length])
        with pytest.raises(RobbenchError, match=r"1\.tar"):
            kit.read(folder)


def test_stylegan_zip(kit, tmp_path):
    images, names = kit.noise("zip", 12), [f"0000{n // 6}/img{n:08d}.png" for n in range(12)]
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for name, image in reversed(list(zip(names, images, strict=True))):
            archive.writestr(name, kit.encoded(image))
        archive.writestr("dataset.json", json.dumps({"labels": list(zip(names, LABELS.tolist(), strict=True))}))
    check(kit, tmp_path / "set.zip", images, LABELS)


def test_arrays_in_every_layout(kit, tmp_path):
    images = kit.noise("npy", 12)
    for array in (images, images.transpose(0, 3, 1, 2), np.asfortranarray(images), images.astype(">i4")):
        np.save(tmp_path / "images.npy", array)
        check(kit, tmp_path / "images.npy", images)
    np.savez_compressed(tmp_path / "adm.npz", images, LABELS, mu=np.zeros(4), sigma=np.eye(4))
    check(kit, tmp_path / "adm.npz", images, LABELS)
    np.savez(tmp_path / "keras.npz", x_test=images[:2], x_train=images, y_train=LABELS[:, None])
    check(kit, tmp_path / "keras.npz", images, LABELS)


def test_a_built_data_set_reads_as_its_training_images(kit, sources):
    dataset = build_data("a+b@10", sources=sources, size=8)
    check(kit, dataset.path, dataset.images(), dataset.labels())
    check(kit, dataset.path / "train", dataset.images())


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.zip", "x.parquet", "x-idx3-ubyte.gz", "data_batch_1.bin"])
def test_a_cut_file_is_named_and_never_read_short(kit, tmp_path, name):
    images, path = kit.noise("cut", 12, 32), tmp_path / name
    np.save(tmp_path / "x.npy", images)
    np.savez(tmp_path / "x.npz", images)
    shutil.copy(tmp_path / "x.npz", tmp_path / "x.zip")
    pq.write_table(pa.table({"image": list(map(kit.encoded, images))}), tmp_path / "x.parquet")
    kit.write(tmp_path, {"x-idx3-ubyte.gz": gzip.compress(kit.idx(images[..., 0])), "data_batch_1.bin": bytes(6146)})
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(RobbenchError, match=f"{name} cannot be read"):
        kit.read(path)
