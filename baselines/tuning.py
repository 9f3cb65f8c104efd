"""How many training runs went into each built-in recipe, as its submissions declare. docs/baselines.md explains."""

TUNING_RUNS: dict[str, dict[str, int]] = {}
