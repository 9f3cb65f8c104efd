import shutil

import numpy as np
import pytest

from robbench.corruptions.build import build_data

from .pictures import draw
from .stand_in import install_stand_in


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    """Source files, and a home whose feature cache the tests share."""
    root = tmp_path_factory.mktemp("scoring")
    install_stand_in(root / "home")
    for name, count in {"discs": 400, "bars": 200, "checks": 200}.items():
        np.save(root / f"{name}.npy", draw(name, count, seed=0))
    return root


@pytest.fixture
def build(workshop, monkeypatch):
    monkeypatch.setenv("ROBBENCH_HOME", str(workshop / "home"))
    sources = {path.stem: path for path in workshop.glob("*.npy")}
    return lambda scenario, **more: build_data(scenario, sources=sources | more, size=32)


@pytest.fixture
def dataset(build):
    return build("discs+bars@10")


@pytest.fixture
def cold_cache(workshop):
    shutil.rmtree(workshop / "home" / "cache", ignore_errors=True)
