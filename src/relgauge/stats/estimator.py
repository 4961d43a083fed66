"""The stratified mean of a per-query value, with a confidence interval that holds for sparse and skewed values."""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy  # loads scipy.special on first use, which a command that only opens a result never reaches

from relgauge.stats.arrays import ZERO, Floats, without_rounding
from relgauge.stats.design import Domain

ALPHA = 0.05
POWER = 0.8

# The rule of three: a sample of n can miss an event whose rate is up to 3 in n, and the sample variance does not show
# that. So a confidence interval is at least wide enough for three unobserved events of these sizes.
_WORST_SWAP = 4.0  # the largest difference between two grades
_BROKEN_LIST = 0.8  # the largest drop in one list's sDCG
_TYPICAL_QUERY = 0.2  # a typical change in a query's sDCG
_ENOUGH_CHANGES = 9.5  # once ten draws have changed, no allowance is made for unobserved queries


@dataclass(frozen=True)
class Noise:
    """The within-query sampling error of each query's value, when only some of its pairs or lists were observed."""

    variance: Floats
    third_moment: Floats
    df_term: Floats  # variance squared over its degrees of freedom, for Satterthwaite's formula
    step: Floats  # the largest inverse-probability weight of any of the query's swaps, drawn or not
    largest_error: Floats  # an upper bound for the query's estimation error, whatever the grades are
    list_step: Floats  # [arm, query]: the weight of one list; 0 if the arm is not personalised

    def plus(self, other: "Noise", factor: float) -> "Noise":
        return replace(
            self,
            variance=self.variance + factor**2 * other.variance,
            third_moment=self.third_moment + factor**3 * other.third_moment,
            df_term=self.df_term + factor**4 * other.df_term,
        )


@dataclass(frozen=True)
class QueryError:
    """The error that wrong labels cause in each query's value. See `label_error.py`."""

    variance: Floats
    systematic: Floats


@dataclass(frozen=True)
class Measure:
    """An unbiased estimate of each query's value."""

    value: Floats
    noise: Noise | None = None
    label_error: QueryError | None = None

    def plus(self, other: "Measure", factor: float) -> "Measure":
        noise = self.noise.plus(other.noise, factor) if self.noise and other.noise else self.noise
        return replace(self, value=self.value + factor * other.value, noise=noise)


@dataclass(frozen=True)
class Estimate:
    """An estimated mean, with everything that its confidence interval needs."""

    value: float
    se: float  # the standard error from sampling alone
    df: float
    skew: float  # third moment over variance
    max_weight: float = 0.0  # the largest weight of any one draw
    changes: float = 0.0  # the effective number of draws that changed: their total weight over that largest one
    unseen_fall: float = 0.0  # how much one unobserved swap or list could lower the mean
    unseen_rise: float = 0.0  # and how much one could raise it
    label_noise: float = 0.0  # the standard error from noise in the labels of queries that were drawn repeatedly
    systematic: float = 0.0  # the allowance for the judge's systematic error, as a half-width
    subsampling: float = 0.0  # the part of `se` that comes from seeing only some of the queries' pairs or lists

    def scaled(self, ratio: float) -> "Estimate":
        """The estimate expected from `ratio` times as many draws, labels and lists. Label errors do not shrink."""
        shrunk = {name: getattr(self, name) / ratio for name in ("skew", "max_weight", "unseen_fall", "unseen_rise")}
        shrunk |= {name: getattr(self, name) / math.sqrt(ratio) for name in ("se", "subsampling")}
        return replace(self, df=self.df * ratio, changes=self.changes * ratio, **shrunk)

    def detectable(self, alpha: float = ALPHA) -> float:
        """The minimum detectable effect: the smallest true difference that is found 80% of the time."""
        rule_of_three = -math.log(alpha) * max(self._unseen(True), self._unseen(False))
        half_width = math.hypot(
            max(float(scipy.special.ndtri(1 - alpha / 2)) * self._total_se, rule_of_three), self.systematic
        )
        return half_width + float(scipy.special.ndtri(POWER)) * self._total_se

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        """On each side the widest of the t interval, a skew-corrected score interval and the rule of three.

        The allowance for the judge's systematic error is then added in quadrature.
        """
        if self.df <= 0:
            return -math.inf, math.inf
        t = float(scipy.special.stdtrit(self.df, 1 - alpha / 2))
        half_width, shift = t * self._total_se, t * t * self._total_skew
        skewed = math.hypot(half_width, shift)
        below = max(half_width, skewed - shift, -math.log(alpha) * self._unseen(falling=True))
        above = max(half_width, skewed + shift, -math.log(alpha) * self._unseen(falling=False))
        return self.value - math.hypot(below, self.systematic), self.value + math.hypot(above, self.systematic)

    @property
    def p_value(self) -> float:
        """The two-sided t-test, which takes the labels as exact."""
        return self._t_test(abs(self.value), self.se)

    @property
    def conservative_p_value(self) -> float:
        """The smallest alpha at which the confidence interval excludes zero."""
        distance = math.sqrt(max(self.value**2 - self.systematic**2, 0))
        variance = self._total_se**2 + max(-2 * self._total_skew * math.copysign(distance, self.value), 0)
        unseen = self._unseen(falling=self.value > 0)
        return max(self._t_test(distance, math.sqrt(variance)), math.exp(-distance / unseen) if unseen else 0.0)

    @property
    def _total_se(self) -> float:
        return math.hypot(self.se, self.label_noise)

    @property
    def _total_skew(self) -> float:
        return self.skew * (self.se / self._total_se) ** 2 if self.label_noise else self.skew

    def _unseen(self, falling: bool) -> float:
        """For the rule of three: how much one unobserved event could lower or raise the mean."""
        query = _TYPICAL_QUERY * self.max_weight * (self.changes < _ENOUGH_CHANGES)
        return max(query, self.unseen_fall if falling else self.unseen_rise)

    def _t_test(self, distance: float, se: float) -> float:
        if self.df <= 0 or not distance:
            return 1.0
        return float(2 * scipy.special.stdtr(self.df, -distance / se)) if se else 0.0


