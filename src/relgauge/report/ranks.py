"""The grades at each rank of each arm."""

from dataclasses import dataclass

import numpy as np

from relgauge.analysis.run import Run
from relgauge.experiment.experiment import indices
from relgauge.report.lists import given_grades, grades_by_pair
from relgauge.stats.arrays import Indices, sum_by
from relgauge.stats.metric import LOWEST_GRADE

_MOST_SINGLE_RANKS = 30
_KINDS = ("g1", "g2", "g3", "g4", "g5", "unlabelled")
_MOST_UNLABELLED = 0.01  # of the results, for their mean grade to be worth showing


@dataclass(frozen=True)
class Column:
    first: int
    last: int
    shares: dict[str, float]  # of the slots, by kind; the rest are empty

    @property
    def name(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first}-{self.last}"


@dataclass(frozen=True)
class GradesByRank:
    control: list[Column]
    treatment: list[Column]
    unlabelled: float  # the share of the results
    changes: list[float] | None  # in each column's mean grade, where an empty slot has the lowest grade


def grades_by_rank(run: Run) -> GradesByRank | None:
    """Over the queries that both arms have, weighted as in the verdict. None if none of their results has a label."""
    experiment, rankings = run.experiment, run.experiment.rankings
    slots, shares = experiment.slots, experiment.shares * ~rankings.absent
    pair, rank = indices(slots["pair"]), indices(slots["rank"])
    weight = (shares / rankings.query_matches)[rankings.pair_query[pair]] * slots["share"].to_numpy()
    grade = grades_by_pair(experiment, given_grades(run.labels, run.result["use"]))[pair]
    unknown = np.isnan(grade)
    if not weight[~unknown].any():
        return None
    unlabelled = float(weight[unknown].sum() / weight.sum())

    edges = _edges(int(rank.max()))
    columns = len(edges) - 1
    column = np.searchsorted(edges, rank, side="right") - 1
    weight = weight / shares.sum() / np.diff(edges)[column]
    cell = slots["treated"].to_numpy() * columns + column
    kind = np.where(unknown, len(_KINDS) - 1, np.floor(grade - 0.5)).astype(np.int64)
    table = sum_by(cell * len(_KINDS) + kind, weight, 2 * columns * len(_KINDS)).reshape(2, columns, -1)
    control, treatment = (
        [
            Column(int(first), int(after) - 1, dict(zip(_KINDS, parts.tolist(), strict=True)))
            for first, after, parts in zip(edges, edges[1:], arm, strict=False)
        ]
        for arm in table
    )
    means = sum_by(cell, weight * (np.where(unknown, np.nanmean(grade), grade) - LOWEST_GRADE), 2 * columns).reshape(
        2, -1
    )
    changes = (means[1] - means[0]).tolist() if unlabelled <= _MOST_UNLABELLED else None
    return GradesByRank(control, treatment, unlabelled, changes)


def _edges(deepest: int) -> Indices:
    """Each column's first rank, and one past the last. Deep ranks share a column."""
    if deepest <= _MOST_SINGLE_RANKS:
        return np.arange(1, deepest + 2)
    return np.union1d(np.arange(1, 11), np.geomspace(11, deepest + 1, 16).round()).astype(np.int64)
