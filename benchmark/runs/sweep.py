"""Runs methods × scenarios × seeds × settings, on local devices or on Slurm, through submitit."""

import itertools
import os
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import submitit
import torch

from robbench.benchmark.runs.folder import RunFolder, step_count
from robbench.benchmark.runs.plan import Plan, Request, default_tier, folder_name, make_plan
from robbench.benchmark.runs.running import claim, finish, stored_result
from robbench.benchmark.scoring.metrics import check_metrics
from robbench.benchmark.training.loop import Training, train
from robbench.benchmark.training.meter import Meter
from robbench.corruptions.build import get_dataset
from robbench.corruptions.console import note
from robbench.corruptions.storage import home
from robbench.errors import RobbenchError
from robbench.leaderboard.result import Result
from robbench.leaderboard.summary import Mean, mean_with_interval

MAX_RUNS = 10_000
MAX_PER_DEVICE = 32  # PyTorch has this many streams for a card
SLURM_DEFAULTS = {"gpus_per_node": 1, "cpus_per_task": 4, "time": 24 * 60}
MAX_REQUEUES = 100
LOCAL_TIMEOUT_MINUTES = 365 * 24 * 60

Failures = dict[Path, str]


@dataclass(frozen=True)
class Cell:
    """The runs that differ only in their seed."""

    method: str
    scenario: str
    settings: dict[str, Any]
    runs: list[Path]
    finished: int
    metrics: dict[str, Mean]


@dataclass(frozen=True)
class Sweep:
    cells: list[Cell]
    failures: Failures


class RunTogether:
    """One job: some runs that share a device."""

    def checkpoint(self, *arguments: Any) -> submitit.helpers.DelayedSubmission:
        """What submitit requeues on pre-emption. The same call resumes the runs."""
        return submitit.helpers.DelayedSubmission(self, *arguments)

    def __call__(
        self,
        requests: list[Request],
        metrics: Sequence[str] | None,
        evaluate: bool,
        tensorboard: bool,
        card: str | None,
        threads: int | None,
    ) -> Failures:
        # Both are read when CUDA starts. By default only 8 streams can feed a card at once.
        os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", str(MAX_PER_DEVICE))
        if card is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = card
        if threads:
            torch.set_num_threads(threads)
        failures: Failures = {}

        def fail(path: Path, error: Exception) -> None:
            failures[path] = (
                str(error) if isinstance(error, RobbenchError) else "".join(traceback.format_exception(error))
            )

        plans, trainings = [], []
        with ExitStack() as locks:
            for request in requests:
                try:
                    plans.append(plan := make_plan(request))
                    if claim(plan, locks):
                        trainings.append(Training(plan, tensorboard))
                except Exception as error:
                    fail(Path(str(request.out)), error)
            train(trainings, lambda training, error: fail(training.folder.path, error))
            trainings.clear()
            for plan in (plan for plan in plans if evaluate and plan.folder.path not in failures):
                try:
                    finish(plan, metrics)
                except Exception as error:
                    fail(plan.folder.path, error)
        return failures


def sweep(
    methods: Sequence[str],
    datasets: Sequence[str | Path],
    *,
    seeds: Sequence[int] = (0, 1, 2),
    settings: Mapping[str, Sequence[Any]] | None = None,
    tier: str | None = None,
    images: int | None = None,
    size: int | None = None,
    sources: Mapping[str, Path | str] | None = None,
    out: Path | str | None = None,
    evaluate: bool = True,
    metrics: Sequence[str] | None = None,
    tensorboard: bool = False,
    devices: Sequence[str] | None = None,
    per_device: int = 1,
    slurm: Mapping[str, Any] | None = None,
) -> Sweep:
    """Do every combination that is not finished yet. A run that fails is reported, and the others go on.

    Args:
        settings: For each setting, the values to try. One named `rduot:cost_weight` applies to that method only.
        devices: GPU numbers, or `cpu`. The default is every GPU, or else the CPU.
        per_device: How many runs share a card, each on its own stream.
        slurm: Parameters for submitit's SlurmExecutor, such as {"partition": "gpu"}. Given this, jobs go to Slurm.
    """
    if metrics is not None:
        check_metrics(metrics)
    if not 1 <= per_device <= MAX_PER_DEVICE:
        raise RobbenchError(f"--per-device takes 1 to {MAX_PER_DEVICE}, not {per_device}.")
    if slurm is not None and tier is None:
        raise RobbenchError("Give --tier: this machine's hardware says nothing about the cluster's.")
    tier, root = tier or default_tier(), Path(out).expanduser().absolute() if out else home() / "runs"
    grid = list(itertools.islice(_grid(methods, datasets, seeds, settings or {}), MAX_RUNS + 1))
    if not 0 < len(grid) <= MAX_RUNS:
        raise RobbenchError(f"A sweep takes 1 to {MAX_RUNS:,} runs. Change its methods, data sets, seeds or settings.")
    built = {str(name): get_dataset(name, sources=sources, size=size).path for name in datasets}

    # Every run is planned first, so that a mistake shows before any time is spent.
    planned: dict[Path, tuple[Request, Plan]] = {}
    for request in grid:
        plan = make_plan(request := replace(request, dataset=built[str(request.dataset)], tier=tier, images=images))
        plan = replace(plan, folder=RunFolder(root / folder_name(plan.spec)))
        planned.setdefault(plan.folder.path, (replace(request, out=plan.folder.path), plan))
    pending = [
        (request, plan)
        for request, plan in planned.values()
        if not (
            stored_result(plan, metrics) if evaluate else plan.folder.spec_file.exists() and plan.folder.is_trained()
        )
    ]
    note(f"{len(planned)} runs at the {tier} tier in {root}; {len(planned) - len(pending)} are already finished.")
    failures = _execute(pending, (metrics, evaluate, tensorboard), root / ".jobs", devices, per_device, slurm)
    return Sweep(_summarise(list(planned.values()), failures), failures)


