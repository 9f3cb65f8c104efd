"""The settings of the built-in methods at each tier. A method takes the keys that its config has."""

from typing import Any

from robbench.baselines.method import Task
from robbench.baselines.networks.discriminator import DiscriminatorConfig
from robbench.baselines.networks.generator import GeneratorConfig
from robbench.baselines.paper_recipes import paper_recipe

Recipe = dict[str, Any]


def _fold(size: int) -> int:
    """The largest fold that leaves a map of at least 16 pixels which can be halved twice."""
    return max((fold for fold in range(1, size // 16 + 1) if size % (4 * fold) == 0), default=1)


def _tiny(size: int) -> Recipe:
    fold = _fold(size)
    return {
        "generator": GeneratorConfig(
            width=16,
            multipliers=(1, 2, 2),
            blocks=1,
            attention_sides=(),
            middle_attention=False,
            input_pyramid=False,
            resampling="box",
            fold=fold,
            latent=32,
            style_width=64,
            style_layers=1,
        ),
        "discriminator": DiscriminatorConfig(
            width=16, multipliers=(2, 4), full_size_blocks=0, resampling="box", fold=fold, time_width=64
        ),
        "images": 128_000,
        "batch_size": 64,
        "generator_lr": 1e-3,
        "discriminator_lr": 1e-3,
        "final_lr": 5e-5,
        "ema_decay": 0.995,
        "timesteps": 4,
        "r1_gamma": 1.0,
    }


def _small(size: int) -> Recipe:
    return _tiny(size)


_OWN: dict[tuple[str, str], Recipe] = {}


def recipe(method: str, task: Task) -> Recipe:
    if task.tier == "paper":
        return paper_recipe(method, task)
    shared = _tiny(task.size) if task.tier == "tiny" else _small(task.size)
    return shared | _OWN.get((task.tier, method), {})
