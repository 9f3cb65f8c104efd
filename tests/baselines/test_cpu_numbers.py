"""The arithmetic inside the CPU's kernels, against NumPy, PyTorch and SciPy."""

import numba
import numpy as np
import pytest
import torch
from scipy import special, stats

from robbench.baselines.ops.cpu_noise import CpuNoise
from robbench.baselines.ops.cpu_numbers import array, exp, load, log, sigmoid, store


@pytest.mark.parametrize(
    ("ours", "exact", "values"),
    [
        (exp, np.exp, np.linspace(-20, 20, 4001)),
        (sigmoid, special.expit, np.linspace(-20, 20, 4001)),
        (log, np.log, np.geomspace(2**-32, 1, 4001)),
    ],
)
def test_elementary_functions(ours, exact, values):
    values = values.astype(np.float32)
    np.testing.assert_allclose([ours(value) for value in values], exact(values.astype(np.float64)), rtol=2e-6)


def test_the_sigmoid_saturates():
    assert [sigmoid(np.float32(x)) for x in (-np.inf, -1e30, 1e30, np.inf)] == pytest.approx([0, 0, 1, 1], abs=1e-17)


def test_bfloat16_is_rounded_as_pytorch_rounds_it():
    @numba.njit
    def round_trip(values, like):
        return [load(np.uint16(store(value, like.dtype))) for value in values]

    ties = 1 + torch.arange(8) / 256
    special_values = torch.tensor([0, torch.inf, -torch.inf, torch.nan, 3.4e38])
    values = torch.cat([torch.randn(1000, generator=torch.Generator().manual_seed(0)), ties, special_values])
    np.testing.assert_array_equal(round_trip(values.numpy(), array(values.bfloat16())), values.bfloat16().float())


def noise(seed):
    return CpuNoise(torch.Generator().manual_seed(seed))


def test_noise_is_normal_into_its_tails():
    values = noise(0).normal(4_000_001).double().numpy()
    assert stats.kstest(values, "norm").pvalue > 0.01
    for limit in (3, 4):
        for beyond in (values > limit, values < -limit):
            assert stats.binomtest(int(beyond.sum()), len(values), stats.norm.sf(limit)).pvalue > 0.001


def test_noise_is_independent_within_a_pair_between_neighbours_and_between_draws():
    source = noise(0)
    first, second = source.normal(2, 500_000)
    series = torch.stack([first, second, first.roll(1), source.normal(500_000), noise(1).normal(500_000)])
    correlations = torch.cat([series, series.square()]).corrcoef() - torch.eye(10)
    assert correlations.abs().max() < 0.008


def test_noise_follows_its_seed():
    assert torch.equal(noise(3).normal(64, 3, 32, 32), noise(3).normal(64, 3, 32, 32))
