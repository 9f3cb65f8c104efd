"""Draws uint8 samples from a method."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robbench.baselines.method import Method
from robbench.baselines.methods.adversarial import Adversarial
from robbench.baselines.methods.tauldr import TauLDR
from robbench.benchmark.training.engine import Engine, derived_seed
from robbench.benchmark.training.feed import to_pixels
from robbench.errors import RobbenchError


def _chunk_size(method: Method, on_gpu: bool, tier: str | None) -> int:
    side = method.side if isinstance(method, TauLDR) else method.size
    if isinstance(method, TauLDR) and not on_gpu:
        # Sized by the values that a step weighs: the published model takes a CPU minutes over each image.
        return max(1, min(256, 10 * 256 * 32**2 // (method.config.process.levels * side**2)))
    pixels = 2**20 if on_gpu else 2**18 if tier == "tiny" else 2**16  # a tiny pass is mostly fixed costs
    return max(1, pixels // side**2)


def _precision(method: Method, engine: Engine, tier: str | None) -> torch.dtype:
    """A CPU's bfloat16 is used only where it was shown to leave the scores as they are. Over many calls it does not."""
    shown = tier == "tiny" and isinstance(method, Adversarial) and method.network_calls <= 2
    return engine.training_dtype if shown and engine.device.type == "cpu" else engine.sampling_dtype


class Sampler:
    """Samples come in chunks with a seed each, so the first n do not depend on the count or the number of processes."""

    def __init__(self, method: Method, engine: Engine, tier: str | None = None) -> None:
        self.method, self.engine, self.dtype = method, engine, _precision(method, engine, tier)
        self.chunk_size = _chunk_size(method, engine.device.type == "cuda", tier)
        self.noise = engine.noise()

    def chunk(self, seed: int, index: int) -> NDArray[np.uint8]:
        return self._finite(derived_seed(seed, "sample", index), self.chunk_size, repeats=1)

    def repeated(self, seed: int, index: int, starts: int, repeats: int) -> NDArray[np.uint8]:
        """[start, repeat, S, S, 3]. The starts are drawn first, so samplers that share a network also share them."""
        images = self._finite(derived_seed(seed, "repeat", index), starts, repeats)
        return images.reshape(starts, repeats, *images.shape[1:])

    def draw(self, count: int, seed: int) -> NDArray[np.uint8]:
        return np.concatenate([self.chunk(seed, index) for index in range(-(-count // self.chunk_size))])[:count]

    def _finite(self, seed: int, starts: int, repeats: int) -> NDArray[np.uint8]:
        for dtype in dict.fromkeys([self.dtype, torch.float32]):  # float16 can overflow
            images = self._draw(seed, starts, repeats, dtype)
            if images.isfinite().all():
                return to_pixels(images).cpu().numpy()
        raise RobbenchError("The model's samples are not finite. Train it again with lower learning rates.")

    def _draw(self, seed: int, starts: int, repeats: int, dtype: torch.dtype) -> Tensor:
        self.noise.generator.manual_seed(seed)
        with torch.no_grad(), self.engine.computing(dtype):
            start = self.method.start(starts, self.noise)
            images = self.method.sample(start.repeat_interleave(repeats, dim=0) if repeats > 1 else start, self.noise)
        expected = (starts * repeats, 3, self.method.size, self.method.size)
        if images.shape != expected:
            raise RobbenchError(f"The method's `sample` gave the shape {tuple(images.shape)}. It must give {expected}.")
        return images
