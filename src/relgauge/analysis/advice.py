"""For an inconclusive verdict: what makes the interval wide, and the cheapest step that would settle it.

Each step is tried on the assumption that the true effect is the one that was estimated.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from relgauge.analysis.results import Advice, Comparison
from relgauge.common.command_line import CommandLine
from relgauge.common.numbers import percent, rounded_up
from relgauge.labelling.budget import Graded
from relgauge.labelling.error_model import ErrorModel
from relgauge.stats.budget import exact_budget
from relgauge.stats.effect import Effect
from relgauge.stats.estimator import Estimate
from relgauge.stats.forecast import labels_needed

_HEADROOM = 1.4  # an interval this much narrower than the distance to a verdict reaches it about 80% of the time
_MOST_QUERIES = 100  # suggest at most this multiple of the run's queries
_VALIDATION_LABELS = 500
_VALIDATED_JUDGE_ERROR = 0.15  # the systematic error that a validation typically measures for a good judge
_CAUSES = {
    "unmeasured": "missing labels and absent queries",
    "budget": "labelling only a sample of the pairs",
    "queries": "the variation between queries",
    "label_noise": "noise in the labels of the most frequent queries, which count many times",
    "judge_error": "the allowance for the judge's systematic error, which more queries do not shrink",
}


class _Step(NamedTuple):
    name: Any  # one of `Advice.step`
    size: int | None
    sentence: str
    commands: list[CommandLine]


def advise(result: Comparison, graded: Graded, found: Effect, errors: ErrorModel, command: CommandLine) -> Advice:
    planner = _Planner(result, graded, found, errors, command)
    cause = planner.cause()
    step, size, sentence, commands = planner.cheapest_step()
    text = f"{_leaning(result)} Most of the interval's width comes from {_CAUSES[cause]}. {sentence}"
    return Advice(cause, step, size, text, " && ".join(map(str, commands)) or None)


def _leaning(result: Comparison) -> str:
    who = "The labels lean" if result.label_error and result.label_error.source == "people" else "The judge leans"
    lift = result.uncorrected.lift
    way = f"towards {'a gain' if lift > 0 else 'a drop'} ({percent(lift, signed=True)})" if lift else "neither way"
    if result.lift_low <= -0.8:
        return f"{who} {way}, and even a very large drop cannot be ruled out."
    return f"{who} {way}, and a drop of more than {percent(-result.lift_low)} is ruled out."


@dataclass(frozen=True)
class _Planner:
    result: Comparison
    graded: Graded
    found: Effect
    errors: ErrorModel
    command: CommandLine

    def cause(self) -> Any:
        estimate = self.found.estimate
        budgeted = self.result.labels_used + self.result.gaps.pairs < self.result.pairs_moved
        sampling = self._half_width(replace(estimate, label_noise=0.0, systematic=0.0))
        parts = {
            "unmeasured": self.found.unmeasured,
            "budget" if budgeted and estimate.subsampling**2 >= estimate.se**2 / 2 else "queries": sampling,
            "label_noise": 1.96 * estimate.label_noise,
            "judge_error": estimate.systematic,
        }
        return max(parts, key=parts.__getitem__)

    def cheapest_step(self) -> _Step:
        """Machine time is cheaper than people's, and a validation is cheaper than a large audit."""
        if self.cause() == "unmeasured" or self._half_width(self.found.estimate) < self._distance:
            return self._fill_missing_data()
        if step := self._larger_budget() or self._more_queries():
            return step
        audit = self._audit()
        if audit and (audit.size or 0) <= _VALIDATION_LABELS:
            return audit
        return self._validation() or audit or self._last_resort()

    def _fill_missing_data(self) -> _Step:
        result, options = self.result, self.command.options
        if result.coverage.absent_queries and result.coverage.absent == "bound":
            return _Step(
                "measure", None, "Collect the queries that an arm lacks, or say with --absent what they mean.", []
            )
        if result.gaps.pairs and not self._by_model:
            filled = self.command.with_options(judge="default", items=options.get("items", "items.csv"))
            return _Step("measure", result.gaps.pairs, "Label the missing pairs, or let a judge label them:", [filled])
        if result.level_guessed:
            budget = result.labels_used + 100
            return _Step(
                "budget", budget, "About 100 more labels would measure control's score:", [self._with_budget(budget)]
            )
        if result.gaps.pairs:
            return _Step(
                "measure",
                result.gaps.pairs,
                "Fix what kept the missing pairs from being labelled, and run again.",
                [],
            )
        return self._last_resort()

    def _larger_budget(self) -> _Step | None:
        result, estimate = self.result, self.found.estimate
        if self.graded.draw is None or result.labels_used + result.gaps.pairs >= result.pairs_moved:
            return None
        between_queries = max(estimate.se**2 - estimate.subsampling**2, 0)

        def half_width(labels: int) -> float:
            more = estimate.scaled(labels / max(result.labels_used, 1))
            share_left = 1 - labels / result.pairs_moved
            return self._half_width(replace(more, se=math.sqrt(between_queries + share_left * more.subsampling**2)))

        labels = self._smallest_size(half_width, 2 * result.labels_used + 1, result.pairs_moved)
        # A small budget estimates the variance between queries poorly, so labelling every pair may still settle it.
        floor = math.hypot(1.96 * estimate.label_noise, estimate.systematic)
        if labels is None and (self.cause() != "budget" or floor >= self._distance + 1.96 * estimate.subsampling):
            return None
        budget = min(rounded_up(labels or result.pairs_moved), exact_budget(result.pairs_moved))
        return _Step(
            "budget", budget, f"A budget of about {budget:,} labels should settle it:", [self._with_budget(budget)]
        )

    def _more_queries(self) -> _Step | None:
        if self.result.weighting == "log" or not (draws := self._draws_for(self.found.estimate, _MOST_QUERIES)):
            return None
        sentence = f"About {draws:,} queries, in place of {self.result.draws:,}, should settle it. For their cost:"
        return _Step("queries", draws, sentence, self._commands_for_saved_run("power", size=draws))

    def _audit(self) -> _Step | None:
        graded, validation = self.graded, self.errors.validation
        if not self._by_model:
            return None
        known: dict[str, Any] = {"slope": 1.0, "residual_sd": validation.residual_sd} if validation else {}
        if graded.label_error and self.errors.overlap:  # People have labelled the pairs that get no allowance.
            known["known"] = graded.label_error.systematic == 0
        run = graded.experiment.design, graded.rankings.without_half_absent(), graded.grades, graded.draw
        for half_width, verb in ((self._distance / _HEADROOM, "should"), (self._distance, "may")):
            if labels := labels_needed(*run, half_width, self._alpha, **known):
                size = rounded_up(labels)
                sentence = f"An audit, in which people label about {size:,} pairs, {verb} settle it:"
                return _Step("audit", size, sentence, self._commands_for_saved_run("audit", size=size))
        return None

    def _validation(self) -> _Step | None:
        estimate, command = self.found.estimate, self.command
        if not (self._by_model and estimate.systematic) or {"validation", "judge_error"} & command.options.keys():
            return None
        shrunk = estimate.systematic * _VALIDATED_JUDGE_ERROR / self.errors.judge_error
        if self._half_width(replace(estimate, systematic=shrunk)) >= self._distance:
            return None
        judge = ("judge", "judged", "items", "queries", "scale", "judged_scale", "guideline", "image_size", "columns")
        validate = command.another("validate", "human.csv", keep=judge, out="validation")
        if "judged" not in command.options and self.result.whose == "labels":
            validate = validate.with_options(judged=command.options.get("labels"))
        sentence = (
            f"If the judge is a good one, a validation would shrink that allowance enough to settle it, and serves "
            f"later runs too. With about {_VALIDATION_LABELS} of people's labels in human.csv:"
        )
        again = command.with_options(validation="validation/validation.json")
        return _Step("validation", _VALIDATION_LABELS, sentence, [validate, again])

    def _last_resort(self) -> _Step:
        """The advice when no single step is enough, or the effect is so near the margin that it takes many queries."""
        estimate, result = self.found.estimate, self.result
        if result.weighting == "log" and not self._by_model:
            sentence = "Have several people label the most frequent queries: their mean label has less noise."
            return _Step("measure", None, sentence, [])
        draws = self._draws_for(replace(estimate, systematic=0.0, label_noise=0.0), 10**6)
        many = f"about {draws:,} queries" if draws and result.weighting != "log" else "more queries"
        if not self._by_model:
            commands = self._commands_for_saved_run("power", size=draws) if draws else []
            return _Step(
                "queries",
                draws,
                f"It would take {many} to settle it{'. For their cost:' if draws else '.'}",
                commands,
            )
        sentence = f"It would take {many} and an audit to settle it. For what an audit of this run would give:"
        return _Step("queries_and_audit", draws, sentence, self._commands_for_saved_run("audit"))

    def _draws_for(self, estimate: Estimate, most: int) -> int | None:
        now = self.result.draws
        draws = self._smallest_size(lambda draws: self._half_width(estimate.scaled(draws / now)), now + 1, most * now)
        return draws and rounded_up(draws)

    def _smallest_size(self, half_width: Callable[[int], float], least: int, most: int) -> int | None:
        """The smallest size at which the interval is narrow enough."""
        wanted = self._distance / _HEADROOM
        size = least + bisect_left(range(least, most + 1), True, key=lambda size: half_width(size) <= wanted)
        return size if size <= most else None

    def _half_width(self, estimate: Estimate) -> float:
        low, high = estimate.interval(self._alpha)
        return estimate.value - low if self._distance > -self.found.delta else high - estimate.value

    def _with_budget(self, labels: int) -> CommandLine:
        return self.command.with_options(budget=labels, mde=None, until=None)

    def _commands_for_saved_run(self, name: str, **options: Any) -> list[CommandLine]:
        """A command that reads the run's folder, after one that writes the folder if this run kept none."""
        if self.result.out:
            return [self.command.another(name, self.result.out, **options)]
        keep = self.command.with_options(out="run", gate=None, fail_on=None)
        return [keep, self.command.another(name, "run", **options)]

    @property
    def _distance(self) -> float:
        """From the estimate to the further of the two thresholds: minus the margin for a pass, and zero for harm."""
        return max(self.found.delta + self.result.margin * self.found.control, -self.found.delta)

    @property
    def _alpha(self) -> float:
        return 1 - self.result.confidence

    @property
    def _by_model(self) -> bool:
        return self.result.label_error is not None and self.result.label_error.source != "people"
