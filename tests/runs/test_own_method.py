import json

import numpy as np
import pytest
from small_runs import EXAMPLE, command

import robbench
from robbench import RobbenchError
from robbench.benchmark.runs.methods import find_method


def test_the_documented_example_is_trained_scored_and_sampled(dataset, quick_tier, tmp_path, monkeypatch):
    assert len(EXAMPLE.read_text().splitlines()) < 60
    copy = tmp_path / "my method.py"
    copy.write_bytes(b"\xef\xbb\xbf" + EXAMPLE.read_bytes().replace(b"\n", b"\r\n"))  # as Notepad saves it
    settings = {"trim": "0.25", "batch_size": 16, "ema_decay": 0.5}
    done = robbench.run(f"{copy}:TrimmedGAN", dataset, tier="tiny", images=640, settings=settings)
    assert (done.result.run.method.name, done.result.run.config["trim"]) == ("TrimmedGAN", 0.25)
    assert done.result.metrics["fd_dinov2"].value > 0
    assert str(tmp_path) not in (done.path / "result.json").read_text()

    scored = np.load(done.path / "samples.npz")["arr_0"]
    copy.unlink()
    assert np.array_equal(robbench.sample(done.path, 8), scored[:8])

    # On another machine a run does not bring its code along.
    monkeypatch.setenv("ROBBENCH_HOME", str(tmp_path / "elsewhere"))
    with pytest.raises(RobbenchError, match=r"--method FILE\.py:TrimmedGAN"):
        robbench.sample(done.path, 8)
    assert np.array_equal(robbench.sample(done.path, 8, method=f"{EXAMPLE}:TrimmedGAN"), scored[:8])


def test_an_error_in_the_method_shows_its_traceback(dataset, tmp_path):
    broken = tmp_path / "broken.py"
    broken.write_text(EXAMPLE.read_text().replace("kept = real[", "open('no such file'); kept = real["))
    done = command("run", f"{broken}:TrimmedGAN", "--dataset", dataset.path, "--tier", "tiny")
    assert done.returncode == 1
    assert f'File "{broken}", line 52, in critic_losses' in done.stderr


def test_dry_run_prints_json_alone_and_writes_nothing(dataset, tmp_path):
    chatty = tmp_path / "chatty.py"
    chatty.write_text(EXAMPLE.read_text() + "print('loaded')\n")
    done = command(
        "run", f"{chatty}:TrimmedGAN", "--dataset", dataset.path, "--dry-run", "--json", "--out", tmp_path / "x"
    )
    printed = json.loads(done.stdout)
    assert printed["parameters"]["critic"] == (48 + 1) * 16 + (256 + 1) * 32 + (512 + 1) * 64 + 257
    assert printed["config"]["trim"] == 0.1
    assert printed["estimated_seconds"] > 0
    assert not (tmp_path / "x").exists()


def test_entry_point(tmp_path, monkeypatch):
    (info := tmp_path / "plugin-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[robbench.methods]\ntrimmed = trimmed_gan:TrimmedGAN\n")
    for folder in (tmp_path, EXAMPLE.parent):
        monkeypatch.syspath_prepend(folder)
    found = find_method("trimmed")
    assert (found.kind.__name__, found.identity.source) == ("TrimmedGAN", "entry point")


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (f"{EXAMPLE}", "Name the class too"),
        (f"{EXAMPLE}:TrimmedGan", "Did you mean TrimmedGAN"),
        (f"{EXAMPLE}:TrimmedConfig", "must be a subclass of robbench.Method"),
        ("nowhere.py:X", "There is no file"),
    ],
)
def test_bad_references(reference, message):
    with pytest.raises(RobbenchError, match=message):
        find_method(reference)


def test_markup_in_a_setting_stays_text_in_the_report(dataset, quick_tier, tmp_path):
    source = EXAMPLE.read_text().replace("    trim: float", "    label: str = ''\n    trim: float")
    (tmp_path / "labelled.py").write_text(source)
    method, settings = f"{tmp_path}/labelled.py:TrimmedGAN", {"label": "<script>x</script>"}
    done = robbench.run(method, dataset, tier="tiny", images=64, settings=settings, metrics=["copy_ratio"])
    page = (done.path / "report.html").read_text()
    assert "&lt;script&gt;x" in page
    assert "<script" not in page
