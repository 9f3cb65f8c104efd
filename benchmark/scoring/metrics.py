"""The names of the metrics, and what each one needs. This module loads no torch."""

import difflib
from collections.abc import Sequence

from robbench.benchmark.tiers import get_tier
from robbench.errors import RobbenchError

# Each metric reads one view of the samples; a view is computed once, however many metrics read it.
VIEW_OF_METRIC = {
    "outlier_ratio": "judge",
    "neither_ratio": "judge",
    "thinned_share": "judge",
    "fid": "inception",
    "kid": "inception",
    "fid_legacy": "inception_legacy",
    "fid_legacy_jpeg": "inception_legacy_jpeg",
    "fd_dinov2": "dinov2",
    "precision": "dinov2",
    "recall": "dinov2",
    "tail_coverage": "dinov2",
    "copy_ratio": "thumbnails",
}
METRICS = tuple(VIEW_OF_METRIC)
INCEPTION_METRICS = tuple(name for name, view in VIEW_OF_METRIC.items() if view.startswith("inception"))
DISTANCES = (*INCEPTION_METRICS, "fd_dinov2")  # every other metric is a fraction


def default_metrics(tier: str) -> list[str]:
    """Everything but the legacy FIDs, each of which costs another pass through Inception."""
    get_tier(tier)
    return [name for name in METRICS if not name.startswith("fid_legacy")]


def check_metrics(names: Sequence[str]) -> None:
    if isinstance(names, str) or not names:
        raise RobbenchError(f"Give a list of at least one metric, from: {', '.join(METRICS)}.")
    for name in names:
        if name not in METRICS:
            near = difflib.get_close_matches(name.lower(), METRICS, n=1)
            hint = f" Did you mean {near[0]}?" if near else ""
            raise RobbenchError(f"There is no metric {name!r}.{hint} The metrics are: {', '.join(METRICS)}.")
