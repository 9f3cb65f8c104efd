"""`robbench certainty toy`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from robbench.benchmark.cli.common import JsonOption, SeedOption, parse_list, parse_pairs, print_json, print_table

if TYPE_CHECKING:
    from robbench.benchmark.certainty.toy.running import ToyRun
    from robbench.leaderboard.scores import Score

MMD_UNIT = 1e-4
DATASETS_HELP = (
    "2spirals, 8gaussians, checkerboard, circles, moons, pinwheel or swissroll; or one problem, as in moons/base5. "
    "The default is all."
)


def toy_command(
    datasets: Annotated[list[str] | None, typer.Argument(metavar="DATASET", help=DATASETS_HELP)] = None,
    coding: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="binary, base5 or base10. The default is all.")
    ] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Use the exact scores of 8gaussians and checkerboard; train nothing.")
    ] = False,
    tier: Annotated[str | None, typer.Option(help="tiny or paper. The default is paper with a GPU, else tiny.")] = None,
    seed: SeedOption = 0,
    steps: Annotated[int | None, typer.Option(min=1, help="Training steps. The result is unranked.")] = None,
    starts: Annotated[int | None, typer.Option(min=2, help="Starting points. The result is unranked.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, such as width=128.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where each problem gets its folder.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Train SDDM on toy data, and compare the baseline sampler with DPF. Repeat the command to resume."""
    changes: dict[str, Any] = parse_pairs(settings, "--set", "KEY=VALUE")
    changes |= {name: value for name, value in (("steps", steps), ("starts", starts)) if value is not None}

    from robbench.benchmark.certainty.toy.running import certainty_toy

    names, codings = parse_list(",".join(datasets or [])), parse_list(",".join(coding or []))
    runs = certainty_toy(names, codings=codings, exact=exact, tier=tier, seed=seed, settings=changes, out=out)
    if as_json:
        return print_json({"problems": {run.problem: _as_json(run) for run in runs}})
    headings = ["", "CSD", "Paper", "MMD×10⁴", "Paper", "L1", "Path"]
    print_table(headings, [row for run in runs for row in _rows(run)])
    first = runs[0].results["baseline"]
    source = "Exact scores" if first.method.name == "exact" else f"SDDM at the {first.tier} tier"
    print(f"\n{source}; {first.starts:,} starts × {first.repeats} samples; ± is a 95% interval.")
    print("CSD: the spread from one start. MMD: the distance from the data; lower is better.")
    print("L1: the distance from start to end, in digits. Path: the moves on the way.")
    for reason in dict.fromkeys(reason for run in runs for reason in run.results["baseline"].unranked):
        print(f"Unranked: {reason}")
    print(f"Results and pictures: {os.path.commonpath([run.path for run in runs])}")


def _as_json(run: "ToyRun") -> dict[str, Any]:
    results = {sampler: result.model_dump(mode="json") for sampler, result in run.results.items()}
    return {"path": str(run.path), "picture": str(run.picture), "results": results, "published": run.published}


def _rows(run: "ToyRun") -> list[list[str]]:
    of_starts = run.results["baseline"].metrics["mmd"].details["of_starts"]
    rows = [[run.problem], ["  the starts", "", "", f"{of_starts / MMD_UNIT:.0f}"]]
    for sampler, result in run.results.items():
        ours, paper = result.metrics, run.published[sampler]
        csd = [_with_margin(ours["csd"], 1, 2), f"{paper['csd']:.2f}"]
        mmd = [_with_margin(ours["mmd"], MMD_UNIT, 1), f"{paper['mmd'] / MMD_UNIT:.2f}"]
        rows.append([f"  {sampler}", *csd, *mmd, *(f"{ours[name].value:.1f}" for name in ("distance", "path_length"))])
    return rows


def _with_margin(score: "Score", unit: float, places: int) -> str:
    assert score.high is not None
    return f"{score.value / unit:z.{places}f} ±{(score.high - score.value) / unit:.{places}f}"
