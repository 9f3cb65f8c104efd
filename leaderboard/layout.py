"""The columns and wording of the board, the same in every form that it is shown in."""

from collections import Counter
from dataclasses import dataclass, field

from robbench.leaderboard.protocol import PROTOCOL_VERSION
from robbench.leaderboard.ranking import Row, Table, grouped
from robbench.leaderboard.rules import FRACTIONS
from robbench.leaderboard.summary import Mean

COLUMNS = {
    "robustness": ("fid", "fd_dinov2", "outlier_ratio", "neither_ratio", "precision", "recall", "tail_coverage"),
    "certainty": ("csd", "mmd", "fd_dinov2", "class_std", "class_entropy", "outlier_ratio", "outlier_repeat"),
}
PERCENTAGES = FRACTIONS | {"outlier_repeat"}
LEGEND = "± is the 95% interval of the mean over seeds, and = a tie within the spread between seeds."


@dataclass(frozen=True)
class Sheet:
    """A table as text."""

    title: str
    headings: list[str]
    rows: list[list[str]]
    text_columns: int  # the first ones; the rest hold numbers
    notes: list[str] = field(default_factory=list)


def metric_columns(tables: list[Table]) -> list[str]:
    present = {name for table in tables for row in table.rows for name in row.metrics}
    return [name for name in COLUMNS[tables[0].first.track] if name in present]


def format_mean(metric: str, mean: Mean | None) -> str:
    if mean is None:
        return ""
    scale, unit = (100, "%") if metric in PERCENTAGES else (1, "")
    style = ".1f" if unit else ".1e" if metric == "mmd" else ",.0f" if mean.value >= 100 else ".2f"
    margin = "" if mean.high is None else f" ± {scale * (mean.high - mean.value):{style}}"
    return f"{scale * mean.value:{style}}{unit}{margin}"


def format_rank(row: Row) -> str:
    return "–" if row.rank is None else f"{'=' * row.tied}{row.rank}"


def marks(row: Row) -> list[str]:
    method = row.first.method
    present = {
        "yours": row.own,
        "front": row.on_front,
        "pretrained": method.uses_pretrained,
        "clean data": method.uses_clean_data,
    }
    return [mark for mark, holds in present.items() if holds]


def scenario_names(tables: list[Table]) -> list[str]:
    """For each table its scenario, with whatever more it takes to tell two data sets of one name apart."""
    names = []
    for table in tables:
        name, dataset = table.first.scenario, table.first.dataset
        name += f", {dataset.size} px" if dataset and dataset.size not in (32, 64) else ""
        names.append(name + (", unofficial" if dataset and not dataset.official else ""))
    datasets = {(name, table.first.table_key[-1]) for name, table in zip(names, tables, strict=True)}
    counts = Counter(name for name, _ in datasets)
    return [
        f"{name}, {table.first.table_key[-1][:8]}" if counts[name] > 1 else name
        for name, table in zip(names, tables, strict=True)
    ]


def heading(table: Table) -> str:
    first = table.first
    task = {"toy": " on toy sets", "image": " on images"}[first.spread.task] if first.spread else ""
    protocol = "" if first.protocol_version == PROTOCOL_VERSION else f", protocol {first.protocol_version}"
    return f"{first.track.capitalize()}{task}, {first.tier} tier{protocol}"


def sheets(tables: list[Table]) -> list[Sheet]:
    """One sheet for each track and tier. Ranks start again with each scenario."""
    result = []
    for group in grouped(tables, heading):
        metrics = metric_columns(group)
        rows, notes = [], [f"Ranked by {group[0].ranked_by} within each scenario; lower is better. {LEGEND}"]
        for scenario, table in zip(scenario_names(group), group, strict=True):
            for row in table.rows:
                scores = [format_mean(name, row.metrics.get(name)) for name in metrics]
                rows.append(
                    [scenario, format_rank(row), row.label, ", ".join(marks(row)), str(len(row.submissions)), *scores]
                )
                notes += [f"{row.label} has no rank: {row.unranked}"] if row.unranked else []
        if any(row.on_front for table in group for row in table.rows):
            notes.insert(1, "front: no ranked method has both better quality and less leakage.")
        headings = ["Scenario", "Rank", "Method", "Marks", "Seeds", *metrics]
        if not any(row[3] for row in rows):
            for cells in (headings, *rows):
                del cells[3]
        result.append(Sheet(heading(group[0]), headings, rows, headings.index("Seeds"), list(dict.fromkeys(notes))))
    return result
