"""τLDR's settings at each tier. The paper tier at 32 pixels is the published CIFAR-10 recipe."""

from typing import Any

from robbench.baselines.method import Task
from robbench.baselines.tauldr.process import ProcessConfig
from robbench.baselines.tauldr.unet import UNetConfig

PUBLISHED_SIDE, PUBLISHED_BATCH, PUBLISHED_ATTENTION_SIDE = 32, 128, 16


def _few_levels(levels: int) -> ProcessConfig:
    """Jumps of one level, and time enough for the slowest mode to fall to e^−3.7 whatever the number of levels."""
    return ProcessConfig(
        levels=levels, rate_sigma=0.1, q_sigma=2 * levels, time_scale=5 * (levels / 16) ** 2, time_base=20
    )


def _tiny(size: int) -> dict[str, Any]:
    """A sample takes 100 passes, so the state is at most 16 pixels a side, and the network one block a level."""
    side = min(16, size // 4 * 4)
    return {
        "side": side,
        "process": _few_levels(16),
        "generator": UNetConfig(
            width=40, multipliers=(1, 1), blocks=0, attention_levels=(), time_width=40, dropout=0, fold=2,
            output="categorical",
        ),
        "batch_size": 32,
        "generator_lr": 6e-3,
        "final_lr": 5e-5,
        "warmup_images": 3_200,
        "beta2": 0.99,
        "ema_decay": 0.99,
        "nll_weight": 3 * 3 * side**2,
        "sampling_steps": 100,
    }  # fmt: skip


def _small(size: int) -> dict[str, Any]:
    side = min(32, max(4, size // 8 * 8))
    return {
        "side": side,
        "process": _few_levels(32),
        "generator": UNetConfig(
            width=64, multipliers=(1, 2, 2)[: 2 + (side > 4)], blocks=1, attention_levels=(), time_width=128, dropout=0,
            fold=2, output="categorical",
        ),
        "generator_lr": 1e-3,
        "final_lr": 1e-5,
        "warmup_images": 64_000,
        "beta2": 0.99,
        "ema_decay": 0.999,
        "nll_weight": 3 * 3 * side**2,
        "sampling_steps": 250,
    }  # fmt: skip


def _paper(size: int) -> dict[str, Any]:
    depth = max(depth for depth in range(4) if size % 2**depth == 0)
    attention = tuple(level for level in range(depth + 1) if size >> level == PUBLISHED_ATTENTION_SIDE)
    # The loss holds 256 numbers for each channel value, so larger images go through a few at a time.
    doublings = (max(size, PUBLISHED_SIDE) // PUBLISHED_SIDE).bit_length() - 1
    return {
        "generator": UNetConfig(multipliers=(1, 2, 2, 2)[: depth + 1], attention_levels=attention),
        "images": 2_000_000 * PUBLISHED_BATCH,
        "micro_batch": max(1, PUBLISHED_BATCH >> 2 * doublings) if doublings else None,
    }


def recipe(task: Task) -> dict[str, Any]:
    return {"tiny": _tiny, "small": _small, "paper": _paper}[task.tier](task.size)
