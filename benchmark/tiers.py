"""The three tiers. A tier and a metric's name fix the protocol of a score."""

from dataclasses import dataclass

from robbench.errors import RobbenchError
from robbench.leaderboard.protocol import PROTOCOL_VERSION as PROTOCOL_VERSION
from robbench.leaderboard.protocol import TIER_RULES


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
    name: Tier(name, TIER_RULES[name].samples, TIER_RULES[name].reference_images, model, pixels, *snapshots)
    for name, model, pixels, snapshots in (
        ("tiny", "vit_small_patch14_dinov2.lvd142m", 112, (4, 192)),
        ("small", "vit_small_patch14_dinov2.lvd142m", 112, (10, 1_000)),
        ("paper", "vit_large_patch14_dinov2.lvd142m", 224, (20, 1_000)),
    )
}


def get_tier(name: str) -> Tier:
    if name.lower() not in TIERS:
        raise RobbenchError(f"There is no tier {name!r}. Choose one of: {', '.join(TIERS)}.")
    return TIERS[name.lower()]
