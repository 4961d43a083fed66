"""Writes the difference between two arms as a sum of swaps.

A swap matches a result that moved up with one of the same query that moved down, and its mass is the rank discount that
passed from one to the other. The query's mean relevance cancels within a swap, so a sample of swaps estimates the
difference with far less variance than a sample of single results.
"""

from dataclasses import dataclass, fields

import numpy as np

from relgauge.stats.arrays import ZERO, Floats, Indices, Mask, sum_by
from relgauge.stats.rankings import Rankings

EMPTY = -1
"""In place of a pair: an empty slot, which needs no label."""


@dataclass(frozen=True)
class Swaps:
    """Terms `mass x (grade of gained - grade of lost)`.

    In each match, the terms marked `level` sum to control's sDCG. The others sum to treatment's sDCG minus control's.
    """

    match: Indices
    gained: Indices
    lost: Indices
    mass: Floats
    level: Mask

    def __len__(self) -> int:
        return len(self.mass)

    def __getitem__(self, rows: Mask | Indices | slice) -> "Swaps":
        return Swaps(*(getattr(self, field.name)[rows] for field in fields(self)))

    def differences(self, grades: Floats, lost_grades: Floats | None = None) -> Floats:
        """Gained minus lost, for each swap. An empty slot is 0 here, so callers first subtract a baseline grade."""
        lost_grades = grades if lost_grades is None else lost_grades
        return np.append(grades, 0)[self.gained] - np.append(lost_grades, 0)[self.lost]


def find_swaps(rankings: Rankings) -> Swaps:
    """Match the discount that results gained with the discount that others lost, largest first.

    Within a match, the gains are laid end to end along a line, and so are the losses. A new swap starts wherever either
    side passes to another pair. Empty slots make up any difference between the two totals.
    """
    moves, matches = rankings.moves, len(rankings.match_query)
    gains, losses = (sum_by(rankings.match, np.maximum(sign * moves, 0), matches) for sign in (1, -1))
    uneven = np.flatnonzero(np.abs(gains - losses) >= ZERO)
    moved = np.flatnonzero(moves)
    match = np.concatenate([rankings.match[moved], uneven])
    pair = np.concatenate([rankings.pair[moved], np.full(len(uneven), EMPTY)])
    move = np.concatenate([moves[moved], (losses - gains)[uneven]])

    # Fixed-point integers keep the cumulative sums exact, so no rounding error carries over into the next match.
    quantum = 2.0**-50
    ticks = np.rint(np.abs(move) / quantum).astype(np.int64)
    order = np.lexsort((np.where(pair == EMPTY, 0, -ticks), move < 0, match))
    match, pair, gaining, ticks = match[order], pair[order], move[order] > 0, ticks[order]
    side_starts = np.flatnonzero(np.diff(2 * match + gaining, prepend=-1))
    running = np.cumsum(ticks)  # may overflow, which the subtraction below undoes
    ends = running - np.repeat((running - ticks)[side_starts], np.diff(side_starts, append=len(ticks)))

    order = np.lexsort((ends, match))
    match, pair, gaining, ends = match[order], pair[order], gaining[order], ends[order]
    starts = np.where(np.diff(match, prepend=-1) != 0, 0, np.roll(ends, 1))
    mass = (ends - starts) * quantum
    real = mass >= ZERO / 2
    gained, lost = (pair[_next_marked(side)[real]] for side in (gaining, ~gaining))

    listed = np.flatnonzero(rankings.control)
    return Swaps(
        match=np.concatenate([match[real], rankings.match[listed]]),
        gained=np.concatenate([gained, rankings.pair[listed]]),
        lost=np.concatenate([lost, np.full(len(listed), EMPTY)]),
        mass=np.concatenate([mass[real], rankings.control[listed]]),
        level=np.arange(real.sum() + len(listed)) >= real.sum(),
    )


def _next_marked(marked: Mask) -> Indices:
    """For each position, the index of the first marked position at or after it."""
    places = np.where(marked, np.arange(len(marked)), len(marked) - 1)
    return np.minimum.accumulate(places[::-1])[::-1]
