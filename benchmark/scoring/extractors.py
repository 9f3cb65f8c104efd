"""Turns images into features, on as many processes as there are."""

import pickle
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from safetensors import SafetensorError

from robbench.baselines.ops.onednn import has_avx512
from robbench.benchmark.cluster import local_device, process_count, spread
from robbench.benchmark.scoring.arrays import Features, Images
from robbench.benchmark.scoring.float32 import exact_float32
from robbench.benchmark.scoring.thumbnails import OUTLINE_WIDTH, outlines
from robbench.benchmark.scoring.weights import PUBLICATIONS, Weights
from robbench.benchmark.tiers import PROTOCOL_VERSION
from robbench.benchmark.training.machine import keep_freed_memory
from robbench.errors import RobbenchError

LAYOUT_DEPTHS = (0.25, 0.5, 0.75)  # how far through DINOv2 the judge also looks


@dataclass(frozen=True)
class Extractor:
    """Names a network. It is small and picklable; each process loads the network itself, once."""

    weights: Weights
    pixels: int = 299

    @property
    def key(self) -> str:
        """Everything that decides the features of an image."""
        return f"{self.weights.name}-{self.pixels}-{self.weights.sha256[:16]}-protocol{PROTOCOL_VERSION}"

    @property
    def serves_judge(self) -> bool:
        """Whether the class token is followed by the layout and the outline, which only the judge reads."""
        return self.weights.name == "dinov2_small"

    def __call__(self, images: Images) -> Features:
        shares = np.array_split(images, min(process_count(), len(images)))
        features = np.concatenate(spread(_extract, [(self, share) for share in shares]))
        return np.hstack([features, outlines(images)]) if self.serves_judge else features


def class_token(features: Features) -> Features:
    """The class token's part of the features that serve the judge."""
    return features[:, : (features.shape[1] - OUTLINE_WIDTH) // (1 + 2 * len(LAYOUT_DEPTHS))]


def round_size() -> int:
    """How many images to hand to an extractor at a time."""
    return process_count() * (200 if local_device().type == "cpu" else 500)


def release_networks() -> None:
    _load.cache_clear()


def _extract(job: tuple[Extractor, Images]) -> Features:
    extractor, images = job
    device = local_device()
    keep_freed_memory()
    batch_size = 4 if device.type == "cpu" else 125  # on a CPU, activations that stay in cache beat large products
    if device.type == "cpu" and extractor.pixels <= 112:
        batch_size = 20
    with exact_float32(device):
        network = _load(extractor, device)
        batches = torch.tensor(np.ascontiguousarray(images), device=device).permute(0, 3, 1, 2).split(batch_size)
        return torch.cat([network(batch.contiguous().float()) for batch in batches]).cpu().numpy()


@lru_cache(maxsize=len(PUBLICATIONS))
def _load(extractor: Extractor, device: torch.device) -> torch.nn.Module:
    name, path = extractor.weights.name, extractor.weights.path
    try:
        # Building a network draws initial weights, which must not move the caller's random stream.
        with torch.random.fork_rng(devices=[]):
            if name.startswith("dinov2"):
                from robbench.benchmark.scoring.dinov2 import Dinov2

                network = Dinov2(path, extractor.pixels, LAYOUT_DEPTHS if extractor.serves_judge else ())
                if device.type == "cpu" and has_avx512():
                    network.use_onednn()
                return network.eval().to(device)
            if name == "resnet18":
                from robbench.benchmark.scoring.resnet import ResnetRows

                return ResnetRows(path, extractor.pixels).to(device)
            from robbench.benchmark.scoring.inception import Inception

            return Inception(path, legacy=name == "inception_legacy", device=device)
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, KeyError, AttributeError, EOFError, SafetensorError, pickle.UnpicklingError) as error:
        raise RobbenchError(
            f"{path} does not hold the {name} network, or is cut short. Replace it with {PUBLICATIONS[name].address}."
        ) from error
