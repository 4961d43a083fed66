"""The queries whose lists the report shows: those that lost and gained most."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from relgauge.analysis.results import Comparison
from relgauge.experiment.experiment import indices
from relgauge.labelling.budget import Graded
from relgauge.stats.arrays import ZERO, Floats, Indices, sum_by
from relgauge.stats.measures import imputed_grades
from relgauge.stats.metric import LOWEST_GRADE

DEEPEST = 30  # ranks
_QUERIES = 5
_HARMED_SEGMENTS, _QUERIES_OF_A_SEGMENT = 2, 2
_SLIGHT = 0.01  # in sDCG: two lists that differ by less look the same


@dataclass(frozen=True)
class Examples:
    """Queries that lost or gained, whose direction missing labels leave `undecided`, or that people `corrected`."""

    kind: Literal["corrected", "lost", "gained", "undecided"]
    queries: list[int]
    segment: str | None = None


def choose_examples(result: Comparison, graded: Graded, people: pl.DataFrame | None = None) -> list[Examples]:
    """In order of what each query adds to the result. `people` has the pair and grade of each label of an audit.

    A query counts as lost or gained only if no missing label, and no label of people's, could change that.
    """
    experiment, changes = graded.experiment, _changes(graded, graded.grades)
    lost, gained = result.per_query["delta_high"].to_numpy() < -ZERO, result.per_query["delta_low"].to_numpy() > ZERO
    undecided = ~lost & ~gained

    def largest(values: Floats, most: int = _QUERIES) -> list[int]:
        found = np.flatnonzero(values > ZERO)
        return found[np.lexsort((-(values * experiment.shares)[found], values[found] < _SLIGHT))[:most]].tolist()

    groups = []
    if people is not None:
        grades = graded.grades.copy()
        grades[indices(people["pair"])] = people["grade"].to_numpy()
        by_people = _changes(graded, grades)
        lost, gained = lost & (by_people < 0), gained & (by_people > 0)
        groups.append(Examples("corrected", largest(np.abs(by_people - changes))))

    groups.append(Examples("lost", largest(-changes * lost)))
    harmed = sorted((segment for segment in result.segments if segment.harmed), key=lambda segment: segment.lift or 0)
    for segment in harmed[:_HARMED_SEGMENTS]:
        members = (experiment.query_segments[segment.dimension] == segment.name).to_numpy()
        if not any(members[group.queries].any() for group in groups if group.kind == "lost"):
            queries = largest(-changes * lost * members, _QUERIES_OF_A_SEGMENT)
            groups.append(Examples("lost", queries, f"{segment.dimension}: {segment.name}"))
    groups.append(Examples("gained", largest(changes * gained)))
    if sum(len(group.queries) for group in groups) < _QUERIES:
        groups.append(Examples("undecided", largest(np.abs(changes) * undecided)))
    return [group for group in groups if group.queries]


def shown_pairs(result: Comparison, graded: Graded) -> Indices:
    """The pairs that the report shows. Only these are worth asking a judge's reasons for."""
    experiment = graded.experiment
    queries = [query for group in choose_examples(result, graded) for query in group.queries]
    pairs = np.unique(indices(experiment.slots.filter(pl.col("list") == 0, pl.col("rank") <= DEEPEST)["pair"]))
    return pairs[np.isin(experiment.pair_query[pairs], queries)]


def _changes(graded: Graded, grades: Floats) -> Floats:
    """Each query's change in sDCG, with its mean grade in place of any missing label."""
    rankings = graded.experiment.rankings
    gains = rankings.moves * (imputed_grades(rankings, grades)[rankings.pair] - LOWEST_GRADE)
    changes = sum_by(rankings.pair_query[rankings.pair], gains, rankings.queries) / rankings.query_matches
    return changes * ~rankings.absent
