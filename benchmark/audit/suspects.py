"""Scores images as lone outliers or as members of a foreign cluster. docs/audit.md explains the method."""

from dataclasses import dataclass, field

import numpy as np

from robbench.benchmark.audit.graph import BLOCK_ROWS, NEIGHBOURS, embed, link, unit, without_copies
from robbench.benchmark.audit.groups import Candidate, apart, candidates, unmerged
from robbench.benchmark.scoring.arrays import Features, Floats, Indices, Mask
from robbench.benchmark.scoring.neighbours import nearest
from robbench.corruptions.mixing import permutation

AUDIT_VERSION = 1  # raise it with any change that flags other images
THRESHOLD = 3.0
MIN_IMAGES = 2 * NEIGHBOURS  # that differ from each other

LANDMARKS = 3000
CUT_LIMIT = 28  # links; a foreign source has up to about 20, and the most distinct class of a clean set 60 or more
STANDING_OUT = 5  # the limit rises to the third-lowest cut over this, where the images have no distinct kinds
MAX_FOREIGN_SHARE = 0.25
SHOWN_CUT = 4  # a group with up to this many times the limit is shown, though not flagged
POINTS_PER_HALVING = 1.5  # of the cut

# A second, finer graph finds the clusters that are too small to have enough members among the first's landmarks.
FINE_LANDMARKS = 24_000
FINE_SHARE = 0.01
FINE_CUT_LIMIT = 10


@dataclass(frozen=True)
class Suspects:
    scores: Floats  # higher is more suspect
    flagged: Mask  # where the score reaches THRESHOLD
    groups: Indices  # each image's cluster, or -1; the flagged clusters come first, and the largest first among them
    foreign: list[bool] = field(default_factory=list)  # for each cluster, whether it is flagged as a whole


def find_suspects(features: Features) -> Suspects:
    """With fewer than MIN_IMAGES different images there is no norm to depart from, and every score is 0."""
    features, count = np.asarray(features, np.float32), len(features)
    groups, scores = np.full(count, -1), np.zeros(count)
    order = permutation(count, 0, "audit")
    if count < MIN_IMAGES:
        return Suspects(scores, scores > 0, groups)
    points = embed(features, order[:LANDMARKS])
    distinct = without_copies(points, order[:FINE_LANDMARKS])
    if len(distinct) < MIN_IMAGES:
        return Suspects(scores, scores > 0, groups)

    clusters = _clusters(points, distinct)
    scores -= np.inf
    for number, (rows, score) in enumerate(clusters):
        rows = rows[groups[rows] < 0]
        groups[rows], scores[rows] = number, score
    ordinary = scores < THRESHOLD
    scores = np.maximum(scores, _isolation(features, distinct[ordinary[distinct]][:LANDMARKS], ordinary))
    return Suspects(scores, scores >= THRESHOLD, groups, [score >= THRESHOLD for _, score in clusters])


def _clusters(points: Features, distinct: Indices) -> list[tuple[Indices, float]]:
    """The rows and score of each cluster worth showing."""
    count = len(points)
    taken = np.zeros(count, np.bool_)
    found = candidates(link(points, distinct[:LANDMARKS]), largest_share=0.5)
    by_cut = sorted(found, key=lambda one: one.cut)
    usual = [one.cut for one in apart(by_cut, taken) if one.cut > CUT_LIMIT][:3]
    limit = max(CUT_LIMIT, max(usual, default=0) / STANDING_OUT)
    qualified = [one for one in found if one.cut <= limit and len(one.rows) <= MAX_FOREIGN_SHARE * count]
    foreign = [(one.rows, _score(one, limit)) for one in apart(unmerged(qualified), taken)]
    for rows, _ in foreign:
        taken[rows] = True
    if len(distinct) > LANDMARKS:
        small = [one for one in candidates(link(points, distinct), FINE_SHARE) if one.cut <= FINE_CUT_LIMIT]
        for one in apart(unmerged(small), taken):
            foreign.append((one.rows, _score(one, FINE_CUT_LIMIT)))
            taken[one.rows] = True
    foreign.sort(key=lambda cluster: -len(cluster[0]))
    if 2 * taken.sum() >= count:  # the set is made of clusters, and no majority is left for them to be foreign to
        return [(rows, -np.inf) for rows, _ in foreign]
    shown = apart((one for one in by_cut if one.cut <= SHOWN_CUT * CUT_LIMIT), taken)
    return foreign + [(one.rows, -np.inf) for one in sorted(shown, key=lambda one: -len(one.rows))]


def _score(candidate: Candidate, limit: float) -> float:
    return float(THRESHOLD + POINTS_PER_HALVING * np.log2((limit + 1) / (candidate.cut + 1)))


def _isolation(features: Features, landmarks: Indices, ordinary: Mask) -> Floats:
    """The log distance to the nearest ordinary landmarks, in standard deviations above the ordinary images' median."""
    bank, parts = unit(features[landmarks]), []
    for start in range(0, len(features), BLOCK_ROWS):
        distances, found = nearest(unit(features[start : start + BLOCK_ROWS]), bank, NEIGHBOURS + 1)
        is_self = landmarks[found[:, :1]] == np.arange(start, start + len(found))[:, None]
        parts.append(np.where(is_self, distances[:, 1:], distances[:, :-1]).mean(axis=1, dtype=np.float64))
    logs = np.log(np.concatenate(parts) + 1e-6)
    # Only the upper half sets the scale: the lower one holds the dense kinds, and the far tail the outliers.
    median, above = np.quantile(logs[landmarks], [0.5, 0.8413])
    deviations: Floats = (logs - median) / max(above - median, 1e-3)
    return deviations
