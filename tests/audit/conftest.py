import numpy as np
import pytest
from PIL import Image
from scoring.stand_in import install_stand_in


@pytest.fixture
def stand_in(robbench_home):
    install_stand_in(robbench_home)


def speckles(count, low, seed):
    coarse = np.random.default_rng(seed).integers(low, low + 100, (count, 4, 4, 3), dtype=np.uint8)
    return coarse.repeat(4, 1).repeat(4, 2)


@pytest.fixture
def photos(tmp_path, stand_in):
    """120 bright images in `good`, and 15 dark ones in `bad`."""
    for folder, images in (("good", speckles(120, 156, 0)), ("bad", speckles(15, 0, 1))):
        (tmp_path / "photos" / folder).mkdir(parents=True)
        for index, image in enumerate(images):
            Image.fromarray(image).save(tmp_path / "photos" / folder / f"{index}.png")
    return tmp_path / "photos"
