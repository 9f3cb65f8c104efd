import json
import sys

import pytest
import submitit
from small_runs import EXAMPLE, SMALL, command, same_weights

import robbench
from robbench.benchmark.runs.jobs import RunTogether
from robbench.benchmark.runs.plan import Request
from robbench.leaderboard.summary import mean_with_interval


def test_sweep_survives_a_failure_and_skips_what_is_finished(dataset, scorers, tmp_path):
    words = ["sweep", f"{EXAMPLE}:TrimmedGAN", "--dataset", dataset.path, "--tier", "tiny", "--seeds", "0,1"]
    words += ["--images", 128, "--metrics", "copy_ratio", "--out", tmp_path / "sweep", "--devices", "cpu"]
    done = command(*words, "--set", "trim=0.1,1", "--per-device", 4, "--json")  # trimming everything gives NaN
    assert done.returncode == 1
    printed = json.loads(done.stdout)
    good, bad = printed["cells"]
    assert (good["finished"], good["metrics"]["copy_ratio"]["count"], bad["finished"]) == (2, 2, 0)
    assert sorted(printed["failures"]) == sorted(bad["runs"])
    assert all("loss_real became nan" in reason for reason in printed["failures"].values())

    alone = robbench.run(f"{EXAMPLE}:TrimmedGAN", dataset, tier="tiny", seed=1, images=128, evaluate=False)
    assert same_weights(alone.path, good["runs"][1])

    again = command(*words, "--set", "trim=0.1")
    assert "2 are already finished" in again.stderr
    assert "TrimmedGAN trim=0.1" in again.stdout
    assert "±" in again.stdout


def test_mistakes_show_before_any_job_starts(dataset, tmp_path):
    options = {"tier": "tiny", "out": tmp_path / "sweep"}
    with pytest.raises(robbench.RobbenchError, match="no setting 'cost_weight'"):
        robbench.sweep(["rduot", "ddgan"], [dataset.path], settings={"cost_weight": [1]}, **options)
    with pytest.raises(robbench.RobbenchError, match="no device '99'"):
        robbench.sweep(
            ["rduot", "ddgan"], [dataset.path], settings={"rduot:cost_weight": [1]}, devices=["99"], **options
        )
    assert not list((tmp_path / "sweep").glob("[!.]*"))


def test_a_pre_empted_job_is_requeued_with_its_arguments(dataset):
    arguments = [Request("rduot", dataset.path, "tiny", settings=SMALL)], None, False, False, None, None
    requeued = RunTogether().checkpoint(*arguments)
    assert isinstance(requeued, submitit.helpers.DelayedSubmission)
    assert requeued.args == arguments


def test_slurm_gets_the_parameters(dataset, tmp_path, monkeypatch):
    """A stand-in sbatch keeps the script and refuses the job."""
    (tools := tmp_path / "bin").mkdir()
    for name in ("srun", "sbatch"):
        keep = f"shutil.copy(sys.argv[-1], {str(tmp_path / 'job.sh')!r})"
        script = f"import shutil, sys; {keep}; sys.exit('no such partition')"
        (tools / name).write_text(f"#!{sys.executable}\n{script}\n")
        (tools / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tools))
    with pytest.raises(robbench.RobbenchError, match="no such partition"):
        robbench.sweep(["rduot"], [dataset.path], tier="tiny", slurm={"partition": "big", "time": 90})
    assert {"#SBATCH --partition=big", "#SBATCH --time=90", "#SBATCH --gpus-per-node=1"} <= set(
        (tmp_path / "job.sh").read_text().splitlines()
    )


def test_mean_with_interval():
    mean = mean_with_interval([1, 2, 3])
    assert (mean.value, mean.low, mean.high) == pytest.approx((2, 2 - 4.3027 / 3**0.5, 2 + 4.3027 / 3**0.5), abs=1e-4)
    assert mean_with_interval([5]).low is None
