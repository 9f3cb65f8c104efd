"""Means over seeds."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import stdtrit


@dataclass(frozen=True)
class Mean:
    value: float
    count: int
    low: float | None = None
    high: float | None = None


def mean_with_interval(values: Sequence[float]) -> Mean:
    """Student's 95% interval, which takes at least two values."""
    mean, count = statistics.fmean(values), len(values)
    if count < 2:
        return Mean(mean, count)
    margin = float(stdtrit(count - 1, 0.975)) * statistics.stdev(values) / count**0.5
    return Mean(mean, count, mean - margin, mean + margin)
