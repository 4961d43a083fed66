"""Chooses the pairs to label: all of them, or a sample whose size --budget, --mde or --until verdict sets."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from relgauge.common.numbers import lift_range
from relgauge.common.text import tell
from relgauge.experiment.experiment import AlignedArms, Experiment, indices
from relgauge.labelling.error_model import ErrorModel
from relgauge.labelling.graders import LabelCache
from relgauge.stats.arrays import Floats, Indices
from relgauge.stats.budget import Draw, PriorityOrder, exact_budget, queue
from relgauge.stats.effect import Effect, effect
from relgauge.stats.label_error import LabelError
from relgauge.stats.measures import Measures, measure_all, measure_draw
from relgauge.stats.rankings import Rankings
from relgauge.stats.sequential import can_stop, plan_looks
from relgauge.stats.swaps import find_swaps

PILOT_LABELS = 400
_LEAST_GROWTH, _MOST_GROWTH = 1.15, 4.0
_NEAR_ENOUGH = 1.1  # if the wanted MDE is out of reach, stop at this multiple of the smallest possible one


@dataclass(frozen=True)
class Graded:
    """An experiment with a grade (or NaN) for each pair of `draw`, or for every pair if there is no draw."""

    experiment: Experiment
    grades: Floats
    draw: Draw | None = None
    label_error: LabelError | None = None

    @cached_property
    def rankings(self) -> Rankings:
        rankings = self.experiment.rankings
        return rankings if self.draw is None else rankings.without_half_absent()

    @cached_property
    def measures(self) -> Measures:
        if self.draw is None:
            measures = measure_all(self.rankings, self.experiment.shares, self.grades)
        else:
            measures = measure_draw(self.rankings, self.experiment.shares, self.draw, self.grades)
        error = self.label_error
        return measures.with_label_error(error.of_sum(self.rankings, self.rankings.moves)) if error else measures

    def effect(self, alpha: float, rows: Indices | None = None) -> Effect:
        return effect(self.experiment.design, self.rankings, self.measures, alpha, rows)


def segment_rows(experiment: AlignedArms) -> Iterator[tuple[str, str, Indices]]:
    """Each segment's dimension, its name, and its rows of the design."""
    for names in experiment.segments:
        groups = names.to_frame("name").with_row_index("rows").group_by("name").agg("rows").sort("name")
        for name, rows in zip(groups["name"], groups["rows"], strict=True):
            yield names.name, name, indices(rows)


class BudgetSampler:
    """Labels a priority sample of an experiment's swaps. A larger budget extends the same sample."""

    def __init__(
        self, experiment: Experiment, cache: LabelCache, rng: np.random.Generator, errors: ErrorModel | None = None
    ) -> None:
        self._experiment, self._cache, self._rng, self._errors = experiment, cache, rng, errors

    def everything(self) -> Graded:
        return self._graded(None)

    def budget(self, labels: int) -> Graded:
        return self._graded(self.draw(labels))

    def draw(self, labels: int) -> Draw | None:
        """The swaps that this many labels pay for. None stands for every pair."""
        if self._moved and labels >= self._experiment.pairs.height:
            return None
        order = self._order if labels < self._moved else self._order.moved_first()
        return order.take(labels if self._moved else 0)

    def pairs(self, draw: Draw | None) -> Indices:
        return np.arange(self._experiment.pairs.height) if draw is None else draw.pairs()

    def most_labels(self, cap: int | None = None) -> int:
        """The budget that gives the same delta as labelling every pair, or `cap` if that is less."""
        enough = max(exact_budget(self._moved), PILOT_LABELS)
        return min(cap or enough, enough)

    def until_mde(self, mde: float, alpha: float) -> Graded:
        """Extend the sample until it can detect `mde`. Stopping does not depend on the effect, so needs no alpha."""
        labels = PILOT_LABELS
        while labels < self._moved:
            graded = self.budget(labels)
            found = graded.effect(alpha)
            # More labels do not shrink the allowance for the labels' errors, which limits the MDE that they can reach.
            smallest = found.mde_of(found.estimate.scaled(1e12), alpha)
            shortfall = (found.mde or math.inf) / (mde if mde > smallest else _NEAR_ENOUGH * smallest)
            if shortfall <= 1:
                return graded
            labels = math.ceil(labels * min(max(shortfall**2, _LEAST_GROWTH), _MOST_GROWTH))
        return self.budget(self.most_labels())

    def until_verdict(self, margin: float, alpha: float, cap: int | None) -> tuple[Graded, float, bool]:
        """Extend the sample until more labels could not change the verdict.

        Also returns the alpha of the look at which it stopped, and whether it stopped early.
        """
        *early, last = plan_looks(self.most_labels(cap), alpha)
        for look in early:
            graded = self.budget(look.labels)
            found = graded.effect(look.alpha)
            tell(f"{look.labels:>9,} labels: lift {lift_range(found.lift_low, found.lift_high)}")
            segments = (graded.effect(look.alpha, rows) for *_, rows in segment_rows(self._experiment))
            if can_stop(found, segments, margin, look.alpha):
                return graded, look.alpha, True
        return self.budget(last.labels), last.alpha, False

    def _graded(self, draw: Draw | None) -> Graded:
        experiment, cache = self._experiment, self._cache
        graded = Graded(experiment, cache.ask(self.pairs(draw)), draw)
        if self._errors is None:
            return graded
        return replace(
            graded,
            grades=self._errors.calibrated(experiment, cache.table(), graded.grades),
            label_error=self._errors.label_error(experiment, cache.table(), cache.by_model),
        )

    @cached_property
    def _rankings(self) -> Rankings:
        return self._experiment.rankings.without_half_absent()

    @cached_property
    def _moved(self) -> int:
        return int(self._rankings.moved_pairs.sum())

    @cached_property
    def _order(self) -> PriorityOrder:
        experiment, among = self._experiment, Draw.everything(find_swaps(self._rankings))
        return queue(among, self._rankings, experiment.shares, self._rng, experiment.segment_numbers())
