import dataclasses
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robbench.corruptions import catalog
from robbench.corruptions.build import build_data
from robbench.corruptions.catalog import Remote
from robbench.corruptions.download import fetch
from robbench.errors import RobbenchError

DATA = bytes(range(256)) * 100
MD5 = f"md5:{hashlib.md5(DATA).hexdigest()}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        body = self.server.files.get(self.path.rpartition("/")[2])
        if body is None:
            return self.send_error(404)
        self.send_response(200)
        if not self.path.startswith("/unsized"):
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if "/cut/" in self.path else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        server.files = {"data": DATA, "other": DATA[1:], "page": b"\n<!DOCTYPE html><html>Quota exceeded</html>"}
        monkeypatch.delenv("ROBBENCH_NO_DOWNLOAD")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def parquet(kit, images):
    buffer = pa.BufferOutputStream()
    pq.write_table(pa.table({"image": [{"bytes": kit.encoded(image), "path": None} for image in images]}), buffer)
    return buffer.getvalue().to_pybytes()


def point(monkeypatch, name, *mirrors):
    monkeypatch.setitem(catalog.BUILT_IN, name, dataclasses.replace(catalog.BUILT_IN[name], mirrors=mirrors))


def test_a_file_is_fetched_once_and_again_if_damaged(server, tmp_path):
    path = tmp_path / "cache" / "file"
    for known_hash in (MD5, hashlib.sha256(DATA).hexdigest()):
        assert fetch(f"{server.url}/data", path, known_hash=known_hash).read_bytes() == DATA
    assert len(server.requests) == 1
    path.write_bytes(DATA[:10])
    assert fetch(f"{server.url}/data", path, known_hash=MD5).read_bytes() == DATA


@pytest.mark.parametrize(
    ("path", "known_hash", "message"),
    [
        ("cut/data", None, "cut short"),
        ("unsized/cut/data", MD5, "checksum"),
        ("other", MD5, "checksum"),
        ("page", None, "web page"),
        ("page", MD5, "web page"),
        ("absent", None, "404"),
    ],
)
def test_a_failed_download_leaves_nothing(kit, server, tmp_path, path, known_hash, message):
    with pytest.raises(RobbenchError, match=message):
        fetch(f"{server.url}/{path}", tmp_path / "cache" / "file", known_hash=known_hash)
    assert not any(kit.tree(tmp_path / "cache").values())
    assert not (tmp_path / "cache" / "file").exists()


def test_no_download_is_obeyed(server, tmp_path, monkeypatch):
    monkeypatch.setenv("ROBBENCH_NO_DOWNLOAD", "1")
    with pytest.raises(RobbenchError, match="ROBBENCH_NO_DOWNLOAD"):
        fetch(f"{server.url}/data", tmp_path / "file", known_hash=MD5)
    with pytest.raises(RobbenchError, match=r"CelebA-HQ is not available.*--source ce=PATH"):
        build_data("ce+fce")
    assert not server.requests


def test_faces_download_with_their_terms_and_are_official(kit, server, tmp_path, capsys, monkeypatch):
    faces = kit.noise("faces", 24)
    server.files |= {f"train-0000{n}-of-00006.parquet": parquet(kit, faces[n::6]) for n in range(6)}
    dataset = build_data("ce+fce@10", size=8)
    assert (dataset.count, dataset.official) == (24, True)
    assert "Non-commercial research only" in capsys.readouterr().err
    monkeypatch.setenv("ROBBENCH_NO_DOWNLOAD", "1")
    assert build_data("ce", size=16).official
    local = kit.write(tmp_path / "faces", {"all.parquet": parquet(kit, faces)})
    copy = build_data("ce+fce@10", sources={"ce": local}, size=8)
    assert (copy.fingerprint, copy.official, len(server.requests)) == (dataset.fingerprint, False, 6)


def test_the_next_mirror_is_tried_and_total_failure_is_one_message(kit, server, monkeypatch):
    server.files["x.parquet"] = parquet(kit, kit.noise("church", 10))
    bad = (Remote(f"{server.url}/page"),), (Remote(f"{server.url}/unsized/cut/x.parquet"),)
    point(monkeypatch, "ch", *bad)
    with pytest.raises(RobbenchError, match=r"web page.*cannot be read.*Supply it with --source ch=PATH"):
        build_data("ch", size=8)
    point(monkeypatch, "ch", *bad, (Remote(f"{server.url}/x.parquet"),))
    assert build_data("ch", size=8).count == 10
