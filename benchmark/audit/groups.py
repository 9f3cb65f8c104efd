"""Finds the sets of images that few links of the neighbour graph enter or leave."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from robbench.benchmark.audit.graph import NEIGHBOURS, Graph
from robbench.benchmark.audit.hierarchy import Cluster, hierarchy
from robbench.benchmark.scoring.arrays import Indices, Mask

MAX_LEAVING = 0.4  # a cluster with a larger share of its links leaving is not worth a vote
MAX_VOTES = 20


@dataclass(frozen=True, eq=False)
class Candidate:
    cluster: Cluster
    rows: Indices  # of all the images, not of the landmarks alone
    cut: float  # links that cross its border either way, in a graph of as many images as there are landmarks


def candidates(graph: Graph, largest_share: float) -> list[Candidate]:
    """The clusters of the landmarks, each with the images that have most of their neighbours in it. Largest first."""
    among = graph.neighbours[graph.landmarks]
    found, pending = [], hierarchy(among)
    while pending:
        cluster = pending.pop()
        if cluster.size > NEIGHBOURS:
            pending += cluster.parts
            if cluster.size <= largest_share * len(among) and (inside := _voted(cluster, among)).sum() > NEIGHBOURS:
                links = inside[graph.neighbours].sum(axis=1)
                crossing = np.minimum(links, NEIGHBOURS - links).sum()
                found.append(
                    Candidate(cluster, np.flatnonzero(2 * links > NEIGHBOURS), crossing * len(among) / len(links))
                )
    return sorted(found, key=lambda candidate: -len(candidate.rows))


def _voted(cluster: Cluster, among: Indices) -> Mask:
    """The cluster once each landmark has sided with most of its neighbours."""
    inside = np.zeros(len(among), np.bool_)
    inside[cluster.members()] = True
    if inside[among[inside]].mean() < 1 - MAX_LEAVING:
        return np.zeros_like(inside)
    for _ in range(MAX_VOTES):
        before, inside = inside, 2 * inside[among].sum(axis=1) > NEIGHBOURS
        if np.array_equal(before, inside):
            break
    return inside


def apart(ordered: Iterable[Candidate], taken: Mask) -> list[Candidate]:
    """Each in turn, unless most of it is `taken` or in an earlier one."""
    chosen, taken = [], taken.copy()
    for candidate in ordered:
        if 2 * taken[candidate.rows].sum() < len(candidate.rows):
            chosen.append(candidate)
            taken[candidate.rows] = True
    return chosen


def unmerged(qualified: list[Candidate]) -> list[Candidate]:
    """Without those whose two halves both qualify, so that two kinds of outlier can be judged apart."""
    clusters = {candidate.cluster for candidate in qualified}
    return [candidate for candidate in qualified if not clusters.issuperset(candidate.cluster.parts)]
