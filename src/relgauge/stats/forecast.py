"""How wide the confidence interval of a correction will be, before people have labelled the audit.

The model: within a query, people's grade is a multiple of the judge's plus an independent residual. Between queries,
people's changes vary as the judge's do, once both are divided by the standard deviation of their grades.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from relgauge.stats.arrays import ZERO, Floats, Mask, mean_by, sum_by
from relgauge.stats.budget import Draw
from relgauge.stats.design import Design
from relgauge.stats.estimator import Estimate, estimate, unseen_swap
from relgauge.stats.label_error import LabelError
from relgauge.stats.measures import measure_all, measure_draw
from relgauge.stats.metric import TOP_GRADE
from relgauge.stats.rankings import Rankings

AUDIT_LEVEL_SHARE = 0.1
"""The share of an audit's labels that estimate control's mean sDCG. It exceeds a budget's, as audits are small."""

# Priors, used until there are human labels. benchmarks/audit_verdicts.py checks these on public data.
_PRIOR_SLOPE, _MAX_PRIOR_CORRELATION = 0.5, 0.6
_JUDGE_SDS, _PEOPLE_SDS = (0.3, 0.7), (0.9, 1.2)  # within queries; people's is interpolated from the judge's
_JUDGE_WEIGHT = 0.8  # the weight of the judge's variance between queries; the rest goes to a typical value
_LIST_VARIANCE = 0.3  # as a share of a label's variance: an effect shared by all results that rose in a query
_SKEW_WIDENING = 1.1  # skewed residuals widen the interval beyond the t interval
_NOISE_PER_SD = 1.1  # the cautious figure for a label's noise, over the standard deviation within queries
_LEVEL_SD = 1.2  # the standard deviation of one result's residual, including its query's offset, in grades


@dataclass(frozen=True)
class Spread:
    """Standard deviations of grades within queries."""

    judge: float
    people: float
    residual: float  # of people's grades about their regression on the judge's

    @classmethod
    def of(
        cls, rankings: Rankings, grades: Floats, slope: float | None = None, residual_sd: float | None = None
    ) -> "Spread":
        """`grades` are the judge's. `slope` and `residual_sd` come from a validation or an audit, if there is one."""
        known = ~np.isnan(grades)
        query, grades = rankings.pair_query[known], grades[known]
        deviations = grades - mean_by(query, grades, np.ones(len(grades)), rankings.queries)[query]
        judge = math.sqrt(deviations @ deviations / max(len(grades) - np.count_nonzero(np.bincount(query)), 1))
        if slope is not None and residual_sd is not None:
            return cls(judge, math.hypot(slope * judge, residual_sd), residual_sd)
        people = float(np.interp(judge, _JUDGE_SDS, _PEOPLE_SDS))
        correlation = min(_PRIOR_SLOPE * judge / people, _MAX_PRIOR_CORRELATION)
        return cls(judge, people, people * math.sqrt(1 - correlation**2))

    @property
    def stretch(self) -> float:
        """The ratio of people's standard deviation to the judge's."""
        return self.people / self.judge if self.judge > ZERO else 0.0


