"""Makes submissions of the results that robbench stores."""

from typing import Any

from robbench.leaderboard.certainty import CertaintyResult
from robbench.leaderboard.privacy import scrubbed
from robbench.leaderboard.result import MethodIdentity, Result
from robbench.leaderboard.scores import Evaluation
from robbench.leaderboard.submission import Budget, Declared, Spread, Submission


def scored_fields(result: Evaluation | CertaintyResult) -> dict[str, Any]:
    """Notes and the reasons for missing metrics are left behind: they can name the user's files."""
    fields = result.model_dump(include={"protocol_version", "tier", "metrics", "scorers", "unranked"})
    if isinstance(result, Evaluation):
        fields |= {"track": "robustness", "samples": result.samples, "reference_images": result.reference_images}
    return fields | {"format_version": 1}


def from_result(result: Result) -> Submission:
    run, training = result.run, result.training
    machines = [
        stretch.hardware + f" × {stretch.processes}" * (stretch.processes > 1) for stretch in training.stretches
    ]
    return Submission(
        **scored_fields(result),
        method=_declared(run.method),
        scenario=run.dataset.scenario,
        dataset=run.dataset,
        seed=run.seed,
        budget=Budget(images=training.images or None, generator_parameters=run.parameters.get("generator")),
        config=_config(run.config, run.method),
        network_calls=run.network_calls,
        versions=training.stretches[-1].versions if training.stretches else {},
        hardware="; ".join(dict.fromkeys(machines))[:300] or None,
        training_seconds=training.seconds,
    )


def from_certainty(result: CertaintyResult) -> Submission:
    config = _config(result.config, result.method)
    if "certainty" in config:  # the sampling seed makes no other method
        config["certainty"] = {k: value for k, value in config["certainty"].items() if k != "seed"}
    return Submission(
        **scored_fields(result),
        track="certainty",
        method=_declared(result.method),
        scenario=result.problem,
        dataset=result.dataset,
        seed=result.seed,
        budget=Budget(images=config.get("images")),
        config=config,
        network_calls=result.network_calls,
        spread=Spread(task=result.task, sampler=result.sampler, starts=result.starts, repeats=result.repeats),
        samples=result.starts * result.repeats,
        versions=result.versions,
        hardware=result.hardware,
        training_seconds=result.training_seconds,
    )


def _declared(method: MethodIdentity) -> Declared:
    return Declared(**method.model_dump(include=Declared.model_fields.keys() - {"url"}), tuning_runs=None)


def _config(config: dict[str, Any], method: MethodIdentity) -> dict[str, Any]:
    """A built-in method's settings hold no free text, and "linear" must stay whatever the user is called."""
    cleaned: dict[str, Any] = dict(config) if method.source == "built-in" else scrubbed(config)
    return cleaned
