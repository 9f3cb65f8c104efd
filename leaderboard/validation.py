"""Checks submission files, each by itself and against the others and the official board."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from robbench.errors import RobbenchError
from robbench.leaderboard.files import (
    OFFICIAL_BOARD,
    MalformedSubmissionError,
    Problem,
    read_submission,
    submission_files,
)
from robbench.leaderboard.rules import admission_problems
from robbench.leaderboard.submission import Submission


@dataclass
class Verdict:
    path: Path
    submission: Submission | None = None  # None if the file is malformed
    problems: list[Problem] = field(default_factory=list)


def validate_submissions(paths: Iterable[Path | str]) -> list[Verdict]:
    """A verdict on each file, and on each JSON file of a folder. One with no problems may join the official board.

    A file with the name of one on the official board stands for that one.
    """
    files = list({path.resolve(): path for path in submission_files(paths)}.values())
    if not files:
        raise RobbenchError("There are no submission files there. Make some with `robbench leaderboard submit`.")
    names = {path.name for path in files}
    board = _Board()
    for path in submission_files([OFFICIAL_BOARD]):
        if path.name not in names:
            board.add(read_submission(path), f"{path.name} on the official board")
    verdicts = []
    for path in files:
        try:
            submission = read_submission(path)
        except MalformedSubmissionError as error:
            verdicts.append(Verdict(path, problems=error.problems))
            continue
        verdicts.append(Verdict(path, submission, admission_problems(submission) + list(board.conflicts(submission))))
        if not verdicts[-1].problems:
            board.add(submission, str(path))
    return verdicts


class _Board:
    """What has been admitted so far."""

    def __init__(self) -> None:
        self.results: dict[object, str] = {}
        self.samples: dict[object, str] = {}
        self.fingerprints: dict[tuple[str, int], tuple[str, str]] = {}

    def add(self, submission: Submission, name: str) -> None:
        self.results[submission.key] = name
        if submission.samples_sha256:
            self.samples[submission.method.name, submission.samples_sha256] = name
        if dataset := submission.dataset:
            self.fingerprints.setdefault((dataset.scenario, dataset.size), (dataset.fingerprint, name))

    def conflicts(self, submission: Submission) -> Iterator[Problem]:
        if other := self.results.get(submission.key):
            yield Problem("seed", f"It is a duplicate of {other}: the same method, settings, data set, tier and seed.")
        elif other := self.samples.get((submission.method.name, submission.samples_sha256)):
            yield Problem("samples_sha256", f"It is a duplicate of {other}: the very same samples.")
        if (dataset := submission.dataset) and (known := self.fingerprints.get((dataset.scenario, dataset.size))):
            fingerprint, other = known
            if fingerprint != dataset.fingerprint:
                yield Problem("dataset.fingerprint", f"It is not the {dataset.scenario} of {other}.")
