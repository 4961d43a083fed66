"""Which pairs get a label: all of them, what a budget pays for, or what a wanted MDE needs."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from relgauge.experiment.experiment import Experiment
from relgauge.labelling.graders import LabelCache
from relgauge.stats.arrays import Floats
from relgauge.stats.budget import Draw, PriorityOrder, exact_budget, queue
from relgauge.stats.effect import Effect, effect
from relgauge.stats.measures import Measures, measure_all, measure_draw
from relgauge.stats.rankings import Rankings
from relgauge.stats.swaps import find_swaps

_PILOT = 400
_LEAST_GROWTH, _MOST_GROWTH = 1.15, 4.0


@dataclass(frozen=True)
class Graded:
    """An experiment with a grade (or NaN) for each pair of `draw`, or for every pair if there is no draw."""

    experiment: Experiment
    grades: Floats
    draw: Draw | None = None

    @cached_property
    def rankings(self) -> Rankings:
        rankings = self.experiment.rankings
        return rankings if self.draw is None else rankings.without_half_absent()

    @cached_property
    def measures(self) -> Measures:
        if self.draw is None:
            return measure_all(self.rankings, self.experiment.shares, self.grades)
        return measure_draw(self.rankings, self.experiment.shares, self.draw, self.grades)

    def effect(self, alpha: float) -> Effect:
        return effect(self.experiment.design, self.rankings, self.measures, alpha)


class BudgetSampler:
    def __init__(self, experiment: Experiment, ledger: LabelCache, rng: np.random.Generator) -> None:
        self._experiment, self._ledger, self._rng = experiment, ledger, rng

    def everything(self) -> Graded:
        return Graded(self._experiment, self._ledger.ask(np.arange(self._experiment.pairs.height)))

    def budget(self, labels: int) -> Graded:
        if self._moved and labels >= self._experiment.pairs.height:
            return self.everything()
        order = self._queue if labels < self._moved else self._queue.moved_first()
        draw = order.take(labels if self._moved else 0)
        return Graded(self._experiment, self._ledger.ask(draw.pairs()), draw)

    def until(self, mde: float, alpha: float) -> Graded:
        """Extend one draw until it is precise enough. The sign and size of the effect have no say in when."""
        labels = _PILOT
        while labels < self._moved:
            graded = self.budget(labels)
            shortfall = (graded.effect(alpha).mde or math.inf) / mde
            if shortfall <= 1:
                return graded
            labels = math.ceil(labels * min(max(shortfall**2, _LEAST_GROWTH), _MOST_GROWTH))
        return self.budget(max(exact_budget(self._moved), _PILOT))

    @cached_property
    def _rankings(self) -> Rankings:
        return self._experiment.rankings.without_half_absent()

    @cached_property
    def _moved(self) -> int:
        return int(self._rankings.moved_pairs.sum())

    @cached_property
    def _queue(self) -> PriorityOrder:
        experiment, among = self._experiment, Draw.everything(find_swaps(self._rankings))
        return queue(among, self._rankings, experiment.shares, self._rng, experiment.segment_numbers())
