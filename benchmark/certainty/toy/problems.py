"""A problem is a toy data set in one coding, named as in moons/base5. Nothing here needs torch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robbench.benchmark.certainty.toy.codings import CODINGS, Coding, Digits
from robbench.benchmark.certainty.toy.distributions import DISTRIBUTIONS, Points
from robbench.errors import RobbenchError


@dataclass(frozen=True)
class Problem:
    dataset: str
    coding: str

    def __post_init__(self) -> None:
        for kind, name, known in (("toy data set", self.dataset, DISTRIBUTIONS), ("coding", self.coding, CODINGS)):
            if name not in known:
                raise RobbenchError(f"There is no {kind} {name!r}. Choose from: {', '.join(known)}.")

    def __str__(self) -> str:
        return f"{self.dataset}/{self.coding}"

    @classmethod
    def parse(cls, name: str) -> "Problem":
        dataset, slash, coding = name.strip().lower().partition("/")
        if not slash:
            raise RobbenchError(f"A toy problem is a data set and a coding, as in moons/base5, not {name!r}.")
        return cls(dataset, coding)

    @property
    def code(self) -> Coding:
        return CODINGS[self.coding]

    @property
    def scale(self) -> float:
        return DISTRIBUTIONS[self.dataset].scale

    def encode(self, points: Points) -> Digits:
        return self.code.encode(points, self.scale)

    def decode(self, digits: NDArray[Any]) -> Points:
        return self.code.decode(digits, self.scale)

    def draw(self, count: int, seed: int | np.random.Generator = 0) -> Digits:
        """Fresh coded data [count, digit]. The rare point outside the coded range is drawn again."""
        random, draw = np.random.default_rng(seed), DISTRIBUTIONS[self.dataset].draw
        points = draw(random, count)
        while (outside := ~self.code.covers(points, self.scale)).any():
            points[outside] = draw(random, int(outside.sum()))
        return self.encode(points)
