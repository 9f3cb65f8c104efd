"""One result on the board, of either track. docs/submitting.md describes the file."""

import hashlib
import json
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator

from robbench.leaderboard.result import DatasetIdentity
from robbench.leaderboard.scores import Score, Scorer

SUBMISSION_FORMAT = 1
EXECUTION_SETTINGS = frozenset({"plain", "micro_batch"})  # they say how a run fits a machine, not which method it is

Track = Literal["robustness", "certainty"]
Label = Annotated[str, Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class Declared(Part):
    """The method, and what it had that others may not have had."""

    name: Label
    sha256: Sha256 | None = None
    """Of the method's file, if it came from one."""
    url: Annotated[str, Field(max_length=300, pattern=r"^https?://[^\s\x00-\x1f]+$")] | None = None
    """Its paper or code."""
    uses_clean_data: bool
    """Whether training knew of any image that it is an inlier or an outlier."""
    uses_pretrained: bool
    tuning_runs: NonNegativeInt | None
    """How many training runs went into choosing its settings."""


class Budget(Part):
    images: PositiveInt | None = None
    """Training examples seen."""
    generator_parameters: PositiveInt | None = None


class Spread(Part):
    """How a certainty result was sampled."""

    task: Literal["toy", "image"]
    sampler: Label
    starts: PositiveInt
    repeats: PositiveInt


class Submission(Part):
    """One training run of one method on one data set, with its scores."""

    format_version: Literal[1]
    track: Track
    protocol_version: PositiveInt
    method: Declared
    scenario: Label
    """A scenario, or a toy set with its coding."""
    dataset: DatasetIdentity | None
    """Null for a toy set."""
    tier: Label
    seed: NonNegativeInt
    budget: Budget
    config: dict[str, Any]
    network_calls: PositiveInt | None
    """For one sample."""
    spread: Spread | None = None
    samples: PositiveInt
    samples_sha256: Sha256 | None = None
    """Of the scored samples' pixels, in any order."""
    reference_images: PositiveInt | None = None
    metrics: dict[Label, Score]
    scorers: dict[Label, Scorer]
    versions: dict[Label, Label]
    hardware: Annotated[str, Field(max_length=300)] | None
    training_seconds: NonNegativeFloat | None
    unranked: list[Annotated[str, Field(max_length=1000)]] = Field(default_factory=list)
    """How the run departed from its tier."""
    picture: Annotated[str, Field(max_length=200_000, pattern=r"^[A-Za-z0-9+/]+={0,2}$")] | None = None
    """A few samples as base64 WebP, where the data's licence allows."""

    @field_validator("config")
    @classmethod
    def _is_json(cls, config: dict[str, Any]) -> dict[str, Any]:
        try:
            json.dumps(config, allow_nan=False)
        except TypeError as error:
            raise ValueError(error) from None
        return config

    @property
    def sources(self) -> list[str]:
        return re.split(r"[@:]", self.scenario)[0].split("+")

    @property
    def table_key(self) -> tuple[str, int, str, str, str]:
        """Results are ranked together only where this is equal."""
        fingerprint = self.dataset.fingerprint if self.dataset else ""
        return self.track, self.protocol_version, self.tier, self.scenario, fingerprint

    @property
    def row_key(self) -> str:
        """Results of one table with this equal differ only in their seed, and are averaged."""
        method = self.method.model_dump(exclude={"url", "tuning_runs"})
        config = {name: value for name, value in self.config.items() if name not in EXECUTION_SETTINGS}
        return json.dumps([method, config, self.spread and self.spread.model_dump(), self.samples], sort_keys=True)

    @property
    def key(self) -> tuple[object, ...]:
        return *self.table_key, self.row_key, self.seed

    @property
    def title(self) -> str:
        return self.method.name + (f" ({self.spread.sampler})" if self.spread and self.spread.sampler != "own" else "")

    @property
    def file_name(self) -> str:
        digest = hashlib.sha256(json.dumps(self.key).encode()).hexdigest()[:8]
        words = [self.tier, self.track, self.scenario, self.title, f"seed{self.seed}", digest]
        return "-".join(re.sub(r"[^A-Za-z0-9@+]+", "_", word).strip("_")[:40] for word in words) + ".json"


def json_schema() -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **Submission.model_json_schema()}
    return json.dumps(schema, indent=2, ensure_ascii=False) + "\n"
