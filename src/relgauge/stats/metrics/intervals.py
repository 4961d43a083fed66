"""Confidence intervals for the mean of a metric, and for its difference between two arms."""

from dataclasses import dataclass, replace
from typing import Self

from relgauge.stats.arrays import ZERO
from relgauge.stats.design import Domain
from relgauge.stats.estimator import Estimate, Measure, estimate, mean
from relgauge.stats.measures import Bounded

_FEW_CHANGES = 10


@dataclass(frozen=True)
class MetricValue:
    """A mean and its confidence interval. If it is not `exact`, missing labels or lists only bound the mean."""

    name: str
    value: float  # where it is not exact, an estimate between `low` and `high`
    ci_low: float
    ci_high: float
    exact: bool
    low: float  # the lowest and the highest that the mean could be, whatever the missing labels and lists are
    high: float

    @classmethod
    def of_level(cls, name: str, scores: Bounded, domain: Domain, least: float = 0.0) -> Self:
        """Scores run from `least` to 1. The interval allows for three unobserved draws at either extreme."""

        def interval(measure: Measure) -> tuple[float, float]:
            found = estimate(domain, measure)
            fall = max(found.unseen_fall, found.unseen_rise, found.max_weight) * (found.value - least)
            rise = max(found.unseen_fall, found.unseen_rise, found.max_weight) * (1 - found.value)
            return replace(found, max_weight=0.0, systematic=0.0, unseen_fall=fall, unseen_rise=rise).interval()

        lower = interval(scores.low)
        upper = lower if scores.high is scores.low else interval(scores.high)
        return cls._of(name, scores, domain, max(lower[0], least), min(upper[1], 1.0))

    @classmethod
    def of_difference(cls, name: str, differences: Bounded, domain: Domain, alpha: float, step: float | None) -> Self:
        """`step` is the rule of three's change for one unobserved query. None keeps the default, which suits sDCG."""
        low, high = (_with_rule_of_three(estimate(domain, end), step) for end in (differences.low, differences.high))
        return cls._of(name, differences, domain, max(low.interval(alpha)[0], -1.0), min(high.interval(alpha)[1], 1.0))

    @classmethod
    def _of(cls, name: str, scores: Bounded, domain: Domain, ci_low: float, ci_high: float) -> Self:
        value = round(mean(domain, scores.point), 14)
        low, high = (
            value if end is scores.point else round(mean(domain, end), 14) for end in (scores.low, scores.high)
        )
        return cls(name, value, min(ci_low, low), max(ci_high, high), high - low < ZERO, low, high)


def _with_rule_of_three(found: Estimate, step: float | None) -> Estimate:
    if step is None or found.changes >= _FEW_CHANGES:
        return found
    room = step * found.max_weight
    return replace(found, unseen_fall=max(found.unseen_fall, room), unseen_rise=max(found.unseen_rise, room))
