"""Prediction-powered inference: the judge's answer, corrected by people's labels for a random sample of its swaps.

`Audit` makes the correction, and `Forecast` predicts how wide its confidence interval will be for a number of labels.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from relgauge.stats.arrays import Floats, Mask, mean_by, sum_by
from relgauge.stats.budget import LEVEL_SHARE, Draw, PriorityOrder
from relgauge.stats.design import Design
from relgauge.stats.estimator import Estimate, estimate, unseen_swap
from relgauge.stats.label_error import LabelError
from relgauge.stats.measures import Bounded, ControlVariate, Measures, imputed_grades, measure_all, measure_draw
from relgauge.stats.metric import LOWEST_GRADE, TOP_GRADE
from relgauge.stats.rankings import Rankings
from relgauge.stats.swaps import EMPTY

_LEVEL_SHARE = 0.1  # of an audit's labels. A judge's budget spends less, but 100 labels must still measure the level
_MAX_TRUST = 2.0  # above 1, for a judge whose grades are in the right order but too close together
_MIN_SWAPS_TO_FIT = 20

# What a forecast assumes until people's labels say otherwise, from the public data in benchmarks/audit.py.
_PRIOR_SLOPE = 0.7
_PRIOR_RESIDUAL_SD = 0.8, 1.2  # its range
_RESIDUAL_PER_JUDGE_SD = 1.7  # people disagree more with the judge where a query's results differ more
_LIST_VARIANCE = 0.5  # of the residual's: in one query, the results that rose can all be better than the judge thinks
_SKEW_WIDENING = 1.1  # skewed residuals widen the interval beyond the t interval
_LEVEL_SD = 1.2  # in grades: the residual of a single result, which also holds its query's own offset


@dataclass(frozen=True)
class Audit:
    """The judge's grades for the sample `judged`, and people's for `audited`, which was drawn from it. NaN is none."""

    rankings: Rankings
    shares: Floats
    judged: Draw
    judge: Floats
    audited: Draw
    human: Floats

    @cached_property
    def corrected(self) -> Measures:
        predicted = ControlVariate(self.judged, self._predicted)
        return measure_draw(self.rankings, self.shares, self.audited, self.human, predicted)

    def bias(self) -> Measures:
        """The judge's delta minus people's."""
        # An empty slot counts as the lowest grade, so adding that to every difference gives such a slot no bias.
        judge = imputed_grades(self.rankings, self.judge) + LOWEST_GRADE
        human, predicted = (
            imputed_grades(self.rankings, self.human),
            ControlVariate(self.judged, judge - self._predicted),
        )
        bias = measure_draw(self.rankings, self.shares, self.audited, judge - human, predicted).delta.point
        people = self.corrected.delta
        low, high = (
            replace(bias, value=bias.value + people.point.value - end.value) for end in (people.high, people.low)
        )
        return replace(self.corrected, delta=Bounded(low, bias, high))

    @property
    def trust(self) -> float:
        """The multiple of the judge's differences that is used: the lambda of PPI++."""
        return float(self._coefficients[0])

    @property
    def residual_sd(self) -> float | None:
        """Of one of people's grades about its prediction, or None while there are too few to tell."""
        human, predictors, weight = self._observed
        if len(human) < _MIN_SWAPS_TO_FIT:
            return None
        return math.sqrt(np.average((human - self._coefficients @ predictors) ** 2, weights=weight) / 2)

    @cached_property
    def _predictors(self) -> Floats:
        """For each pair, the judge's grade and whether it rose or fell. The second absorbs a constant bias."""
        moves = sum_by(self.rankings.pair, self.rankings.moves, self.rankings.pairs)
        return np.array([imputed_grades(self.rankings, self.judge), np.sign(moves)])

    @cached_property
    def _observed(self) -> tuple[Floats, Floats, Floats]:
        """For each swap drawn at random: people's difference, the predictors', and its weight in the variance."""
        swaps, rankings = self.audited.swaps, self.rankings
        rows = self.audited.drawn & ~swaps.level & (self.audited.probability < 1)
        rows &= (swaps.gained != EMPTY) & (swaps.lost != EMPTY)
        drawn, probability = swaps[rows], self.audited.probability[rows]
        human = drawn.differences(self.human)
        predictors = np.array([drawn.differences(predictor) for predictor in self._predictors])
        share = (self.shares / rankings.query_matches)[rankings.match_query[drawn.match]]
        weight = (1 - probability) * (share * drawn.mass / self.judged.probability[rows] / probability) ** 2
        known = ~np.isnan(human)
        return human[known], predictors[:, known], weight[known]

    @cached_property
    def _coefficients(self) -> Floats:
        """The weighted least-squares fit, which minimises the variance of the corrected delta."""
        human, predictors, weight = self._observed
        if len(human) < _MIN_SWAPS_TO_FIT:
            return np.zeros(len(predictors))
        root = np.sqrt(weight)
        trust = np.clip(np.linalg.lstsq((predictors * root).T, human * root)[0][0], 0, _MAX_TRUST)
        rest = np.linalg.lstsq((predictors[1:] * root).T, (human - trust * predictors[0]) * root)[0]
        return np.array([trust, *rest])

    @cached_property
    def _predicted(self) -> Floats:
        scaled = self._coefficients @ self._predictors
        known = ~np.isnan(self.human)
        return scaled + ((self.human - scaled)[known].mean() if known.any() else 0.0)

    def added_error(self, queue: PriorityOrder, labels: int) -> tuple[float, float]:
        """What an audit of this many labels is expected to add to delta's variance, and its heaviest swap."""
        rows, rankings, swaps = self.judged.drawn & ~queue.swaps.level, self.rankings, self.judged.swaps
        share = (self.shares / rankings.query_matches)[rankings.match_query[swaps.match]]
        weights, probability = (
            (share * swaps.mass / self.judged.probability)[rows],
            queue.take(labels).probability[rows],
        )
        square = 2 * (1 if self.residual_sd is None else self.residual_sd) ** 2
        heaviest = np.max(weights / probability, initial=0, where=probability < 1)
        return square * float(weights**2 @ (1 / probability - 1)), float(heaviest)


