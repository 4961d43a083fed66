"""Priority sampling of swaps: which pairs to label, for a judge's budget and for people's audit alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from relgauge.stats.arrays import Floats, Indices, Mask, sum_by
from relgauge.stats.rankings import Rankings
from relgauge.stats.swaps import EMPTY, Swaps

LEVEL_SHARE = 0.06
"""Of the labels, for control's level. It only scales the lift, so it needs far fewer than the difference."""

SEGMENT_FLOOR = 0.25
"""No segment gets less than this part of an even share of the labels."""


def exact_budget(moved_pairs: int) -> int:
    """Enough for every moved pair, and for the level."""
    return moved_pairs + max(round(moved_pairs * LEVEL_SHARE), 30)


@dataclass(frozen=True)
class Draw:
    """For every swap: whether it is drawn, and its probability of that, given the draw that this one was made from."""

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
    """Swaps in order of their keys. Every prefix is a valid draw, and a longer one extends it."""

    swaps: Swaps
    size: Floats  # the probability of a swap is in proportion to this, up to 1
    key: Floats  # uniform over size; infinite for a swap that cannot be drawn

    @cached_property
    def order(self) -> Indices:
        return np.argsort(self.key)[: np.isfinite(self.key).sum()]

    @cached_property
    def _firsts(self) -> tuple[Indices, Indices]:
        pairs = np.column_stack([self.swaps.gained[self.order], self.swaps.lost[self.order]]).ravel()
        places = np.arange(len(pairs))
        first = np.full(pairs.max(initial=0) + 2, len(pairs))
        np.minimum.at(first, pairs, places)
        new = (first[pairs] == places) & (pairs != EMPTY)
        return pairs[new], places[new] // 2

    @property
    def pairs(self) -> Indices:
        """The distinct pairs, in the order in which they are first needed."""
        return self._firsts[0]

    def length(self, labels: int) -> int:
        """How many swaps this many labels pay for."""
        return int(self._firsts[1][labels]) if labels < len(self.pairs) else len(self.order)

    def take(self, labels: int) -> Draw:
        length = self.length(labels)
        drawn = np.zeros(len(self.swaps), bool)
        drawn[self.order[:length]] = True
        if length == len(self.order):
            return Draw(self.swaps, drawn, np.ones(len(drawn)))
        probability = np.where(self.key == 0, 1, np.minimum(1, self.key[self.order[length]] * self.size))
        return Draw(self.swaps, drawn, probability)

    def moved_first(self) -> "PriorityOrder":
        """For a budget that covers every moved pair: the difference is exact, and what is left goes to the level."""
        moved = np.union1d(self.swaps.gained[~self.swaps.level], self.swaps.lost[~self.swaps.level])
        certain = np.isin(self.swaps.gained, moved) & np.isfinite(self.key)
        return PriorityOrder(self.swaps, self.size, np.where(certain, 0, self.key))


def queue(
    among: Draw, rankings: Rankings, shares: Floats, rng: np.random.Generator, dimensions: Sequence[Indices] = ()
) -> PriorityOrder:
    """Order the swaps of `among` by how much each can move the answer.

    `shares` are the queries' weights. Each of `dimensions` gives every query's segment, or -1.
    """
    swaps = among.swaps
    query = rankings.match_query[swaps.match]
    size = (shares / rankings.query_matches)[query] * swaps.mass
    moved = sum_by(query, size * ~swaps.level, rankings.queries)
    size *= _segment_boosts(moved, dimensions)[query]
    if moved.any() and swaps.level.any():
        # A swap of the difference costs two labels, one of the level costs one.
        wanted = 2 * LEVEL_SHARE / (1 - LEVEL_SHARE) * size[~swaps.level].sum()
        size[swaps.level] *= wanted / size[swaps.level].sum()
    size /= np.where(among.drawn, among.probability, 1)
    return PriorityOrder(swaps, size, np.where(among.drawn, (1 - rng.random(len(size))) / size, np.inf))


def _segment_boosts(moved: Floats, dimensions: Sequence[Indices]) -> Floats:
    boosts = np.ones(len(moved))
    masses = [sum_by(segment + 1, moved, 1) for segment in dimensions]
    floor = SEGMENT_FLOOR * moved.sum() / max(sum(np.count_nonzero(mass[1:]) for mass in masses), 1)
    for segment, mass in zip(dimensions, masses, strict=True):
        own = mass[segment + 1]
        boosts = np.maximum(boosts, np.divide(floor, own, out=np.ones(len(own)), where=(own > 0) & (segment >= 0)))
    return boosts
