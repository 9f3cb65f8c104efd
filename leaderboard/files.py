"""Finds submission files and reads them, with a message for each field that is wrong."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from robbench.errors import RobbenchError
from robbench.leaderboard.submission import SUBMISSION_FORMAT, Submission

OFFICIAL_BOARD = Path(__file__).with_name("submissions")
MAX_FILE_BYTES = 2**20
MAX_DEPTH = 20


@dataclass(frozen=True)
class Problem:
    field: str  # dotted; empty for the file as a whole
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class MalformedSubmissionError(RobbenchError):
    def __init__(self, path: Path, problems: list[Problem]) -> None:
        super().__init__(f"{path} is not a submission. {problems[0]}")
        self.problems = problems


def submission_files(paths: Iterable[Path | str]) -> list[Path]:
    """The files named, and the JSON files directly in the folders named."""
    files = []
    for path in (Path(path).expanduser() for path in paths):
        if not path.exists():
            raise RobbenchError(f"There is no file or folder {path}.")
        files += sorted(path.glob("[!.]*.[jJ][sS][oO][nN]")) if path.is_dir() else [path]
    return files


def read_submission(path: Path) -> Submission:
    try:
        return Submission.model_validate(_read_object(path))
    except ValidationError as error:
        problems = [Problem(".".join(map(str, part["loc"])), f"{part['msg']}.") for part in error.errors()]
    except json.JSONDecodeError as error:
        problems = [Problem("", f"It is not JSON: {error.msg}, at line {error.lineno}, column {error.colno}.")]
    except UnicodeError:
        problems = [Problem("", "It is not Unicode text. Save it as UTF-8.")]
    except RecursionError:
        problems = [Problem("", f"It is nested more than {MAX_DEPTH} deep.")]
    except ValueError as error:
        problems = [Problem("", str(error))]
    raise MalformedSubmissionError(path, problems)


def official_submissions() -> list[Submission]:
    return [read_submission(path) for path in submission_files([OFFICIAL_BOARD])]


def _read_object(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"It is larger than {MAX_FILE_BYTES // 2**20} MB.")
    stored = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    if not isinstance(stored, dict):
        raise ValueError("It must hold one JSON object.")
    if "metrics" in stored and ("run" in stored or "task" in stored or "dataset_fingerprint" in stored):
        raise ValueError("It is a result. Make a submission of it with `robbench leaderboard submit`.")
    if isinstance(version := stored.get("format_version"), int) and version > SUBMISSION_FORMAT:
        raise ValueError("It was written by a newer robbench. Upgrade to open it.")
    _check_depth(stored, MAX_DEPTH)
    return stored


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        name, _ = Counter(name for name, _ in pairs).most_common(1)[0]
        raise ValueError(f"It gives {name!r} twice in one object. Keep one.")
    return members


def _check_depth(container: dict[str, Any] | list[Any], allowed: int) -> None:
    if not allowed:
        raise RecursionError
    for value in container.values() if isinstance(container, dict) else container:
        if isinstance(value, dict | list):
            _check_depth(value, allowed - 1)
