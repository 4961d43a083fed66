"""Priority sampling of swaps, which chooses the pairs to label under a budget and in an audit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from relgauge.stats.arrays import Floats, Indices, Mask, sum_by
from relgauge.stats.rankings import Rankings
from relgauge.stats.swaps import EMPTY, Swaps

LEVEL_SHARE = 0.06
"""The share of the labels that estimate control's mean sDCG. It only scales the lift, so it needs few of them."""

SEGMENT_FLOOR = 0.25
"""Each segment gets at least this fraction of what it would get if all segments shared the labels equally."""


def exact_budget(moved_pairs: int) -> int:
    """The budget that labels every pair that changed rank, plus a sample to estimate control's mean sDCG."""
    return moved_pairs + max(round(moved_pairs * LEVEL_SHARE), 30)


@dataclass(frozen=True)
class Draw:
    """A sample of swaps: whether each was drawn, and its inclusion probability.

    For a subsample of another draw, the probability is conditional on that draw.
    """

    swaps: Swaps
    drawn: Mask
    probability: Floats

    @classmethod
    def everything(cls, swaps: Swaps) -> "Draw":
        return cls(swaps, np.ones(len(swaps), bool), np.ones(len(swaps)))

    def pairs(self) -> Indices:
        pairs = np.union1d(self.swaps.gained[self.drawn], self.swaps.lost[self.drawn])
        return pairs[pairs != EMPTY]


@dataclass(frozen=True)
class PriorityOrder:
    """Swaps in the order of their random keys. Every prefix is a valid sample, and a longer one extends it."""

    swaps: Swaps
    size: Floats  # a swap's inclusion probability is proportional to this, capped at 1
    key: Floats  # a uniform random number divided by `size`; infinite for a swap that cannot be drawn

    @cached_property
    def order(self) -> Indices:
        return np.argsort(self.key)[: np.isfinite(self.key).sum()]

    @cached_property
    def _first_uses(self) -> tuple[Indices, Indices]:
        """Each distinct pair, and the position in `order` of the first swap that needs its label."""
        pairs = np.column_stack([self.swaps.gained[self.order], self.swaps.lost[self.order]]).ravel()
        places = np.arange(len(pairs))
        first = np.full(pairs.max(initial=0) + 2, len(pairs))
        np.minimum.at(first, pairs, places)
        new = (first[pairs] == places) & (pairs != EMPTY)
        return pairs[new], places[new] // 2

    @property
    def pairs(self) -> Indices:
        """The distinct pairs, in the order in which they are first needed."""
        return self._first_uses[0]

    def length(self, labels: int) -> int:
        """How many swaps this many labels pay for."""
        return int(self._first_uses[1][labels]) if labels < len(self.pairs) else len(self.order)

    def take(self, labels: int) -> Draw:
        length = self.length(labels)
        drawn = np.zeros(len(self.swaps), bool)
        drawn[self.order[:length]] = True
        if length == len(self.order):
            return Draw(self.swaps, drawn, np.ones(len(drawn)))
        probability = np.where(self.key == 0, 1, np.minimum(1, self.key[self.order[length]] * self.size))
        return Draw(self.swaps, drawn, probability)

    def moved_first(self) -> "PriorityOrder":
        """Put the pairs that changed rank first. A budget that covers them all then gives the exact delta."""
        moved = np.union1d(self.swaps.gained[~self.swaps.level], self.swaps.lost[~self.swaps.level])
        certain = np.isin(self.swaps.gained, moved) & np.isfinite(self.key)
        return PriorityOrder(self.swaps, self.size, np.where(certain, 0, self.key))


def queue(
    among: Draw, rankings: Rankings, shares: Floats, rng: np.random.Generator, dimensions: Sequence[Indices] = ()
) -> PriorityOrder:
    """Put the swaps of `among` in random order, favouring those that can change delta most.

    `shares` are the queries' weights. Each of `dimensions` gives every query's segment, or -1.
    """
    swaps = among.swaps
    query = rankings.match_query[swaps.match]
    size = (shares / rankings.query_matches)[query] * swaps.mass
    moved = sum_by(query, size * ~swaps.level, rankings.queries)
    size *= _segment_boosts(moved, dimensions)[query]
    if moved.any() and swaps.level.any():
        # A swap that estimates delta needs two labels. One that estimates control's level needs one.
        wanted = 2 * LEVEL_SHARE / (1 - LEVEL_SHARE) * size[~swaps.level].sum()
        size[swaps.level] *= wanted / size[swaps.level].sum()
    size /= np.where(among.drawn, among.probability, 1)
    return PriorityOrder(swaps, size, np.where(among.drawn, (1 - rng.random(len(size))) / size, np.inf))


def _segment_boosts(moved: Floats, dimensions: Sequence[Indices]) -> Floats:
    """For each query, the factor on its swaps' sizes that gives its segments at least `SEGMENT_FLOOR`."""
    boosts = np.ones(len(moved))
    masses = [sum_by(segment + 1, moved, 1) for segment in dimensions]
    floor = SEGMENT_FLOOR * moved.sum() / max(sum(np.count_nonzero(mass[1:]) for mass in masses), 1)
    for segment, mass in zip(dimensions, masses, strict=True):
        own = mass[segment + 1]
        boosts = np.maximum(boosts, np.divide(floor, own, out=np.ones(len(own)), where=(own > 0) & (segment >= 0)))
    return boosts
