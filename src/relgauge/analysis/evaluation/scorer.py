"""Each query's scores for aligned arms, and the differences between arms, ready for the estimator."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from relgauge.experiment.experiment import AlignedArms
from relgauge.stats.arrays import ZERO, Floats, Indices, Mask, sum_by, without_rounding
from relgauge.stats.estimator import Measure, Noise, QueryError
from relgauge.stats.label_error import LabelError
from relgauge.stats.measures import Bounded, average_matches
from relgauge.stats.metric import LOWEST_SDCG
from relgauge.stats.metrics.lists import Labels, Lists
from relgauge.stats.metrics.names import Metric
from relgauge.stats.metrics.scores import bound_difference, grade_weights, score_lists, variance_at_a_threshold
from relgauge.stats.rankings import Rankings

_NOISIEST_QUERY = 2  # times the variance between queries: one with few relevant items is noisier than the average


@dataclass(frozen=True)
class Scorer:
    arms: AlignedArms
    labels: Labels
    label_error: LabelError | None
    _scores: dict[tuple[int, Metric], Bounded] = field(default_factory=dict, init=False)

    @cached_property
    def lists(self) -> list[Lists]:
        return [self.arms.lists(arm) for arm in range(len(self.arms.lacks))]

    def scores(self, arm: int, metric: Metric) -> Bounded:
        """A query that the arm lacks may have any score. Its estimate is the arm's mean on the other queries."""
        if (arm, metric) not in self._scores:
            self._scores[arm, metric] = self._score(arm, metric)
        return self._scores[arm, metric]

    def exact_scores(self, arm: int, metric: Metric) -> pl.Series:
        """Each query's score, or null if it depends on a missing label or list."""
        scores = self.scores(arm, metric)
        is_open = scores.high.value - scores.low.value > ZERO
        return pl.Series(np.where(is_open, np.nan, scores.point.value), nan_to_null=True)

    def difference(self, arm: int, other: int, metric: Metric) -> Bounded:
        """`arm` minus `other`."""
        own, theirs = self.scores(arm, metric), self.scores(other, metric)
        point = subtract(own.point, theirs.point)
        error = self._error(metric, {arm: 1, other: -1}, point.value)
        point = replace(point, label_error=error)
        if own.low is own.high and theirs.low is theirs.high:
            return Bounded(point, point, point)
        low, high = subtract(own.low, theirs.high), subtract(own.high, theirs.low)
        least, most = low.value, high.value
        if not self.arms.personalised:
            present = ~(self.arms.lacks[arm] | self.arms.lacks[other])
            tight_least, tight_most = bound_difference(metric, self.lists[arm], self.lists[other], self.labels)
            least = without_rounding(np.where(present, np.maximum(least, tight_least), least))
            most = without_rounding(np.where(present, np.minimum(most, tight_most), most))
        return Bounded(
            replace(low, value=least, label_error=error),
            replace(point, value=np.clip(point.value, least, most)),
            replace(high, value=most, label_error=error),
        )

    def _score(self, arm: int, metric: Metric) -> Bounded:
        lacks, shares = self.arms.lacks[arm], self.arms.shares
        by_list = score_lists(metric, self.lists[arm], self.labels)
        point = self._by_query(arm, by_list[1])
        # With each query drawn once, the noise of its labels is part of the variance between queries.
        error = None if self.arms.weighting == "equal" else self._error(metric, {arm: 1}, point.value)
        point = replace(point, label_error=error)
        if not lacks.any() and np.array_equal(by_list[0], by_list[2]):
            return Bounded(point, point, point)
        low, high = (replace(self._by_query(arm, by_list[end]), label_error=error) for end in (0, 2))
        least = least_score(metric)
        typical = least if lacks.all() else np.average(point.value, weights=shares * ~lacks)
        fills = zip((low, point, high), (least, typical, 1.0), strict=True)
        return Bounded(*(replace(end, value=np.where(lacks, fill, end.value)) for end, fill in fills))

    def _by_query(self, arm: int, values: Floats) -> Measure:
        """The mean of each query's lists, whose spread becomes part of the confidence interval."""
        counts = self.arms.list_counts
        if counts is None or not counts[arm].any():
            return Measure(values)
        rankings = one_match_a_query(np.zeros(0, np.int64), self.arms.lacks[arm])
        own = np.stack([np.zeros_like(counts[arm]), np.maximum(counts[arm], 1)])
        rankings = replace(rankings, match_query=self.lists[arm].list_query, lists=own)
        return average_matches(rankings, self.arms.shares, values, None)

    def _error(self, metric: Metric, signs: dict[int, int], values: Floats) -> QueryError | None:
        """What errors in the labels do to the sum of some arms' scores, each with its sign. `values` is that sum."""
        if self.label_error is None:
            return None
        arms, pairs = self.arms, self.arms.pairs.height
        by_rank = grade_weights(metric, max((self.lists[arm] for arm in signs), key=lambda x: x.depth), self.labels)
        weights = np.zeros(pairs)
        for arm, sign in signs.items():
            top = self.lists[arm].top(len(by_rank))
            lists_of_query = np.bincount(top.list_query)[arms.pair_query]
            weights += sign * sum_by(top.pair, by_rank[top.rank - 1], pairs) / lists_of_query
        error = self.label_error
        if metric.definition.binary:
            error = replace(error, variance=variance_at_a_threshold(error.variance, float(by_rank.sum())))
        found = error.of_sum(one_match_a_query(arms.pair_query, arms.lacks[list(signs)].any(axis=0)), weights)
        if metric.definition.binary and not metric.definition.additive and (noisy := found.variance > 0).any():
            # One label can halve RR or AP, which no weights describe. So all the spread between queries may be noise.
            return replace(found, variance=np.maximum(found.variance, noisy * _NOISIEST_QUERY * values[noisy].var()))
        return found


def least_score(metric: Metric) -> float:
    return LOWEST_SDCG if metric.family == "sDCG" else 0.0


def subtract(one: Measure, other: Measure) -> Measure:
    """The difference of two measures whose samples of lists or labels are independent."""
    value = without_rounding(one.value - other.value)
    if not (one.noise or other.noise):
        return Measure(value)
    none = Noise(*np.zeros((5, len(value))), np.zeros((2, len(value))))  # type: ignore[call-arg]
    own, theirs = one.noise or none, other.noise or none
    noise = replace(
        own.plus(theirs, -1),
        step=np.maximum(own.step, theirs.step),
        largest_error=own.largest_error + theirs.largest_error,
        list_step=np.maximum(own.list_step, theirs.list_step[::-1]),
    )
    return Measure(value, noise)


def one_match_a_query(pair_query: Indices, absent: Mask) -> Rankings:
    """Rankings with a cell for each pair and no weights of their own, to sum other weights by query."""
    none, pairs = np.zeros(len(pair_query)), np.arange(len(pair_query))
    return Rankings(pair_query, pairs, none, none, np.arange(len(absent)), pair_query, absent, absent)
