"""The seven distributions in the plane."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Points = NDArray[np.float64]

GAUSSIAN_RADIUS, GAUSSIAN_DEVIATION = 4 / 1.414, 0.5 / 1.414


def on_circle(angle: Points) -> Points:
    return np.stack([np.cos(angle), np.sin(angle)], axis=1)


def _two_spirals(random: Generator, count: int) -> Points:
    angle = 3 * np.pi * np.sqrt(random.random(count))
    arm = angle[:, None] * on_circle(angle) * [-1, 1] + random.random((count, 2)) / 2
    points: Points = random.choice([-1, 1], (count, 1)) * arm / 3 + random.normal(0, 0.1, (count, 2))
    return points


def _eight_gaussians(random: Generator, count: int) -> Points:
    return random.normal(GAUSSIAN_RADIUS * on_circle(random.integers(8, size=count) * np.pi / 4), GAUSSIAN_DEVIATION)


def _checkerboard(random: Generator, count: int) -> Points:
    x = 4 * random.random(count) - 2
    return 2 * np.stack([x, random.random(count) - 2 * random.integers(2, size=count) + np.floor(x) % 2], axis=1)


def _circles(random: Generator, count: int) -> Points:
    ring = random.choice([1, 0.5], (count, 1)) * on_circle(2 * np.pi * random.random(count))
    points: Points = 3 * random.normal(ring, 0.08)
    return points


def _moons(random: Generator, count: int) -> Points:
    arc = on_circle(np.pi * random.integers(100, size=count) / 99)
    moon = np.where(random.random((count, 1)) < 0.5, arc, np.array([1, 0.5]) - arc)
    points: Points = 2 * random.normal(moon, 0.1) - np.array([1, 0.2])
    return points


def _pinwheel(random: Generator, count: int) -> Points:
    along, across = random.normal(1, 0.3, count), random.normal(0, 0.1, count)
    cos, sin = on_circle(2 * np.pi * random.integers(5, size=count) / 5 + 0.25 * np.exp(along)).T
    points: Points = 2 * np.stack([along * cos + across * sin, across * cos - along * sin], axis=1)
    return points


def _swiss_roll(random: Generator, count: int) -> Points:
    angle = 1.5 * np.pi * (1 + 2 * random.random(count))
    return random.normal(angle[:, None] * on_circle(angle), 1) / 5


@dataclass(frozen=True)
class Distribution:
    draw: Callable[[Generator, int], Points]
    scale: float
    """The paper's f: about one more than the largest coordinate in 5,000 draws."""


DISTRIBUTIONS = {
    "2spirals": Distribution(_two_spirals, 4.4786),
    "8gaussians": Distribution(_eight_gaussians, 5.1948),
    "checkerboard": Distribution(_checkerboard, 5.0),
    "circles": Distribution(_circles, 4.7271),
    "moons": Distribution(_moons, 4.5841),
    "pinwheel": Distribution(_pinwheel, 4.9461),
    "swissroll": Distribution(_swiss_roll, 4.2957),
}
