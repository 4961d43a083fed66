"""The stratified mean of a value of each query, with an interval that holds for sparse and skewed values."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from relgauge.stats.arrays import ZERO, Floats, without_rounding
from relgauge.stats.design import Domain

ALPHA = 0.05
POWER = 0.8

# n observations can miss something that happens 3 times in n, and their spread then says nothing of it. So an interval
# has room for three more observations of these sizes.
_WORST_SWAP = 4.0  # grades
_BROKEN_LIST = 0.8  # sDCG, downwards
_TYPICAL_QUERY = 0.2  # sDCG. For draws of queries, only while few have changed
_ENOUGH_CHANGES = 9.5


@dataclass(frozen=True)
class Noise:
    """How far each query's value may be from its true one, because only some of its pairs or lists were seen."""

    variance: Floats
    third_moment: Floats
    df_term: Floats  # variance squared over its degrees of freedom
    step: Floats  # the most weight that one swap has, or would have had if drawn
    reach: Floats  # the largest error that any grades could give
    list_step: Floats  # the weight of one list of control, and of treatment; 0 if it is fixed

    def plus(self, other: "Noise", factor: float) -> "Noise":
        return replace(
            self,
            variance=self.variance + factor**2 * other.variance,
            third_moment=self.third_moment + factor**3 * other.third_moment,
            df_term=self.df_term + factor**4 * other.df_term,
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
    heaviest: float = 0.0  # the largest weight of a draw
    changes: float = 0.0  # the weight of the draws that changed, in such draws
    unseen_fall: float = 0.0  # what one swap or list that was not seen could take away
    unseen_rise: float = 0.0

    def _unseen(self, falling: bool) -> float:
        query = _TYPICAL_QUERY * self.heaviest * (self.changes < _ENOUGH_CHANGES)
        return max(query, self.unseen_fall if falling else self.unseen_rise)

    def scaled(self, ratio: float) -> "Estimate":
        """What to expect from `ratio` times as many draws, labels and lists."""
        shrunk = {name: getattr(self, name) / ratio for name in ("skew", "heaviest", "unseen_fall", "unseen_rise")}
        return replace(self, se=self.se / math.sqrt(ratio), df=self.df * ratio, changes=self.changes * ratio, **shrunk)

    def detectable(self, alpha: float = ALPHA) -> float:
        """The smallest true difference that is found 80% of the time."""
        room = -math.log(alpha) * max(self._unseen(True), self._unseen(False))
        return max(float(ndtri(1 - alpha / 2)) * self.se, room) + float(ndtri(POWER)) * self.se

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        """The hull of the t interval, a score interval that leans with the skew, and the least width."""
        if self.df <= 0:
            return -math.inf, math.inf
        t = float(stdtrit(self.df, 1 - alpha / 2))
        lean = t * t * self.skew
        leaning = math.hypot(t * self.se, lean)
        below, above = (max(t * self.se, -math.log(alpha) * self._unseen(falling)) for falling in (True, False))
        return self.value + min(-below, lean - leaning), self.value + max(above, lean + leaning)

    @property
    def p_value(self) -> float:
        """The two-sided t-test."""
        return self._tail(self.se)

    @property
    def conservative_p_value(self) -> float:
        """The smallest alpha whose interval leaves out zero."""
        leaning = math.sqrt(max(self.se**2 - 2 * self.skew * self.value, self.se**2))
        unseen = self._unseen(falling=self.value > 0)
        return max(self._tail(leaning), math.exp(-abs(self.value) / unseen) if unseen else 0.0)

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
    variance, third_moment, df_term = _between_draws(domain, domain.weight * without_rounding(rows - value))

    heaviest, fall, rise = float(domain.weight.max()), 0.0, 0.0
    changes = float((domain.weight * domain.repeats) @ (rows != 0)) / heaviest

    if noise := measure.noise:
        # Draws of one query share its noise, but the spread between draws counted it as if each had its own.
        own, shares = domain.queries, domain.shares
        counted = domain.by_query(domain.weight**2 * domain.stratum_unsampled[domain.stratum])
        variance += max(float((shares**2 - counted) @ noise.variance[own]), 0)
        third_moment += float((shares**3 - domain.by_query(domain.weight**3)) @ noise.third_moment[own])
        df_term += float(shares**4 @ noise.df_term[own])
        swap = unseen_swap(float((shares * noise.step[own]).max()), float(shares @ noise.reach[own]))
        # A list that stands for one draw alone is no more than a draw of a query.
        lists = np.maximum(shares * noise.list_step[:, own] - domain.by_query(domain.weight**2) / shares, 0)
        control, treatment = (lists @ shares).tolist()
        fall = max(swap, _BROKEN_LIST * treatment, _TYPICAL_QUERY * control)
        rise = max(swap, _BROKEN_LIST * control, _TYPICAL_QUERY * treatment)

    df = _design_df(domain)
    if df_term and df:
        df = min(df, max(variance**2 / df_term, 1))
    return Estimate(
        value, math.sqrt(variance), df, third_moment / variance if variance else 0.0, heaviest, changes, fall, rise
    )


def unseen_swap(step: float, reach: float = math.inf) -> float:
    return min(_WORST_SWAP * step, reach / -math.log(ALPHA))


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
