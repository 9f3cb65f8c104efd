"""Scores as a table for people."""

from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from robbench.benchmark.scoring.metrics import DISTANCES

if TYPE_CHECKING:
    from robbench.leaderboard.scores import Evaluation, Score

MEANINGS = {
    "outlier_ratio": "samples that are outliers",
    "neither_ratio": "neither inlier nor outlier",
    "thinned_share": "in the thinned class",
    "fid": "distance; lower is better",
    "kid": "distance; lower is better",
    "fid_legacy": "pytorch-fid's protocol",
    "fid_legacy_jpeg": "the same, through JPEG",
    "fd_dinov2": "distance; lower is better",
    "precision": "samples near real images",
    "recall": "real images near samples",
    "tail_coverage": "rarest tenth covered",
    "copy_ratio": "copies of training images",
}


def format_score(metric: str, value: float | None) -> str:
    if value is None:
        return ""
    if metric in DISTANCES:
        return f"{value:.5f}" if metric == "kid" else f"{value:.2f}"
    return f"{value:.1%}"


def print_scores(evaluation: "Evaluation") -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column("Metric", no_wrap=True)
    for heading in ("Value", "95% interval", "Real data"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("Meaning")
    for name, score in evaluation.metrics.items():
        table.add_row(name, *_cells(name, score), MEANINGS.get(name, ""))
        if len(score.parts) > 1:
            for source, part in score.parts.items():
                table.add_row(f"  {source}", *_cells(name, part))
    console.print(f"{evaluation.samples:,} samples, {evaluation.tier} tier")
    console.print(table)
    for line in _remarks(evaluation):
        console.print(line, soft_wrap=True)


def _cells(metric: str, score: "Score") -> tuple[str, str, str]:
    interval = "" if score.low is None else f"{format_score(metric, score.low)} – {format_score(metric, score.high)}"
    return format_score(metric, score.value), interval, format_score(metric, score.floor)


def _remarks(evaluation: "Evaluation") -> list[str]:
    lines = []
    details = evaluation.metrics["outlier_ratio"].details if "outlier_ratio" in evaluation.metrics else {}
    if "leakage" in details:
        lines.append(
            f"Leakage: {details['leakage']:.2f} times the {details['training_ratio']:.1%} in the training data."
        )
    if "uncorrected" in details:
        lines.append(
            f"Judge: counted {details['uncorrected']:.1%}, with {details['false_positive_rate']:.2%} false positives "
            f"and {details['false_negative_rate']:.2%} false negatives."
        )
    for reason in dict.fromkeys(evaluation.missing.values()):
        lines.append(
            f"Missing {', '.join(name for name, why in evaluation.missing.items() if why == reason)}: {reason}"
        )
    lines += [f"Unranked: {reason}" for reason in evaluation.unranked]
    return lines + [f"Note: {note}" for note in evaluation.notes]
