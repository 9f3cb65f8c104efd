"""Features of a data set's own images, cached by content."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

import numpy as np

from robbench.benchmark.scoring.arrays import Features, Images
from robbench.benchmark.scoring.cache import Arrays, cached
from robbench.benchmark.scoring.extractors import Extractor, round_size
from robbench.corruptions.console import note, progress_bar
from robbench.corruptions.dataset import Dataset

PART = 2000  # cached apart, so that tiers share their common prefix and an interrupted extraction resumes


def extract(extractor: Extractor, images: Images, description: str) -> Features:
    step, parts = round_size(), []
    with progress_bar() as bar:
        task = bar.add_task(description, total=len(images))
        for start in range(0, len(images), step):
            parts.append(extractor(images[start : start + step]))
            bar.advance(task, len(parts[-1]))
    return np.concatenate(parts)


def cached_features(
    extractor: Extractor, identity: Sequence[object], images: Callable[[], Images], description: str
) -> Features:
    """`identity` names the images, which are only made if their features are not in the cache."""

    def compute() -> Arrays:
        note(f"Extracting {extractor.weights.name} features of {description}, once.")
        return {"features": extract(extractor, images(), description)}

    return cached("features", [extractor.key, *identity], compute)["features"]


def reference_count(dataset: Dataset, limit: int | None) -> int:
    return min(limit or dataset.reference_count, dataset.reference_count)


def reference_parts(extractor: Extractor, dataset: Dataset, limit: int | None) -> Iterator[Features]:
    """Features of the first `limit` clean inliers, a part at a time."""
    count = reference_count(dataset, limit)
    images = cache(lambda: dataset.reference(count))
    for start in range(0, count, PART):
        stop = min(start + PART, count)
        yield cached_features(
            extractor,
            [dataset.reference_fingerprint, start, stop],
            partial(lambda rows: images()[rows], slice(start, stop)),
            f"reference images {start + 1:,} to {stop:,} of {count:,}",
        )
