"""What a result says about the machine that made it."""

import platform
import re
from pathlib import Path

import torch

import robbench


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    description = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", description.read_text()) if description.exists() else None
    return f"{model[1] if model else platform.processor() or platform.machine()}, {torch.get_num_threads()} threads"


def versions() -> dict[str, str]:
    return {"robbench": robbench.__version__, "torch": str(torch.__version__), "python": platform.python_version()}
