"""The processes that torchrun started, or this one alone."""

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

Job = TypeVar("Job")
Answer = TypeVar("Answer")


def local_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    return torch.device("cpu")


def process_count() -> int:
    return 1


def spread(function: Callable[[Job], Answer], jobs: Sequence[Job]) -> list[Answer]:
    """Map a module-level function over jobs, dealt out among the processes. Only the leader calls this."""
    return [function(job) for job in jobs]
