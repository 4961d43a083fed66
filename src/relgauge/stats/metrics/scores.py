"""A metric's value for each list, and its difference between two arms, with bounds where labels are missing."""

import sys
from dataclasses import replace

import numpy as np

from relgauge.stats.arrays import Floats, Mask, mean_by
from relgauge.stats.metric import LOWEST_GRADE, TOP_GRADE
from relgauge.stats.metrics.lists import Labels, Lists, TopK
from relgauge.stats.metrics.names import Metric

_GRADE_RANGE = TOP_GRADE - LOWEST_GRADE


def score_lists(metric: Metric, lists: Lists, labels: Labels) -> tuple[Floats, Floats, Floats]:
    """Each list's lower bound, estimate and upper bound. They are the same array if no label that matters is missing.

    The estimate interpolates between the worst and the best case, by the list's mean known grade.
    """
    compute, top = metric.definition.compute, _top(metric, lists, labels)
    pool_is_open = metric.definition.uses_pool and labels.pending.any()
    if metric.definition.rank_weights is None or not (top.unknown.any() or pool_is_open):
        exact = compute(top)
        return exact, exact, exact
    worst = compute(replace(top, grade=np.where(top.unknown, LOWEST_GRADE, top.grade), worst_case=True))
    best = compute(replace(top, grade=np.where(top.unknown, TOP_GRADE, top.grade)))
    estimate = worst + (best - worst) * (_typical_grades(top) - LOWEST_GRADE) / _GRADE_RANGE
    return np.minimum(worst, best), estimate, np.maximum(worst, best)


def bound_difference(metric: Metric, first: Lists, second: Lists, labels: Labels) -> tuple[Floats, Floats]:
    """Bounds of `first` minus `second`, which are tighter because a missing grade is the same in both arms.

    Each arm must have one list for each query. The bounds are infinite where they add nothing to each arm's own.
    """
    tops = [_top(metric, lists, labels) for lists in (first, second)]
    ranks = np.full((2, len(labels.grades)), np.inf)
    for rank, top in zip(ranks, tops, strict=True):
        rank[top.lists.pair] = top.rank
    if not metric.definition.additive:
        moved = sum(top.sum((ranks[0] != ranks[1])[top.lists.pair]) for top in tops)
        widest = np.where(moved, np.inf, 0)
        return -widest, widest

    def difference(top_graded: Mask) -> Floats:
        grades = np.where(np.isnan(labels.grades), np.where(top_graded, TOP_GRADE, LOWEST_GRADE), labels.grades)
        one, other = (metric.definition.compute(replace(top, grade=grades[top.lists.pair])) for top in tops)
        return one - other

    return difference(ranks[0] > ranks[1]), difference(ranks[0] < ranks[1])


def grade_weights(metric: Metric, lists: Lists, labels: Labels) -> Floats:
    """About how much the metric of a list changes with the grade at each of the ranks 1 to K. For sDCG it is exact.

    Their sum is the slope of the mean score between every grade being one lower and one higher, and at least sDCG's.
    """
    top, definition = _top(metric, lists, labels), metric.definition
    depth = metric.cutoff or max(lists.depth, 1)
    if definition.rank_weights is None:
        return np.zeros(depth)
    grade = np.where(top.unknown, _typical_grades(top)[top.lists.list], top.grade)
    lower, higher = (
        definition.compute(replace(top, grade=np.clip(grade + shift, LOWEST_GRADE, TOP_GRADE))) for shift in (-1, 1)
    )
    weights = definition.rank_weights(depth)
    return weights / weights.sum() * max(abs(float(np.mean(higher - lower))) / 2, 1 / TOP_GRADE)


def variance_at_a_threshold(variance: Floats, slope: float) -> Floats:
    """The variance to give a label so that `grade_weights`, which sum to `slope`, also hold for a binary metric.

    Noise that crosses the threshold changes a result wholly. For normal noise, the variance of whether a result is
    relevant is on average slope x sd / sqrt(pi), and never more than 1/4.
    """
    return np.maximum(variance, np.minimum(slope * np.sqrt(variance / np.pi), 0.25) / slope**2)


def _top(metric: Metric, lists: Lists, labels: Labels) -> TopK:
    k = metric.cutoff or sys.maxsize
    lists = lists.top(k)
    grade = labels.grades[lists.pair]
    return TopK(lists, labels, k, metric.threshold, grade, np.isnan(grade), worst_case=False)


def _typical_grades(top: TopK) -> Floats:
    """Each list's mean known grade, or else that of all lists."""
    known = top.grade[~top.unknown]
    overall = known.mean() if len(known) else (LOWEST_GRADE + TOP_GRADE) / 2
    return overall + mean_by(top.lists.list[~top.unknown], known - overall, np.ones(len(known)), len(top.lists))