@dataclass(frozen=True)
class Forecast:
    """An audit is approximated by drawing single pairs with probabilities in proportion to their weights."""

    complete: Estimate  # the estimate expected if people labelled every pair that the judge did
    weights: Floats  # of the pairs that moved, largest first
    residual_sd: float
    lift: float
    most_labels: int

    @classmethod
    def of(
        cls,
        design: Design,
        rankings: Rankings,
        grades: Floats,
        draw: Draw | None,
        spread: Spread,
        *,
        lift: float = 0.0,
        label_noise: bool = True,
        known: Mask | bool = False,
    ) -> "Forecast":
        """`grades` are the judge's, for the pairs of `draw`, except that those marked `known` are people's.

        With people's expected `lift`, the forecast includes what the error in control's level does to the lift.
        """
        shares, domain = design.query_shares(rankings.queries), design.domain()
        measures = measure_draw(rankings, shares, draw, grades) if draw else measure_all(rankings, shares, grades)
        unit = LabelError(np.ones(rankings.pairs), np.ones(rankings.pairs)).of_sum(rankings, rankings.moves)
        delta = replace(measures.delta.point, label_error=unit)
        ends = estimate(domain, delta), estimate(domain, delta.plus(measures.level.point, -lift))
        judge = max(ends, key=lambda end: end.se)

        squared_weights = sum_by(design.query, design.weight**2 * design.repeats, rankings.queries)
        squared_weights /= (design.weight @ design.repeats) ** 2
        typical = spread.people**2 * float(squared_weights @ (unit.variance + _LIST_VARIANCE * unit.systematic**2))
        between, weight = max(judge.se**2 - judge.subsampling**2, 0), _JUDGE_WEIGHT * bool(spread.stretch)
        variance = spread.stretch**2 * (weight * between + judge.subsampling**2) + (1 - weight) * typical
        complete = replace(
            judge,
            se=math.sqrt(variance),
            skew=weight * spread.stretch * judge.skew,
            systematic=0.0,
            label_noise=label_noise * judge.label_noise * _NOISE_PER_SD * spread.people,
        )

        unknown = ~np.broadcast_to(known, rankings.pairs)
        weights = np.abs(sum_by(rankings.pair, rankings.moves, rankings.pairs)) * unknown
        weights *= (shares / rankings.query_matches * ~rankings.absent)[rankings.pair_query]
        most = int(unknown[draw.pairs() if draw else slice(None)].sum())
        return cls(complete, np.sort(weights[weights > 0])[::-1], spread.residual, lift, most)

    def half_width(self, labels: int, alpha: float) -> float:
        """The expected half-width of delta's confidence interval after this many human labels, in sDCG."""
        labels = min(labels, self.most_labels)
        sampled, variance, step = self._sampling(labels * (1 - AUDIT_LEVEL_SHARE))
        if labels < self.most_labels:
            variance += (self.lift * _LEVEL_SD / TOP_GRADE) ** 2 / max(labels * AUDIT_LEVEL_SHARE, 1)
        total = self.complete.se**2 + _SKEW_WIDENING**2 * variance
        # Satterthwaite's degrees of freedom. A swap takes two labels.
        df = min(self.complete.df, max(sampled / 2, 1) * (total / variance) ** 2 if variance else math.inf)
        unseen = max(self.complete.unseen_rise, unseen_swap(step))
        expected = replace(self.complete, se=math.sqrt(total), df=df, unseen_rise=unseen, unseen_fall=unseen)
        low, high = expected.interval(alpha)
        return min((high - low) / 2, 1.0)

    def labels_for(self, half_width: float, alpha: float) -> int | None:
        """The smallest audit whose interval is this narrow, or None if even the largest is not."""
        sizes = range(self.most_labels + 1)
        labels = bisect_left(sizes, True, 2, key=lambda labels: self.half_width(labels, alpha) <= half_width)
        return labels if labels <= self.most_labels else None

    def _sampling(self, labels: float) -> tuple[float, float, float]:
        """The number of labels left for randomly drawn pairs, the variance that they add, and the weight of one."""
        if labels >= len(self.weights):
            return 0.0, 0.0, 0.0
        # The heaviest pairs have inclusion probability 1, until weight x remaining labels < remaining weight.
        tails, square_tails = self._tails
        places = range(math.ceil(labels) - 1)
        certain = bisect_left(places, True, key=lambda n: bool(self.weights[n] * (labels - n) < tails[n]))
        step = float(tails[certain] / (labels - certain))
        return labels - certain, self.residual_sd**2 * max(step * tails[certain] - square_tails[certain], 0), step

    @cached_property
    def _tails(self) -> tuple[Floats, Floats]:
        """For each pair, the sum of its weight and all smaller ones, and the same for their squares."""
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
    known: Mask | bool = False,
) -> int | None:
    """The size of an audit that gives delta to within `half_width`, or None if no audit of these queries does."""
    spread = Spread.of(rankings, grades, slope, residual_sd)
    return Forecast.of(design, rankings, grades, draw, spread, known=known).labels_for(half_width, alpha)
