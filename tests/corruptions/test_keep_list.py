import numpy as np
import pytest

from robbench.corruptions.build import build_data
from robbench.corruptions.keep_list import read_keep_list, write_keep_list
from robbench.corruptions.readers import open_images
from robbench.errors import RobbenchError


def test_any_name_survives(tmp_path):
    names = ["a b.png", "#1.png", '"q".png', " lead.png", "two\nlines.png", "é\u2028.png", "caf\udce9.png", "=1.png"]
    write_keep_list(tmp_path / "keep.txt", names)
    assert read_keep_list(tmp_path / "keep.txt") == names


def test_a_list_gives_the_data_set_that_its_images_alone_would(sources, tmp_path, kit):
    rows = np.arange(200) % 3 > 0
    write_keep_list(tmp_path / "keep", np.array(open_images(sources["a"]).names)[rows][::-1], source=sources["a"])
    np.savez(tmp_path / "alone.npz", kit.noise("a", 200)[rows], (np.arange(200) % 4)[rows])
    listed, alone = (
        build_data("a+b@10", sources=sources | {"a": tmp_path / name}, size=8) for name in ("keep", "alone.npz")
    )
    assert (listed.count, listed.fingerprint) == (133, alone.fingerprint)
    assert np.array_equal(listed.labels(), alone.labels())


@pytest.fixture
def folder(tmp_path, kit):
    files = {f"sub/{index}é.png": kit.encoded(image) for index, image in enumerate(kit.noise("x", 5))}
    return kit.write(tmp_path / "images", files)


def test_a_list_typed_on_another_system_is_read(folder, kit):
    (folder / "mine.txt").write_bytes("\ufeff./sub/3é.png\r\n\r\n# no\r\nsub\\1e\u0301.png \r\ngone.png".encode())
    images, collection = kit.read(folder / "mine.txt")
    assert np.array_equal(images, kit.noise("x", 5)[[1, 3]])
    assert [one.name for one in collection.skipped] == ["gone.png"]


def test_a_change_to_the_list_or_to_its_images_is_built_anew(folder, tmp_path, kit):
    keep = tmp_path / "keep.txt"
    write_keep_list(keep, ["sub/0é.png", "sub/1é.png"], source=folder)
    assert build_data("mine", sources={"mine": keep}, size=8).count == 2
    write_keep_list(keep, ["sub/0é.png"], source=keep)
    assert build_data("mine", size=8).count == 1
    kit.write(folder, {"sub/0é.png": kit.encoded(kit.noise("y", 1)[0])})
    assert np.array_equal(build_data("mine", size=8).images(), kit.noise("y", 1))
    with pytest.raises(RobbenchError, match="inside the source"):
        build_data("mine", size=8, out=folder / "built")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"other.png", "names no image .* such as sub/0"),
        (b"# source: ../moved\nsub/0.png", "which is gone"),
        (b"# source: keep.txt\nsub/0.png", "another keep list"),
        (b"# robbench keep list, version 2\n", "newer robbench"),
        (b'"unclosed', "not one quoted name"),
        ("sub/0é.png".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_list_is_explained(folder, content, message):
    (folder / "keep.txt").write_bytes(content)
    with pytest.raises(RobbenchError, match=message):
        open_images(folder / "keep.txt")
