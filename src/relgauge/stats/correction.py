"""Prediction-powered inference: the judge's answer, corrected by people's labels for a random sample of its swaps."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from relgauge.stats.arrays import Floats, Mask, sum_by
from relgauge.stats.budget import LEVEL_SHARE, Draw, PriorityOrder
from relgauge.stats.effect import PASSING, Effect
from relgauge.stats.forecast import AUDIT_LEVEL_SHARE
from relgauge.stats.label_error import LabelError, cautious_variance
from relgauge.stats.measures import Bounded, ControlVariate, Measures, imputed_grades, measure_draw
from relgauge.stats.metric import LOWEST_GRADE
from relgauge.stats.rankings import Rankings
from relgauge.stats.sequential import Outlook
from relgauge.stats.swaps import EMPTY, Swaps

_MAX_TRUST = 2.0  # the cap on PPI++'s lambda. It exceeds 1 for a judge whose grades are too close together
_MIN_SWAPS_TO_FIT = 20


@dataclass(frozen=True)
class Audit:
    """The judge's grades for the sample `judged`, and people's for `audited`, which was drawn from it. NaN is none."""

    rankings: Rankings
    shares: Floats
    judged: Draw
    judge: Floats
    audited: Draw
    human: Floats
    known: Mask | bool = False  # the pairs whose grade in `judge` is already people's

    @cached_property
    def corrected(self) -> Measures:
        predicted = ControlVariate(self.judged, self._predicted)
        return measure_draw(self.rankings, self.shares, self.audited, self.human, predicted)

    def with_label_noise(self, variance: Floats | None = None) -> Measures:
        """`corrected`, allowing for noise in people's labels, which does not average out in a frequent query."""
        variance = np.full(self.rankings.pairs, self.noise_variance) if variance is None else variance
        error = LabelError(variance, np.zeros(len(variance)))
        return self.corrected.with_label_error(error.of_sum(self.rankings, self.rankings.moves))

    @cached_property
    def noise_variance(self) -> float:
        """An upper bound for one of people's labels, as in `compare`: all variation within queries may be noise."""
        labelled = ~np.isnan(self.human)
        return cautious_variance(self.rankings.pair_query[labelled], self.human[labelled])

    def bias(self) -> Measures:
        """The judge's delta minus people's."""
        # An empty slot counts as the lowest grade, so adding that to every difference gives such a slot no bias.
        judge = imputed_grades(self.rankings, self.judge) + LOWEST_GRADE
        human = imputed_grades(self.rankings, self.human)
        predicted = ControlVariate(self.judged, judge - self._predicted)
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
        """The standard deviation of a human grade about its prediction, or None while there are too few labels."""
        swaps, weight = self._observed
        if len(swaps) < _MIN_SWAPS_TO_FIT:
            return None
        labels = self._unknown[swaps.gained].astype(float) + self._unknown[swaps.lost]
        return math.sqrt(weight @ swaps.differences(self.human - self._predicted) ** 2 / (weight @ labels))

    @cached_property
    def _unknown(self) -> Mask:
        return ~np.broadcast_to(self.known, self.rankings.pairs)

    @cached_property
    def _baseline(self) -> Floats:
        """The prediction without the judge: people's known label, or else the mean of the known labels of its query."""
        return imputed_grades(self.rankings, np.where(self.known, self.judge, np.nan))

    @cached_property
    def _predictors(self) -> Floats:
        """For each pair, the judge's grade and whether it rose or fell. The second absorbs a constant bias."""
        moves = sum_by(self.rankings.pair, self.rankings.moves, self.rankings.pairs)
        return np.array([imputed_grades(self.rankings, self.judge) - self._baseline, np.sign(moves)]) * self._unknown

    @cached_property
    def _observed(self) -> tuple[Swaps, Floats]:
        """The swaps that were drawn at random and labelled, and the weight of each in the variance."""
        swaps, rankings = self.audited.swaps, self.rankings
        rows = np.flatnonzero(self.audited.drawn & (self.audited.probability < 1) & (swaps.lost != EMPTY))
        gained, lost = swaps.gained[rows], swaps.lost[rows]
        labelled = ~np.isnan(self.human[gained] + self.human[lost]) & (self._unknown[gained] | self._unknown[lost])
        rows = rows[labelled & (gained != EMPTY)]
        drawn, probability = swaps[rows], self.audited.probability[rows]
        share = (self.shares / rankings.query_matches)[rankings.match_query[drawn.match]]
        return drawn, (1 - probability) * (share * drawn.mass / self.judged.probability[rows] / probability) ** 2

    @cached_property
    def _coefficients(self) -> Floats:
        """The weighted least-squares fit, which minimises the variance of the corrected delta."""
        swaps, weight = self._observed
        if len(swaps) < _MIN_SWAPS_TO_FIT:
            return np.zeros(len(self._predictors))
        human, judge, rose = (
            swaps.differences(values) * np.sqrt(weight) for values in (self.human - self._baseline, *self._predictors)
        )
        trust = np.clip(np.linalg.lstsq(np.column_stack([judge, rose]), human)[0][0], 0, _MAX_TRUST)
        return np.array([trust, *np.linalg.lstsq(rose[:, None], human - trust * judge)[0]])

    @cached_property
    def _predicted(self) -> Floats:
        scaled = self._baseline + self._coefficients @ self._predictors
        labelled = ~np.isnan(self.human) & self._unknown
        return scaled + self._unknown * ((self.human - scaled)[labelled].mean() if labelled.any() else 0.0)


