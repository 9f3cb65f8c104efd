"""The three tiers. A tier and a metric's name fix the protocol of a score."""

from dataclasses import dataclass

from robbench.errors import RobbenchError

PROTOCOL_VERSION = 1


@dataclass(frozen=True)
class Tier:
    name: str
    samples: int
    reference_images: int | None  # None is the whole clean set
    dinov2_model: str
    dinov2_pixels: int
    snapshots: int  # points on the report's curves
    snapshot_samples: int


TIERS = {
    tier.name: tier
    for tier in (
        Tier("tiny", 2_000, 4_000, "vit_small_patch14_dinov2.lvd142m", 112, 4, 192),
        Tier("small", 10_000, 10_000, "vit_small_patch14_dinov2.lvd142m", 112, 10, 1_000),
        Tier("paper", 50_000, None, "vit_large_patch14_dinov2.lvd142m", 224, 20, 1_000),
    )
}


def get_tier(name: str) -> Tier:
    if name.lower() not in TIERS:
        raise RobbenchError(f"There is no tier {name!r}. Choose one of: {', '.join(TIERS)}.")
    return TIERS[name.lower()]
