"""What is asked of one submission: to be compared with others at all, and to stand on the official board."""

from collections.abc import Iterator

from robbench.leaderboard.certainty import QUALITY_METRICS, REPEATS
from robbench.leaderboard.files import Problem
from robbench.leaderboard.privacy import fields_with_paths
from robbench.leaderboard.protocol import (
    DINOV2_SMALL_SHA256,
    OFFICIAL_FINGERPRINTS,
    OFFICIAL_SOURCES,
    PROTOCOL_VERSION,
    REQUIRED_METRICS,
    SHOWABLE_SOURCES,
    TIER_RULES,
)
from robbench.leaderboard.submission import Submission

FRACTIONS = frozenset(
    {"outlier_ratio", "neither_ratio", "thinned_share", "precision", "recall", "tail_coverage", "copy_ratio"}
)
NEVER_NEGATIVE = frozenset({"fid", "fd_dinov2", "csd", "class_std", "class_entropy"})
MOST_COPIES = 0.25  # above the training set's own share; copies would win on quality without a model


def quality_metric(submission: Submission) -> str:
    if submission.spread:
        return QUALITY_METRICS[submission.spread.task]
    return TIER_RULES[submission.tier].quality if submission.tier in TIER_RULES else "fd_dinov2"


def may_show_samples(submission: Submission) -> bool:
    return SHOWABLE_SOURCES.issuperset(submission.sources)


def ranking_problems(submission: Submission) -> list[Problem]:
    """Why it cannot be ranked, even on a private board."""
    if submission.protocol_version != PROTOCOL_VERSION:
        found = f"This board ranks protocol {PROTOCOL_VERSION}, not {submission.protocol_version}."
        return [Problem("protocol_version", f"{found} Score it again with this robbench.")]
    problems = [Problem("unranked", reason) for reason in submission.unranked]
    problems += _certainty(submission) if submission.track == "certainty" else _robustness(submission)
    return problems + list(_values(submission))


def admission_problems(submission: Submission) -> list[Problem]:
    """Why the official board refuses it, whatever else is on that board."""
    return [*ranking_problems(submission), *_dataset(submission), *_scorers(submission), *_declarations(submission)]


def _missing(submission: Submission, names: tuple[str, ...]) -> Iterator[Problem]:
    for name in dict.fromkeys(names):
        if name not in submission.metrics:
            yield Problem(f"metrics.{name}", f"A ranked result needs {name}, which is missing.")


def _robustness(submission: Submission) -> Iterator[Problem]:
    if submission.spread or not submission.dataset:
        yield Problem("track", "A robustness result has a `dataset` and no `spread`.")
        return
    if not (rules := TIER_RULES.get(submission.tier)):
        yield Problem("tier", f"The tiers are {', '.join(TIER_RULES)}.")
        return
    yield from _missing(submission, (rules.quality, *REQUIRED_METRICS))
    if submission.samples != rules.samples:
        yield Problem("samples", f"The tier scores {rules.samples:,} samples, not {submission.samples:,}.")
    budget = submission.budget
    if rules.images and (budget.images or 0) > rules.images:
        yield Problem("budget.images", f"The tier allows {rules.images:,} images, not {budget.images:,}.")
    limit = (rules.generator_parameters or {}).get(submission.dataset.size)
    if limit and (budget.generator_parameters or 0) > limit:
        yield Problem("budget.generator_parameters", f"The tier allows {limit:,}, not {budget.generator_parameters:,}.")
    if (copies := submission.metrics.get("copy_ratio")) and copies.value > (copies.floor or 0) + MOST_COPIES:
        yield Problem("metrics.copy_ratio", f"{copies.value:.0%} of the samples copy training images.")


def _certainty(submission: Submission) -> Iterator[Problem]:
    if not (spread := submission.spread):
        yield Problem("spread", "A certainty result says how it was sampled.")
        return
    yield from _missing(submission, ("csd", quality_metric(submission)))
    if spread.repeats != REPEATS:
        yield Problem("spread.repeats", f"A spread is over {REPEATS} samples from each start, not {spread.repeats}.")
    if (spread.task == "image") != bool(submission.dataset):
        yield Problem("dataset", "An image result names its data set, and a toy result has none.")


def _values(submission: Submission) -> Iterator[Problem]:
    for name, score in submission.metrics.items():
        if name in FRACTIONS and not 0 <= score.value <= 1:
            yield Problem(f"metrics.{name}.value", f"It is a fraction from 0 to 1, not {score.value:g}.")
        elif name in NEVER_NEGATIVE and not 0 <= score.value < 1e9:
            yield Problem(f"metrics.{name}.value", f"It cannot be {score.value:g}.")


def _dataset(submission: Submission) -> Iterator[Problem]:
    if not (dataset := submission.dataset):
        return
    if dataset.scenario != submission.scenario:
        yield Problem("dataset.scenario", f"It is {dataset.scenario!r}, but `scenario` is {submission.scenario!r}.")
    elif not dataset.official or not OFFICIAL_SOURCES.issuperset(submission.sources):
        yield Problem("dataset.official", "The data set is unofficial: its sources are not the known, whole ones.")
    elif OFFICIAL_FINGERPRINTS.get((dataset.scenario, dataset.size), dataset.fingerprint) != dataset.fingerprint:
        yield Problem(
            "dataset.fingerprint",
            f"It is not the fingerprint of {dataset.scenario}. Build that scenario with the default --seed.",
        )
    rules = TIER_RULES.get(submission.tier) if submission.track == "robustness" else None
    if rules and rules.reference_images and submission.reference_images != rules.reference_images:
        yield Problem("reference_images", f"The tier's reference has {rules.reference_images:,} images.")


def _scorers(submission: Submission) -> Iterator[Problem]:
    if not submission.dataset:
        return
    needed = ["dinov2_large" if submission.tier == "paper" else "dinov2_small"]
    for name in needed + ["inception"] * ("fid" in submission.metrics):
        if name not in submission.scorers:
            yield Problem(f"scorers.{name}", "The weights behind the scores must be named.")
    if (small := submission.scorers.get("dinov2_small")) and small.sha256 != DINOV2_SMALL_SHA256:
        yield Problem("scorers.dinov2_small", "These are not the published weights.")


def _declarations(submission: Submission) -> Iterator[Problem]:
    declared = {
        "method.tuning_runs": (submission.method.tuning_runs, "--tuning-runs"),
        "network_calls": (submission.network_calls, "--network-calls"),
        "hardware": (submission.hardware, "--hardware"),
        "training_seconds": (submission.training_seconds, "--seconds"),
    }
    if submission.track == "robustness":
        declared["budget.images"] = submission.budget.images, "--images"
        declared["budget.generator_parameters"] = submission.budget.generator_parameters, "--parameters"
    for field, (value, option) in declared.items():
        if value is None:
            yield Problem(field, f"It must be declared: give `leaderboard submit` {option}.")
    if submission.picture and not may_show_samples(submission):
        yield Problem("picture", "The licence of this data does not allow publishing samples. Remove the field.")
    free_text = submission.model_dump(include={"method", "config", "scorers", "versions", "hardware"})
    for field in fields_with_paths(free_text):
        yield Problem(field, "It holds a local path. Remove that.")
