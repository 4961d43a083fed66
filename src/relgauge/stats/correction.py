"""What people would have said: the judge's answer, corrected by people's labels on a draw of its swaps."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from relgauge.stats.arrays import Floats, Mask, sum_by
from relgauge.stats.budget import Draw, PriorityOrder
from relgauge.stats.measures import Bounded, ControlVariate, Measures, imputed_grades, measure_draw
from relgauge.stats.rankings import Rankings
from relgauge.stats.swaps import EMPTY

_MAX_TRUST = 2.0  # above 1, for a judge whose grades are right in order but too close together
_MIN_SWAPS_TO_FIT = 20

# The mean square of the difference in grade within a swap, taken until people's labels show their own.
_ASSUMED_SQUARE = 2.0


@dataclass(frozen=True)
class Audit:
    """The judge's grades on `judged`, and people's on `audited`, which was drawn from it. NaN is no grade."""

    rankings: Rankings
    shares: Floats
    judged: Draw
    judge: Floats
    audited: Draw
    human: Floats

    @cached_property
    def _predictors(self) -> Floats:
        """For each pair, the judge's grade and whether it rose or fell. The second takes up a steady bias."""
        moves = sum_by(self.rankings.pair, self.rankings.moves, self.rankings.pairs)
        return np.array([imputed_grades(self.rankings, self.judge), np.sign(moves)])

    @cached_property
    def _observed(self) -> tuple[Floats, Floats, Floats]:
        """For each swap drawn at random: people's difference, the predictors', and its weight in the variance."""
        swaps = self.audited.swaps
        rows = self.audited.drawn & ~swaps.level & (self.audited.probability < 1)
        rows &= (swaps.gained != EMPTY) & (swaps.lost != EMPTY)
        human = swaps[rows].differences(self.human)
        predictors = np.array([swaps[rows].differences(predictor) for predictor in self._predictors])
        probability = self.audited.probability[rows]
        weight = (1 - probability) * (self._weights()[rows] / probability) ** 2
        known = ~np.isnan(human)
        return human[known], predictors[:, known], weight[known]

    def _weights(self) -> Floats:
        swaps, rankings = self.judged.swaps, self.rankings
        share = (self.shares / rankings.query_matches)[rankings.match_query[swaps.match]]
        return share * swaps.mass / self.judged.probability

    @cached_property
    def _coefficients(self) -> Floats:
        """The multiples of the predictors that leave the least variance."""
        human, predictors, weight = self._observed
        if len(human) < _MIN_SWAPS_TO_FIT:
            return np.zeros(len(predictors))
        root = np.sqrt(weight)
        trust = np.clip(np.linalg.lstsq((predictors * root).T, human * root)[0][0], 0, _MAX_TRUST)
        return np.array([trust, *np.linalg.lstsq((predictors[1:] * root).T, (human - trust * predictors[0]) * root)[0]])

    @property
    def trust(self) -> float:
        """The lambda of PPI++."""
        return float(self._coefficients[0])

    def _predicted(self) -> Floats:
        scaled = self._coefficients @ self._predictors
        known = ~np.isnan(self.human)
        return scaled + ((self.human - scaled)[known].mean() if known.any() else 0.0)

    @cached_property
    def corrected(self) -> Measures:
        control_variate = ControlVariate(self.judged, self._predicted())
        return measure_draw(self.rankings, self.shares, self.audited, self.human, control_variate)

    def bias(self) -> Measures:
        """The judge's delta less people's."""
        judge, human = (imputed_grades(self.rankings, grades) for grades in (self.judge, self.human))
        control_variate = ControlVariate(self.judged, judge - self._predicted())
        bias = measure_draw(self.rankings, self.shares, self.audited, judge - human, control_variate).delta.point
        people = self.corrected.delta
        low, high = (
            replace(bias, value=bias.value + people.point.value - end.value) for end in (people.high, people.low)
        )
        return replace(self.corrected, delta=Bounded(low, bias, high))

    def added_error(self, queue: PriorityOrder, labels: int) -> tuple[float, float]:
        """What an audit of this many labels is expected to add to delta's variance, and its heaviest swap."""
        human, predictors, weight = self._observed
        rows = self.judged.drawn & ~queue.swaps.level
        if len(human) >= _MIN_SWAPS_TO_FIT:
            square = float(np.average((human - self._coefficients @ predictors) ** 2, weights=weight))
        else:
            square = _ASSUMED_SQUARE
        weights, probability = self._weights()[rows], queue.take(labels).probability[rows]
        return square * float(weights**2 @ (1 / probability - 1)), float(
            np.max(weights / probability, initial=0, where=probability < 1)
        )


def finished_labels(queue: PriorityOrder, answered: Mask) -> int:
    """How far along the queue an unfinished audit counts.

    A gap before the cut widens the interval to any grade, and an answer after it is unused, so the cut goes where the
    interval is expected to be narrowest. It looks at no grade, so it leaves the draw valid.
    """
    done = answered[queue.pairs]
    if not done.any():
        return 0
    labels = np.arange(1, np.flatnonzero(done)[-1] + 2)
    gaps = np.cumsum(~done[: len(labels)])
    return int(labels[np.argmin(np.sqrt(_ASSUMED_SQUARE / 2 / labels) + gaps / labels)])
