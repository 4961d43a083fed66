"""Puts arms in order, and marks those that cannot be told from the best."""

from collections.abc import Callable, Sequence

import numpy as np

from relgauge.analysis.evaluation.results import Standing
from relgauge.stats.arrays import ZERO
from relgauge.stats.estimator import ALPHA
from relgauge.stats.leaderboard import holm


def rank_arms(
    names: Sequence[str], scores: Sequence[float], p_value: Callable[[int, int], float]
) -> dict[int, Standing]:
    """Each arm's standing under its number, best first. `p_value(leader, other)` tests the leader's lead.

    The true best is ruled out at most 5% of the time. Among many equal arms, that is the risk for each one alone.
    """
    leader, *others = sorted(range(len(names)), key=lambda arm: (-round(scores[arm], 12), names[arm]))
    adjusted = holm(np.array([p_value(leader, other) for other in others])).tolist()
    standings = {leader: Standing(1, names[leader], True, None)}
    for arm, p in zip(others, adjusted, strict=True):
        rank = 1 + sum(score > scores[arm] + ZERO for score in scores)
        standings[arm] = Standing(rank, names[arm], p >= ALPHA, p)
    return standings
