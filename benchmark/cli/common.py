"""Options and output that several commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from robbench.errors import RobbenchError

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
SeedOption = Annotated[int, typer.Option(min=0, help="The random seed.")]
SizeOption = Annotated[int | None, typer.Option(help="The side of the images in pixels. The inliers set the default.")]
SourceOption = Annotated[
    list[str] | None,
    typer.Option("--source", metavar="NAME=PATH", help="Point a source at local files, or add one. It is remembered."),
]


def parse_pairs(pairs: list[str] | None, option: str, form: str) -> dict[str, str]:
    parsed = {}
    for pair in pairs or []:
        name, equals, value = pair.partition("=")
        if not (name and equals and value):
            raise RobbenchError(f"{option} takes {form}, not {pair!r}.")
        parsed[name.strip()] = value
    return parsed


def parse_sources(pairs: list[str] | None) -> dict[str, Path]:
    return {name: Path(path).expanduser() for name, path in parse_pairs(pairs, "--source", "NAME=PATH").items()}


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, allow_nan=False))
