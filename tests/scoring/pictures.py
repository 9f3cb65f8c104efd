"""Synthetic image sources that even a random network can tell apart."""

import numpy as np

TINTS = {"discs": (1.0, 0.4, 0.3), "rings": (1.0, 0.9, 0.2), "bars": (0.3, 0.4, 1.0), "checks": (0.3, 1.0, 0.3)}


def draw(name, count, seed, size=32):
    random = np.random.default_rng([seed, len(name), ord(name[0])])
    y, x = np.indices((size, size)) / size
    a, b, c = random.uniform(0.2, 0.8, (3, count, 1, 1))
    shape = {
        "discs": np.hypot(x - a, y - b) < 0.15 + 0.2 * c,
        "rings": np.abs(np.hypot(x - a, y - b) - 0.3) < 0.15 * c + 0.05,
        "bars": np.sin(20 * c * x + 10 * a + 5 * b * y + 6 * x) > 0,
        "checks": np.sin(9 * x + 9 * a) * np.sin(9 * y + 9 * b) > 0,
    }[name]
    colour = np.multiply(TINTS[name], random.uniform(170, 240, (count, 1, 1, 3)))
    patches = random.uniform(0, 60, (count, 4, 4, 1)).repeat(size // 4, axis=1).repeat(size // 4, axis=2)
    return (shape[..., None] * colour + patches).clip(0, 255).astype(np.uint8)


def mix(seed=1, **counts):
    return np.concatenate([draw(name, count, seed) for name, count in counts.items()])