def _grid(
    methods: Sequence[str], datasets: Sequence[str | Path], seeds: Sequence[int], settings: Mapping[str, Sequence[Any]]
) -> Iterator[Request]:
    scoped = [(*name.rpartition(":")[::2], values) for name, values in settings.items()]
    for owner, name, _ in scoped:
        if owner and owner not in methods:
            raise RobbenchError(f"The setting {owner}:{name} is for a method that is not in this sweep.")
    for dataset, method in itertools.product(datasets, methods):
        own = {name: values for owner, name, values in scoped if owner in ("", method)}
        for *values, seed in itertools.product(*own.values(), seeds):
            yield Request(method, str(dataset), seed=seed, settings=dict(zip(own, values, strict=True)))


def _cards(devices: Sequence[str] | None) -> list[str]:
    """CUDA_VISIBLE_DEVICES for each local worker."""
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")[:count]
    cards = {str(index): card for index, card in enumerate(visible)} | {"cpu": ""}
    for device in devices or ():
        if device not in cards:
            raise RobbenchError(f"There is no device {device!r} here. Choose from: {', '.join(cards)}.")
    return [cards[device] for device in devices] if devices else visible or [""]


def _execute(
    pending: list[tuple[Request, Plan]],
    options: tuple[Sequence[str] | None, bool, bool],
    logs: Path,
    devices: Sequence[str] | None,
    per_device: int,
    slurm: Mapping[str, Any] | None,
) -> Failures:
    if not pending:
        return {}
    executor: submitit.Executor
    threads = None
    if slurm is None:
        executor, idle = submitit.LocalExecutor(logs), deque[str | None](_cards(devices))
        executor.update_parameters(timeout_min=LOCAL_TIMEOUT_MINUTES)
        per_device = min(per_device, -(-len(pending) // len(idle)))
        threads = max(1, torch.get_num_threads() // len(idle))
    else:
        executor, idle = _slurm_executor(logs, slurm), deque([None] * len(pending))
    waiting = deque(pending[start : start + per_device] for start in range(0, len(pending), per_device))
    running: dict[submitit.Job[Failures], tuple[str | None, list[Plan]]] = {}
    failures: Failures = {}
    try:
        with Meter(visible=True) as meter:
            while waiting or running:
                while waiting and idle:
                    card, (requests, plans) = idle.popleft(), zip(*waiting.popleft(), strict=True)
                    running[executor.submit(RunTogether(), list(requests), *options, card, threads)] = card, list(plans)
                time.sleep(0.5)
                for job, (_, group) in list(running.items()):
                    for plan in group:
                        if log := plan.folder.log():
                            meter.show(plan.folder.path.name, int(log[-1]["step"]), step_count(plan.spec.config))
                    if job.done():
                        failures |= _outcome(job, group)
                        idle.append(running.pop(job)[0])
    except submitit.core.utils.FailedJobError as error:
        raise RobbenchError(f"Slurm refused a job: {error}") from None
    finally:
        for job in running:
            job.cancel(check=False)
    return failures


def _slurm_executor(logs: Path, parameters: Mapping[str, Any]) -> submitit.SlurmExecutor:
    try:
        executor = submitit.SlurmExecutor(logs, max_num_timeout=MAX_REQUEUES)
        executor.update_parameters(**{"job_name": "robbench", **SLURM_DEFAULTS, **parameters})
    except (RuntimeError, ValueError) as error:
        raise RobbenchError(f"Cannot submit to Slurm: {error}") from None
    return executor


def _outcome(job: submitit.Job[Failures], plans: list[Plan]) -> Failures:
    try:
        failures = job.result()
    except submitit.core.utils.UncompletedJobError:
        reason = f"Its job ended early, perhaps for lack of memory. The log is {job.paths.stderr}"
        failures = {plan.folder.path: reason for plan in plans if not plan.folder.result_file.exists()}
    for plan in plans:
        note(f"{'Failed' if plan.folder.path in failures else 'Finished'}: {plan.title}")
    return failures


def _summarise(planned: list[tuple[Request, Plan]], failures: Failures) -> list[Cell]:
    groups: defaultdict[str, list[tuple[Request, Plan]]] = defaultdict(list)
    for request, plan in planned:
        groups[repr((request.method, request.dataset, request.settings))].append((request, plan))
    cells = []
    for group in groups.values():
        (request, first), folders = group[0], [plan.folder for _, plan in group]
        results: list[Result] = [result for folder in folders if (result := folder.result())]
        names = dict.fromkeys(name for result in results for name in result.metrics)
        means = {n: mean_with_interval([r.metrics[n].value for r in results if n in r.metrics]) for n in names}
        paths = [folder.path for folder in folders]
        finished = sum(path not in failures for path in paths)
        cells.append(
            Cell(first.spec.method.name, first.dataset.scenario, dict(request.settings), paths, finished, means)
        )
    return cells
