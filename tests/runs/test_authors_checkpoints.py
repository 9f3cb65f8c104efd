import os
import re

import numpy as np
import pytest
import torch
from goldens import GOLDEN, assert_near, golden_arrays, golden_json

import robbench
from robbench import RobbenchError
from robbench.baselines.networks.layers import count_parameters


@pytest.mark.parametrize(("averaged", "key"), [(True, "y_ema"), (False, "y_live")])
def test_content_file(averaged, key):
    golden = golden_arrays("content_io")
    generator = robbench.load_generator(GOLDEN / "content.pth", averaged=averaged)
    assert_near(generator(golden["x"], golden["t"], golden["z"]), golden[key])


@pytest.mark.parametrize(
    "name",
    [
        "generator/cifar10",
        "uotm_generator/cifar10",
        "generator/stl10_64",
        "generator/celebahq_256_ddgan",
        "generator/celeba_64",
    ],
)
def test_architecture_is_read_from_the_shapes(tmp_path, name):
    shapes = dict(golden_json("state_dict_shapes")[name])
    torch.save({f"module.{key}": torch.zeros(()).expand(shape) for key, shape in shapes.items()}, tmp_path / "netG.pth")
    group, case = name.split("/")
    golden = golden_json("parameter_counts")[f"{group}s"][case]
    generator = robbench.load_generator(tmp_path / "netG.pth")
    assert generator.size == golden["config"]["image_size"]
    assert list(generator.config.multipliers) == golden["config"]["ch_mult"]
    assert count_parameters(generator) == golden.get("parameters_in_use", golden["parameters"])


def test_sampling_asks_only_for_what_the_file_lacks():
    assert robbench.sample(GOLDEN / "content.pth", 3).shape == (3, 8, 8, 3)
    assert robbench.sample(GOLDEN / "uotm_generator.pth", 3).shape == (3, 16, 16, 3)
    with pytest.raises(RobbenchError, match="--timesteps"):
        robbench.sample(GOLDEN / "generator.pth", 3)
    two, four = (robbench.sample(GOLDEN / "generator.pth", 3, timesteps=steps) for steps in (2, 4))
    assert two.shape == (3, 32, 32, 3)
    assert not np.array_equal(two, four)


def test_other_files_are_refused_and_never_run(tmp_path):
    class Program:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"args": Program()}, tmp_path / "program.pth")
    torch.save([1, 2], tmp_path / "list.pth")
    (tmp_path / "cut.pth").write_bytes((GOLDEN / "generator.pth").read_bytes()[:5000])
    (tmp_path / "page.pth").write_text("<html>quota exceeded</html>")
    for path in (*tmp_path.glob("*.pth"), GOLDEN / "discriminator_small.pth"):
        with pytest.raises(RobbenchError, match=re.escape(path.name)):
            robbench.load_generator(path)
    assert not (tmp_path / "ran").exists()