def audit_order(order: PriorityOrder) -> PriorityOrder:
    """A budget's order, with more of the labels spent on control's level."""
    boost = np.where(order.swaps.level, _LEVEL_SHARE / (1 - _LEVEL_SHARE) * (1 - LEVEL_SHARE) / LEVEL_SHARE, 1)
    return PriorityOrder(order.swaps, order.size * boost, order.key / boost)


def finished_labels(queue: PriorityOrder, answered: Mask) -> int:
    """How many pairs from the start of the queue count, in an unfinished audit.

    An unanswered pair before the cut widens the interval, and an answer after it is unused. The cut goes where the
    interval is expected to be narrowest. It does not depend on any grade, so the sample stays random.
    """
    done = answered[queue.pairs]
    if not done.any():
        return 0
    labels = np.arange(1, np.flatnonzero(done)[-1] + 2)
    gaps = np.cumsum(~done[: len(labels)])
    return int(labels[np.argmin(1 / np.sqrt(labels) + gaps / labels)])


@dataclass(frozen=True)
class Forecast:
    """The error to expect of a correction, if people's grade is a multiple of the judge's plus an independent residual.

    An audit is approximated by drawing single pairs with probabilities in proportion to their weights.
    """

    complete: Estimate  # of delta, if people labelled every pair that the judge did
    weights: Floats  # of the pairs that moved, largest first
    residual_sd: float
    most_labels: int

    @classmethod
    def of(
        cls,
        design: Design,
        rankings: Rankings,
        grades: Floats,
        draw: Draw | None,
        *,
        slope: float | None = None,
        residual_sd: float | None = None,
        label_noise: bool = True,
    ) -> "Forecast":
        """`grades` are the judge's, for the pairs of `draw`. A validation or an audit gives the next two."""
        shares, judge_sd = design.query_shares(rankings.queries), _sd_within_queries(rankings, grades)
        slope = _PRIOR_SLOPE if slope is None else slope
        if residual_sd is None:
            residual_sd = float(np.clip(_RESIDUAL_PER_JUDGE_SD * judge_sd, *_PRIOR_RESIDUAL_SD))
        measures = measure_draw(rankings, shares, draw, grades) if draw else measure_all(rankings, shares, grades)
        unit = LabelError(np.ones(rankings.pairs), np.ones(rankings.pairs)).of_sum(rankings, rankings.moves)
        judge = estimate(design.domain(), replace(measures.delta.point, label_error=unit))
        # What a unit of residual variance adds between draws: from single labels, and from whole lists.
        squared_weights = sum_by(design.query, design.weight**2 * design.repeats, rankings.queries)
        squared_weights /= (design.weight @ design.repeats) ** 2
        between_draws = float(squared_weights @ (unit.variance + _LIST_VARIANCE * unit.systematic**2))
        complete = replace(
            judge,
            se=math.sqrt((slope * judge.se) ** 2 + residual_sd**2 * between_draws),
            skew=0.0,
            systematic=0.0,
            label_noise=label_noise * judge.label_noise * math.hypot(residual_sd, slope * judge_sd),
        )
        weights = np.abs(sum_by(rankings.pair, rankings.moves, rankings.pairs))
        weights *= (shares / rankings.query_matches * ~rankings.absent)[rankings.pair_query]
        most = len(draw.pairs()) if draw else rankings.pairs
        return cls(complete, np.sort(weights[weights > 0])[::-1], residual_sd, most)

    def half_width(self, labels: int, alpha: float, lift: float = 0.0) -> float:
        """In sDCG. With `lift`, it includes the error in control's level, and over that level is the lift's."""
        labels = min(labels, self.most_labels)
        sampled, variance, step = self._sampling(labels * (1 - _LEVEL_SHARE))
        if labels < self.most_labels:
            variance += (lift * _LEVEL_SD / TOP_GRADE) ** 2 / max(labels * _LEVEL_SHARE, 1)
        total = self.complete.se**2 + variance
        # Satterthwaite's degrees of freedom. A swap takes two labels.
        df = min(self.complete.df, max(sampled / 2, 1) * (total / variance) ** 2 if variance else math.inf)
        unseen = max(self.complete.unseen_rise, unseen_swap(step))
        expected = replace(self.complete, value=0.0, se=_SKEW_WIDENING * math.sqrt(total), df=df, unseen_rise=unseen)
        return min(expected.interval(alpha)[1], 1.0)

    def labels_for(self, half_width: float, alpha: float, lift: float = 0.0) -> int | None:
        """The smallest audit whose interval is this narrow, or None if even the largest is not."""
        sizes = range(self.most_labels + 1)
        labels = bisect_left(sizes, True, 2, key=lambda labels: self.half_width(labels, alpha, lift) <= half_width)
        return labels if labels <= self.most_labels else None

    def _sampling(self, labels: float) -> tuple[float, float, float]:
        """The labels that go to pairs drawn at random, the variance that they add, and the weight of one."""
        if labels >= len(self.weights):
            return 0.0, 0.0, 0.0
        # The heaviest pairs are drawn for certain. The first that is not is where weight x labels left < weight left.
        tails, square_tails = self._tails
        places = range(math.ceil(labels) - 1)
        certain = bisect_left(places, True, key=lambda n: bool(self.weights[n] * (labels - n) < tails[n]))
        step = float(tails[certain] / (labels - certain))
        return labels - certain, self.residual_sd**2 * max(step * tails[certain] - square_tails[certain], 0), step

    @cached_property
    def _tails(self) -> tuple[Floats, Floats]:
        return self.weights[::-1].cumsum()[::-1], (self.weights[::-1] ** 2).cumsum()[::-1]


def labels_needed(
    design: Design,
    rankings: Rankings,
    grades: Floats,
    draw: Draw | None,
    half_width: float,
    alpha: float,
    *,
    slope: float | None = None,
    residual_sd: float | None = None,
) -> int | None:
    """The size of an audit that gives delta to within `half_width`, or None if no audit of these queries does."""
    forecast = Forecast.of(design, rankings, grades, draw, slope=slope, residual_sd=residual_sd)
    return forecast.labels_for(half_width, alpha)


def _sd_within_queries(rankings: Rankings, grades: Floats) -> float:
    known = ~np.isnan(grades)
    query, grades = rankings.pair_query[known], grades[known]
    residuals = grades - mean_by(query, grades, np.ones(len(grades)), rankings.queries)[query]
    return math.sqrt(residuals @ residuals / max(len(grades) - np.count_nonzero(np.bincount(query)), 1))
