"""How many training runs went into each built-in recipe, as its submissions declare. docs/baselines.md explains."""

_SHARED, _LAST_ROUND = 51, 2  # the search for the networks that all share, and the round that each method had alike
_OWN = {"ddgan": 0, "rduot": 0, "oracle": 0, "filtered": 0, "uotm": 4, "robustgan": 5, "ddpm": 12}

TUNING_RUNS: dict[str, dict[str, int]] = {
    "tiny": {name: _SHARED + own + _LAST_ROUND for name, own in _OWN.items()} | {"tauldr": 1, "sddm": 25},
    "exact": {"exact": 0},
}
