"""The stratified mean of a value of each query, with an interval that holds for sparse and skewed values."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from relgauge.stats.arrays import ZERO, Floats, without_rounding
from relgauge.stats.design import Domain

ALPHA = 0.05

# Where few observations changed, or few of them all, their spread says too little, and the interval gets a least
# width: room for a few more changes than were seen, each of a typical size.
_ENOUGH_CHANGES = 10
_ENOUGH_SHARE = 0.2
_TYPICAL_QUERY_CHANGE = 0.2  # sDCG
_TYPICAL_GRADE_CHANGE = 2.0


def critical_value(df: float, alpha: float = ALPHA) -> float:
    return float(stdtrit(df, 1 - alpha / 2))


@dataclass(frozen=True)
class Noise:
    """How far each query's value may be from its true one, because only some of its pairs or lists were seen."""

    variance: Floats
    third_moment: Floats
    wobble: Floats  # variance squared over its degrees of freedom
    changes: Floats  # the weight of the drawn pairs that showed a difference
    step: Floats  # the most weight that one pair has, or would have had if drawn
    reach: Floats  # the largest error that any grades could give

    def plus(self, other: "Noise", factor: float) -> "Noise":
        return Noise(
            self.variance + factor**2 * other.variance,
            self.third_moment + factor**3 * other.third_moment,
            self.wobble + factor**4 * other.wobble,
            self.changes,
            self.step,
            self.reach,
        )


@dataclass(frozen=True)
class Measure:
    """An unbiased value for each query."""

    value: Floats
    noise: Noise | None = None

    def plus(self, other: "Measure", factor: float) -> "Measure":
        noise = self.noise.plus(other.noise, factor) if self.noise and other.noise else self.noise
        return Measure(self.value + factor * other.value, noise)


@dataclass(frozen=True)
class Estimate:
    value: float
    se: float
    df: float
    skew: float  # third moment over variance
    unseen: float  # what one more change of a typical size would add, where few were seen

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        """The hull of the t interval, a score interval that leans with the skew, and the least width."""
        if self.df <= 0:
            return -math.inf, math.inf
        t = critical_value(self.df, alpha)
        lean = t * t * self.skew
        leaning = math.hypot(t * self.se, lean)
        even = max(t * self.se, -math.log(alpha) * self.unseen)
        return self.value + min(-even, lean - leaning), self.value + max(even, lean + leaning)

    @property
    def p_value(self) -> float:
        """The two-sided t-test."""
        return self._tail(self.se)

    @property
    def guarded_p_value(self) -> float:
        """The smallest alpha whose interval leaves out zero."""
        leaning = math.sqrt(max(self.se**2 - 2 * self.skew * self.value, self.se**2))
        return max(self._tail(leaning), math.exp(-abs(self.value) / self.unseen) if self.unseen else 0.0)

    def _tail(self, se: float) -> float:
        if self.df <= 0 or not self.value:
            return 1.0
        return float(2 * stdtr(self.df, -abs(self.value) / se)) if se else 0.0


def mean(domain: Domain, measure: Measure) -> float:
    value = float(domain.shares @ measure.value[domain.queries])
    return 0.0 if abs(value) < ZERO else value


def estimate(domain: Domain, measure: Measure) -> Estimate:
    value = mean(domain, measure)
    rows = without_rounding(measure.value[domain.queries])[domain.member]
    variance, third_moment, wobble = _between_draws(domain, domain.weight * without_rounding(rows - value))

    heaviest = domain.weight.max()
    changed = (domain.weight * domain.repeats) @ (rows != 0)
    sparse = changed < max((_ENOUGH_CHANGES - 0.5) * heaviest, _ENOUGH_SHARE)
    unseen = _TYPICAL_QUERY_CHANGE * heaviest if sparse else 0.0

    if noise := measure.noise:
        # Draws of one query share its noise, but the spread between draws counted it as if each had its own.
        own, shares = domain.queries, domain.shares
        counted = domain.by_query(domain.weight**2 * domain.stratum_unsampled[domain.stratum])
        variance += max(float((shares**2 - counted) @ noise.variance[own]), 0)
        third_moment += float((shares**3 - domain.by_query(domain.weight**3)) @ noise.third_moment[own])
        wobble += float(shares**4 @ noise.wobble[own])
        step = (shares * noise.step[own]).max()
        if shares @ noise.changes[own] < _ENOUGH_CHANGES * step:
            unseen = max(unseen, min(_TYPICAL_GRADE_CHANGE * step, shares @ noise.reach[own] / -math.log(ALPHA)))

    df = _design_df(domain)
    if wobble and df:
        df = min(df, max(variance**2 / wobble, 1))
    return Estimate(value, math.sqrt(variance), df, float(third_moment / variance) if variance else 0.0, float(unseen))


def _between_draws(domain: Domain, contributions: Floats) -> tuple[float, float, float]:
    draws = domain.stratum_draws
    totals = domain.by_stratum(contributions)
    # A stratum of one draw has no spread of its own, so it is measured from the overall mean.
    centres = np.where(draws > 1, totals / draws, 0)
    centred = contributions - centres[domain.stratum]
    outside = draws - domain.by_stratum(np.ones_like(centred))
    df = np.maximum(draws - 1, 1)
    squares = centred * centred
    variances = (domain.by_stratum(squares) + outside * centres**2) * draws / df * domain.stratum_unsampled
    third_moment = (domain.by_stratum(squares * centred) - outside * centres**3).sum()
    from_weights = ((totals * domain.stratum_cv) ** 2).sum()
    return float(variances.sum() + from_weights), float(third_moment), float((variances**2 / df).sum())


def _design_df(domain: Domain) -> float:
    """Satterthwaite's degrees of freedom if all strata spread alike: a tiny stratum can look quiet by luck."""
    variances = domain.by_stratum(domain.weight**2)
    df = variances.sum() ** 2 / (variances**2 / np.maximum(domain.stratum_draws - 1, 1)).sum()
    return float(min(df, domain.repeats.sum() - 1))
