"""The report of one run, or of several side by side."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from robbench.benchmark.reports.charts import Line, chart_url, picture_url
from robbench.benchmark.reports.wording import MEANINGS, format_score, remarks
from robbench.benchmark.runs.folder import RunFolder
from robbench.benchmark.runs.settings import flatten
from robbench.benchmark.training.meter import duration
from robbench.corruptions.sheets import contact_sheet
from robbench.corruptions.storage import write_text
from robbench.leaderboard.result import Result

SHEET_PIXELS = 1024


def write_report(runs: Sequence[tuple[RunFolder, Result]], path: Path) -> None:
    results = [result for _, result in runs]
    data = results[0].run.dataset
    curves = []
    if lines := _curves(results, "outlier_ratio"):
        curves.append(("Leakage: outliers among the samples", chart_url(lines, data.outliers / data.count, True)))
    if lines := _curves(results, "fd_dinov2"):
        curves.append(("Quality: fd_dinov2, lower is better", chart_url(lines, from_zero=True)))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("report.html").render(
        data=data,
        runs=[_describe(folder, result) for folder, result in runs],
        metrics=list(dict.fromkeys(name for result in results for name in result.metrics)),
        curves=curves,
        meanings=MEANINGS,
        show=format_score,
    )
    write_text(path, page)


def _curves(results: list[Result], metric: str) -> dict[str, Line]:
    lines = {r.run.method.name: [(p.images, p.scores[metric]) for p in r.curve if metric in p.scores] for r in results}
    return {name: line for name, line in lines.items() if line}


def _describe(folder: RunFolder, result: Result) -> dict[str, Any]:
    columns = min(12, max(4, SHEET_PIXELS // result.run.dataset.size))
    with np.load(folder.samples_file) as samples, np.load(folder.verdicts_file) as verdicts:
        shown = samples["arr_0"][: columns**2]
        boxed = verdicts["outlier"][: len(shown)] if "outlier" in verdicts else None
    log = folder.log()
    names = [
        name for name in dict.fromkeys(name for row in log for name in row) if name not in ("step", "images", "seconds")
    ]
    losses = {name.removeprefix("loss_"): [(row["images"], row[name]) for row in log if name in row] for name in names}
    training, spec = result.training, result.run
    facts = {
        "Recipe": spec.recipe,
        "Training": f"{training.images:,} images, {training.step:,} steps, {duration(training.seconds)}",
        "Hardware": "; ".join(dict.fromkeys(f"{s.processes} × {s.hardware} ({s.engine})" for s in training.stretches)),
        "Parameters": ", ".join(f"{name} {count:,}" for name, count in spec.parameters.items()),
        "Network calls a sample": spec.network_calls,
        "Protocol": f"version {result.protocol_version}, {result.samples:,} samples",
    }
    return {
        "name": spec.method.name,
        "result": result,
        "sheet": picture_url(contact_sheet(shown, columns, boxed)),
        "shown": len(shown),
        "boxed": None if boxed is None else int(boxed.sum()),
        "losses": chart_url(losses) if losses else None,
        "remarks": remarks(result),
        "facts": facts,
        "settings": flatten(spec.config),
    }
