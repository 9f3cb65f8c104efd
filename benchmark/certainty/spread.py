"""The track's metrics. Samples are indexed [start, repeat, ...], and every deviation divides by the repeats."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robbench.errors import RobbenchError
from robbench.leaderboard.scores import Score
from robbench.leaderboard.summary import mean_with_interval

KERNEL_RATE = 0.1
LARGEST_DIGIT = 255
VALUES_AT_ONCE = 2**22
PAIR_BLOCK = 256  # the distances between two blocks stay in cache

MeanKernel = Callable[[NDArray[np.float32], NDArray[np.float32] | None], float]
"""What `_mean_kernel` does, for a caller that has a GPU to do it on."""


def mean_score(per_start_values: ArrayLike) -> Score:
    """The mean of independent values, with Student's 95% interval if there are two or more."""
    mean = mean_with_interval(np.asarray(per_start_values, dtype=np.float64).tolist())
    return Score(value=mean.value, low=mean.low, high=mean.high)


def toy_csd(samples: NDArray[Any]) -> Score:
    """The deviation of each digit, summed over the digits."""
    return mean_score(_summed_deviations(samples))


def image_csd(samples: NDArray[np.uint8]) -> Score:
    """The deviation of each channel value on the scale of 0 to 255, averaged over the image."""
    return mean_score(_summed_deviations(samples) / samples[0, 0].size)


def class_std(classes: NDArray[Any]) -> Score:
    """The deviation of the class index, which depends on how the classes are numbered."""
    return mean_score(_summed_deviations(classes))


def class_entropy(classes: NDArray[Any]) -> Score:
    """The entropy, in nats, of the classes that each start's samples fall in."""
    counts = (np.unique(row, return_counts=True)[1] for row in classes)
    return mean_score([np.log(n.sum() / n) @ n / n.sum() for n in counts])


def transport(starts: NDArray[Any], samples: NDArray[Any]) -> Score:
    """The L1 distance in digits from each of `starts` [start, digit] to its samples."""
    return mean_score(np.abs(samples.astype(np.int64) - starts[:, None].astype(np.int64)).sum(axis=2).mean(axis=1))


def mmd(generated_digits: NDArray[Any], reference_digits: NDArray[Any], mean_kernel: MeanKernel | None = None) -> float:
    """The unbiased estimate of the squared MMD under exp(−0.1·L1), between two arrays [sample, digit].

    It can be negative. The rows of each array must be independent, so give one sample from each start.
    """
    for digits in (generated_digits, reference_digits):
        if digits.ndim != 2 or len(digits) < 2 or digits.shape[1] != reference_digits.shape[1]:
            shapes = f"{generated_digits.shape} and {reference_digits.shape}"
            raise RobbenchError(f"MMD needs two or more samples a side, of equal length. The shapes are {shapes}.")
        if digits.min() < 0 or digits.max() > LARGEST_DIGIT or (digits != digits.round()).any():
            raise RobbenchError(f"MMD needs digits that are whole numbers from 0 to {LARGEST_DIGIT}.")
    top = max(int(generated_digits.max()), int(reference_digits.max()), 1)
    x, y = _unary(generated_digits, top), _unary(reference_digits, top)
    mean_kernel = mean_kernel or _mean_kernel
    return mean_kernel(x, None) + mean_kernel(y, None) - 2 * mean_kernel(x, y)


def _summed_deviations(samples: NDArray[Any]) -> NDArray[np.float64]:
    starts = max(1, VALUES_AT_ONCE // samples[0].size)
    blocks = (samples[first : first + starts] for first in range(0, len(samples), starts))
    return np.concatenate([block.std(axis=1, dtype=np.float64).reshape(len(block), -1).sum(axis=1) for block in blocks])


def _unary(digits: NDArray[Any], top: int) -> NDArray[np.float32]:
    """Codes of ±1 whose product is their width less twice the L1 distance. It is whole, so float32 is exact."""
    return np.where(digits[:, :, None] > np.arange(top), np.float32(1), np.float32(-1)).reshape(len(digits), -1)


def _mean_kernel(x: NDArray[np.float32], y: NDArray[np.float32] | None) -> float:
    """Over all cross pairs or, with no `y`, the distinct pairs of `x`. Counting distances leaves no rounding error."""
    width, other = x.shape[1], x if y is None else y
    left = np.column_stack([-x / 2, np.full(len(x), width / 2, np.float32)])
    right = np.column_stack([other, np.ones(len(other), np.float32)])
    counts = np.zeros(width + 1, np.int64)
    for row in range(0, len(left), PAIR_BLOCK):
        for column in range(row if y is None else 0, len(right), PAIR_BLOCK):
            distances = left[row : row + PAIR_BLOCK] @ right[column : column + PAIR_BLOCK].T
            found = np.bincount(distances.astype(np.intp).ravel(), minlength=width + 1)
            counts += 2 * found if y is None and column > row else found
    if y is None:
        counts[0] -= len(x)
    return float(counts @ np.exp(-KERNEL_RATE * np.arange(width + 1)) / counts.sum())