def audit_order(order: PriorityOrder) -> PriorityOrder:
    """A budget's order, with more of the labels spent on control's level."""
    odds_ratio = AUDIT_LEVEL_SHARE / (1 - AUDIT_LEVEL_SHARE) * (1 - LEVEL_SHARE) / LEVEL_SHARE
    boost = np.where(order.swaps.level, odds_ratio, 1)
    return PriorityOrder(order.swaps, order.size * boost, order.key / boost)


def ending_on_a_whole_swap(order: PriorityOrder, pairs: int, known: Mask) -> PriorityOrder:
    """Avoid ending an audit of `pairs` pairs after the first pair of a swap, whose label could not be used.

    That last pair is replaced by the next one that estimates control's level, which needs only a single label. The
    sample for delta stays the same.
    """
    length, last = order.length(pairs), order.pairs[pairs - 1]
    if order.length(pairs - 1) < length or known[last]:
        return order
    split, later = order.order[length], order.order[length + 1 :]
    gained = order.swaps.gained[later]
    singles = later[order.swaps.level[later] & ~known[gained] & ~np.isin(gained, order.pairs[: pairs - 1])]
    key = order.key.copy()
    key[singles[:1]] = np.nextafter(key[split], 0)
    return PriorityOrder(order.swaps, order.size, key)


def finished_labels(answered: Mask) -> int:
    """The length of the prefix of an unfinished audit to analyse, given which pairs are answered, in draw order.

    An unanswered pair inside the prefix widens the interval, and an answer after it is unused. The length is the one
    with the narrowest expected interval. It does not depend on any grade, so the sample stays random.
    """
    if not answered.any():
        return 0
    labels = np.arange(1, np.flatnonzero(answered)[-1] + 2)
    gaps = np.cumsum(~answered[: len(labels)])
    return int(labels[np.argmin(1 / np.sqrt(labels) + gaps / labels)])


def rules_out_harm(found: Effect, margin: float, alpha: float) -> bool:
    """Whether labels for all the pairs of these queries would show no drop beyond the margin, going by the audit."""
    lowest = Outlook.of(found, alpha).lowest_delta - found.unmeasured
    return found.verdict(margin) in PASSING or lowest > -margin * found.control
