"""Draws uint8 samples from a method."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robbench.baselines.method import Method, Noise
from robbench.benchmark.training.engine import Engine, derived_seed
from robbench.benchmark.training.feed import to_pixels
from robbench.errors import RobbenchError


class Sampler:
    """Samples come in chunks with a seed each, so the first n do not depend on the count or the number of processes."""

    def __init__(self, method: Method, engine: Engine) -> None:
        self.method, self.engine = method, engine
        self.chunk_size = max(1, (2**20 if engine.device.type == "cuda" else 2**16) // method.size**2)
        self.noise = Noise(torch.Generator(engine.device))

    def chunk(self, seed: int, index: int) -> NDArray[np.uint8]:
        for dtype in dict.fromkeys([self.engine.sampling_dtype, torch.float32]):  # float16 can overflow
            images = self._draw(derived_seed(seed, "sample", index), dtype)
            if images.isfinite().all():
                return to_pixels(images).cpu().numpy()
        raise RobbenchError("The model's samples are not finite. Train it again with lower learning rates.")

    def draw(self, count: int, seed: int) -> NDArray[np.uint8]:
        return np.concatenate([self.chunk(seed, index) for index in range(-(-count // self.chunk_size))])[:count]

    def _draw(self, seed: int, dtype: torch.dtype) -> Tensor:
        self.noise.generator.manual_seed(seed)
        with torch.no_grad(), self.engine.computing(dtype):
            images = self.method.sample(self.method.start(self.chunk_size, self.noise), self.noise)
        expected = (self.chunk_size, 3, self.method.size, self.method.size)
        if images.shape != expected:
            raise RobbenchError(f"The method's `sample` gave the shape {tuple(images.shape)}. It must give {expected}.")
        return images
