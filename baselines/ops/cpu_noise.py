"""Normal numbers for a CPU. PyTorch draws its own one after another, which would take a tenth of a `tiny` step."""

import math

import numpy as np
import torch
from torch import Tensor

from robbench.baselines.method import Noise
from robbench.baselines.ops.cpu_numbers import ONE, Array, kernel, log, polynomial

FEWEST = 4096  # below this PyTorch's is as fast
GOLDEN_STEP, FIRST_MIX, SECOND_MIX = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))
COSINE_SERIES, SINE_SERIES = (
    tuple(np.float32((-1) ** k / math.factorial(2 * k + odd)) for k in range(6, -1, -1)) for odd in (0, 1)
)


class CpuNoise(Noise):
    def normal(self, *shape: int) -> Tensor:
        count = math.prod(shape)
        if count < FEWEST:
            return super().normal(*shape)
        pairs = torch.empty(2, -(-count // 2))
        _fill_normal(int(self.integers(2**63 - 1)), pairs.numpy())
        return pairs.view(-1)[:count].view(shape)


@kernel
def _fill_normal(seed: int, pairs: Array) -> None:
    """Box and Muller's transform of SplitMix64 (Steele, Lea and Flood, 2014), whose n-th number needs no other."""
    first, second = pairs[0], pairs[1]
    for n in range(len(first)):
        bits = np.uint64(seed) + np.uint64(n + 1) * GOLDEN_STEP
        bits = (bits ^ (bits >> np.uint64(30))) * FIRST_MIX
        bits = (bits ^ (bits >> np.uint64(27))) * SECOND_MIX
        bits ^= bits >> np.uint64(31)
        uniform = (np.float32(np.int32(bits >> np.uint64(33))) + np.float32(0.5)) * np.float32(2**-31)
        radius = np.sqrt(np.float32(-2) * log(uniform))
        # The series hold on half of the circle, and a sign gives the other half.
        radius *= ONE if bits & np.uint64(2**32) else -ONE
        angle = np.float32(np.int32(bits)) * np.float32(math.pi / 2**32)
        first[n] = radius * polynomial(COSINE_SERIES, angle * angle)
        second[n] = radius * angle * polynomial(SINE_SERIES, angle * angle)