def mean(domain: Domain, measure: Measure) -> float:
    value = float(domain.shares @ measure.value[domain.queries])
    return 0.0 if abs(value) < ZERO else value


def estimate(domain: Domain, measure: Measure) -> Estimate:
    """The weighted mean of `measure` over the domain, with its errors between queries and within them."""
    value, own, shares = mean(domain, measure), domain.queries, domain.shares
    rows = without_rounding(measure.value[own])[domain.member]
    variance, third_moment, df_term = _between_draws(domain, domain.weight * without_rounding(rows - value))
    max_weight = float(domain.weight.max())
    parts = {"max_weight": max_weight, "changes": float((domain.weight * domain.repeats) @ (rows != 0)) / max_weight}

    if error := measure.label_error:
        parts["label_noise"] = math.sqrt(_repeated_draw_variance(domain, error.variance))
        parts["systematic"] = float(shares @ error.systematic[own])
    if noise := measure.noise:
        variance += _repeated_draw_variance(domain, noise.variance)
        third_moment += float((shares**3 - domain.by_query(domain.weight**3)) @ noise.third_moment[own])
        df_term += float(shares**4 @ noise.df_term[own])
        swap = unseen_swap(float((shares * noise.step[own]).max()), float(shares @ noise.largest_error[own]))
        # A list that represents a single draw is already covered by the allowance for unobserved queries.
        lists = np.maximum(shares * noise.list_step[:, own] - domain.by_query(domain.weight**2) / shares, 0)
        control, treatment = (lists @ shares).tolist()
        parts["unseen_fall"] = max(swap, _BROKEN_LIST * treatment, _TYPICAL_QUERY * control)
        parts["unseen_rise"] = max(swap, _BROKEN_LIST * control, _TYPICAL_QUERY * treatment)
        parts["subsampling"] = math.sqrt(shares**2 @ noise.variance[own])

    df = _design_df(domain)
    if df_term and df:
        df = min(df, max(variance**2 / df_term, 1))
    return Estimate(value, math.sqrt(variance), df, third_moment / variance if variance else 0.0, **parts)


def unseen_swap(step: float, largest_error: float = math.inf) -> float:
    """How much one unobserved swap of weight `step` could move the mean. Three cannot exceed `largest_error`."""
    return min(_WORST_SWAP * step, largest_error / -math.log(ALPHA))


def _repeated_draw_variance(domain: Domain, variances: Floats) -> float:
    """The variance to add because all draws of one query share the same error.

    The variance between draws treats their errors as independent, and so counts only part of it.
    """
    counted = domain.by_query(domain.weight**2 * domain.stratum_unsampled[domain.stratum])
    return max(float((domain.shares**2 - counted) @ variances[domain.queries]), 0)


def _between_draws(domain: Domain, contributions: Floats) -> tuple[float, float, float]:
    """The stratified variance of the mean, its third moment, and the denominator of Satterthwaite's formula."""
    draws = domain.stratum_draws
    totals = domain.by_stratum(contributions)
    # A stratum with one draw has no variance of its own, so its deviation is taken from the overall mean.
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
    """Satterthwaite's degrees of freedom under equal variances, since a tiny stratum's can be low by chance."""
    variances = domain.by_stratum(domain.weight**2)
    df = variances.sum() ** 2 / (variances**2 / np.maximum(domain.stratum_draws - 1, 1)).sum()
    return float(min(df, domain.repeats.sum() - 1))
