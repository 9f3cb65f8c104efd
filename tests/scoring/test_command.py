import csv
import json

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from robbench.benchmark.cli.evaluate import evaluate_command
from robbench.errors import RobbenchError

from .pictures import mix


@pytest.fixture
def evaluate(tmp_path, monkeypatch, dataset):
    monkeypatch.chdir(tmp_path)
    np.save("samples.npy", mix(discs=30, bars=10) / 127.5 - 1)
    (tmp_path / "data").symlink_to(dataset.path)
    app = typer.Typer()
    app.command()(evaluate_command)
    return lambda line: CliRunner().invoke(app, line, catch_exceptions=False).stdout


GOOD = "samples.npy --dataset ./data --value-range -1,1"


def test_json_table_and_verdicts_agree(evaluate, tmp_path):
    ratio = json.loads(evaluate(f"{GOOD} --json --per-sample verdicts.csv"))["metrics"]["outlier_ratio"]
    assert ratio["low"] < 0.25 < ratio["high"]
    rows = list(csv.DictReader((tmp_path / "verdicts.csv").read_text().splitlines()))
    assert [row["outlier"] for row in rows] == ["False"] * 30 + ["True"] * 10
    table = evaluate(GOOD)
    assert f"{ratio['value']:.1%}" in table and "Missing fid, kid" in table and "Unranked: 40 samples" in table


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("nowhere", "no run, folder or file"),
        ("samples.npy", "--dataset"),
        (f"{GOOD} --value-range 1", "black and white"),
        (f"{GOOD} --metrics fid", "--weights inception=FILE"),
        (f"{GOOD} --per-sample samples.npy", "ends in .csv"),
    ],
)
def test_mistakes_name_the_next_step(evaluate, line, cause):
    with pytest.raises(RobbenchError, match=cause):
        evaluate(line)
