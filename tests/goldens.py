"""Opens the golden files."""

import json
from pathlib import Path

import numpy as np
import torch

from robbench.baselines.networks.discriminator import LARGE, Discriminator, DiscriminatorConfig

GOLDEN = Path(__file__).parent / "golden" / "baselines"


def golden_json(name):
    return json.loads((GOLDEN / f"{name}.json").read_text())


def golden_arrays(name):
    with np.load(GOLDEN / f"{name}.npz") as file:
        arrays = {key: torch.from_numpy(array) for key, array in file.items()}
    return {key.removesuffix("_q"): x / 32 if key.endswith("_q") else x for key, x in arrays.items()}


def discriminator_config(variant, width=4, time_width=12):
    base = LARGE if variant.endswith("large") else DiscriminatorConfig()
    return base.model_copy(update={"width": width, "time_width": time_width})


def golden_discriminator(variant):
    stored = torch.load(GOLDEN / f"discriminator_{variant}.pth", weights_only=True)
    theirs = {name.removeprefix("module."): tensor for name, tensor in stored.items()}
    network = Discriminator(discriminator_config(variant), 64, conditioned="uotm" not in variant)
    blocks = [f"conv{index + 1}" for index in range(len(network.blocks))]
    ours = {"shifts.bias": torch.cat([theirs[f"{block}.conv1.0.bias"] for block in blocks])}
    renamed = {"head": "final_conv", "score": "end_linear", "stem": "start_conv"}
    for index, block in enumerate(blocks):
        renamed[f"blocks.{index}.second"] = f"{block}.conv2.0"
        ours[f"blocks.{index}.first.weight"] = theirs[f"{block}.conv1.0.weight"]
        ours[f"blocks.{index}.skip"] = theirs[f"{block}.skip.0.weight"].flatten(1)
    if network.time:
        renamed |= {"time.1": "t_embed.main.0", "time.3": "t_embed.main.2"}
    for kind in ("weight", "bias"):
        ours |= {f"{new}.{kind}": theirs[f"{old}.{kind}"] for new, old in renamed.items()}
        if network.time:
            ours[f"shifts.from_time.{kind}"] = torch.cat([theirs[f"{block}.dense_t1.{kind}"] for block in blocks])
    network.load_state_dict(ours | {"stem.weight": ours["stem.weight"].flatten(1)})
    return network


class ScriptedNoise:
    """Hands out prepared draws in order."""

    generator = torch.Generator()

    def __init__(self, draws):
        self.draws = iter(draws)

    def normal(self, *shape):
        draw = next(self.draws)
        assert draw.shape == shape
        return draw

    uniform = normal

    def integers(self, below, *shape):
        return self.normal(*shape)


def assert_near(actual, expected, tolerance=1e-4):
    expected = torch.as_tensor(expected, dtype=actual.dtype)
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)
