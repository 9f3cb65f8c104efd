"""Controls: selections of the training images, made by the benchmark in front of a method."""

from collections.abc import Callable
from dataclasses import dataclass

from robbench.benchmark.scoring.arrays import Mask
from robbench.benchmark.scoring.extractors import release_networks
from robbench.corruptions.dataset import Dataset

DEFAULT_METHOD = "ddgan"


@dataclass(frozen=True)
class Control:
    select: Callable[[Dataset], Mask]
    uses_clean_data: bool = False
    uses_pretrained: bool = False


def _unflagged(dataset: Dataset) -> Mask:
    from robbench.benchmark.audit.sources import dataset_suspects  # scikit-learn is slow to import

    flagged = dataset_suspects(dataset).flagged
    release_networks()
    return ~flagged


CONTROLS = {
    "oracle": Control(lambda dataset: dataset.origins() == 0, uses_clean_data=True),
    "filtered": Control(_unflagged, uses_pretrained=True),
}
