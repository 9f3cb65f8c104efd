import os

import pytest
import torch

os.environ["ROBBENCH_NO_DOWNLOAD"] = "1"
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def robbench_home(tmp_path, monkeypatch):
    """Keep every test away from the developer's own data."""
    monkeypatch.setenv("ROBBENCH_HOME", str(tmp_path / "home"))
    return tmp_path / "home"
