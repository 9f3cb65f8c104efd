"""Points in the plane as strings of digits: all of x, most significant first, then all of y."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robbench.benchmark.certainty.toy.distributions import Points
from robbench.errors import RobbenchError

Digits = NDArray[np.uint8]


@dataclass(frozen=True)
class Coding:
    """Plain positional digits over [−scale, scale + 2)."""

    levels: int
    digits: int

    @property
    def places(self) -> NDArray[np.int64]:
        return self.levels ** np.arange(self.digits // 2 - 1, -1, -1, dtype=np.int64)

    def limits(self, scale: float) -> tuple[float, float]:
        return -scale, scale + 2

    def covers(self, points: Points, scale: float) -> NDArray[np.bool_]:
        cells = self._cells(points, scale)
        return np.asarray(((cells >= 0) & (cells < self._cell_count())).all(axis=-1))

    def encode(self, points: Points, scale: float) -> Digits:
        if not (covered := self.covers(points, scale)).all():
            raise RobbenchError(f"The point {points[~covered][0].tolist()} is outside the coded range. Move it inward.")
        numbers = self._numbers(self._cells(points, scale).astype(np.int64), points)
        return (numbers[..., None] // self.places % self.levels).astype(np.uint8).reshape(*points.shape[:-1], -1)

    def decode(self, digits: NDArray[Any], scale: float) -> Points:
        return self._values(digits.reshape(*digits.shape[:-1], 2, -1).astype(np.int64), scale)

    def _cell_count(self) -> int:
        return self.levels * int(self.places[0])

    def _density(self, scale: float) -> float:
        return self._cell_count() / (scale + 1)

    def _cells(self, points: Points, scale: float) -> Points:
        return np.floor(self._density(scale) * (points + scale) / 2)

    def _numbers(self, cells: NDArray[np.int64], points: Points) -> NDArray[np.int64]:
        return cells

    def _values(self, digits: NDArray[np.int64], scale: float) -> Points:
        return 2 * (digits @ self.places) / self._density(scale) - scale


class GrayCoding(Coding):
    """A sign bit, then the reflected Gray code of a magnitude below scale + 1."""

    def limits(self, scale: float) -> tuple[float, float]:
        return -scale - 1, scale + 1

    def _cell_count(self) -> int:
        return int(self.places[0])

    def _cells(self, points: Points, scale: float) -> Points:
        return np.floor(np.abs(points) * self._density(scale))

    def _numbers(self, cells: NDArray[np.int64], points: Points) -> NDArray[np.int64]:
        return (cells ^ cells >> 1) + (points < 0) * self._cell_count()

    def _values(self, digits: NDArray[np.int64], scale: float) -> Points:
        magnitudes = np.bitwise_xor.accumulate(digits[..., 1:], axis=-1) @ self.places[1:]
        values: Points = (1 - 2 * digits[..., 0]) * magnitudes / self._density(scale)
        return values


CODINGS = {"binary": GrayCoding(2, 32), "base5": Coding(5, 16), "base10": Coding(10, 12)}
