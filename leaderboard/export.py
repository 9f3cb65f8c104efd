"""The board as Markdown, LaTeX, CSV and plain data. Whatever a submitter wrote stays text in each."""

import csv
import io
import re
from dataclasses import asdict
from typing import Any

from robbench.leaderboard.layout import Sheet
from robbench.leaderboard.ranking import Table

_LATEX = str.maketrans(
    {special: f"\\{special}" for special in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", "\r": " "}
    | {"±": r"$\pm$", "–": "--", "…": r"\dots{}", "τ": r"$\tau$", "χ": r"$\chi$", "×": r"$\times$"}
)


def as_markdown(sheets: list[Sheet]) -> str:
    def text(cell: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(cell.split()))

    blocks = []
    for sheet in sheets:
        rule = ["---"] * sheet.text_columns + ["--:"] * (len(sheet.headings) - sheet.text_columns)
        lines = [[*map(text, sheet.headings)], rule, *([*map(text, row)] for row in sheet.rows)]
        blocks += [f"**{text(sheet.title)}**", "\n".join(f"| {' | '.join(cells)} |" for cells in lines)]
        blocks += ["\n".join(f"- {text(note)}" for note in sheet.notes)] if sheet.notes else []
    return "\n\n".join(blocks) + "\n"


def as_latex(sheets: list[Sheet]) -> str:
    """Tables for the booktabs package."""

    def line(cells: list[str]) -> str:
        return " & ".join(cell.translate(_LATEX) for cell in cells) + r" \\"

    lines = []
    for sheet in sheets:
        alignment = "l" * sheet.text_columns + "r" * (len(sheet.headings) - sheet.text_columns)
        caption = " ".join([f"{sheet.title}.", *sheet.notes]).translate(_LATEX)
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{alignment}}}"]
        lines += [r"\toprule", line(sheet.headings), r"\midrule", *map(line, sheet.rows), r"\bottomrule"]
        lines += [r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)


def as_data(tables: list[Table]) -> list[dict[str, Any]]:
    return [
        {
            **dict(zip(("track", "protocol_version", "tier", "scenario", "fingerprint"), key, strict=True)),
            "official": table.first.dataset.official if table.first.dataset else True,
            "ranked_by": table.ranked_by,
            "rows": [
                {
                    "rank": row.rank,
                    "tied": row.tied,
                    "method": row.label,
                    "seeds": [submission.seed for submission in row.submissions],
                    "front": row.on_front,
                    "uses_clean_data": row.first.method.uses_clean_data,
                    "uses_pretrained": row.first.method.uses_pretrained,
                    "unranked": row.unranked,
                    "metrics": {name: asdict(mean) for name, mean in row.metrics.items()},
                }
                for row in table.rows
            ],
        }
        for table, key in ((table, table.first.table_key) for table in tables)
    ]


def as_csv(tables: list[Table]) -> str:
    """One line for each row of every table, with unrounded numbers; ratios are fractions."""
    records = []
    for table in as_data(tables):
        for row in table.pop("rows"):
            record = table | row | {"seeds": len(row["seeds"])}
            for name, mean in sorted(record.pop("metrics").items()):
                record |= {name: mean["value"], f"{name}_low": mean["low"], f"{name}_high": mean["high"]}
            records.append(record)
    columns = list(dict.fromkeys(name for record in records for name in record))
    return csv_text([columns, *([record.get(name) for name in columns] for record in records)])


def csv_text(rows: list[list[Any]]) -> str:
    """A spreadsheet would run text that starts like a formula, so that gets an apostrophe first."""
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) else cell for cell in row]
        for row in rows
    )
    return file.getvalue()
