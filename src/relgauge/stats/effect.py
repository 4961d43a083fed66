"""The treatment's effect on all queries or on a segment: delta, lift, confidence intervals and the verdict."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from relgauge.stats.arrays import ZERO, Floats, Indices
from relgauge.stats.design import Design, Domain
from relgauge.stats.estimator import ALPHA, Estimate, Measure, estimate, mean
from relgauge.stats.measures import Bounded, Measures
from relgauge.stats.metric import LOWEST_SDCG
from relgauge.stats.rankings import Rankings

Verdict = Literal["improved", "no_harm", "harmed", "inconclusive"]
PASSING = ("improved", "no_harm")

_RULE_OF_THREE = 3


@dataclass(frozen=True)
class Effect:
    """Point estimates use the queries that both arms have. Intervals also allow for absent queries and labels."""

    control: float
    delta: float
    se: float | None  # None for a single draw
    ci_low: float
    ci_high: float
    measured_low: float  # the interval with no allowance for missing labels and absent queries
    measured_high: float
    p_value: float
    conservative_p_value: float  # unlike `p_value`, it makes the same allowances as the confidence interval
    lift: float | None  # None if no query is in both arms
    lift_low: float
    lift_high: float
    mde: float | None  # the minimum detectable effect, as a lift
    estimate: Estimate
    unmeasured: float  # the most that missing labels and absent queries could move delta

    def verdict(self, margin: float) -> Verdict:
        """`margin` is the non-inferiority margin, as a share of control's sDCG."""
        if self.ci_low > ZERO:
            return "improved"
        if self.ci_low > -ZERO or self.lift_low > -margin:
            return "no_harm"
        return "harmed" if self.ci_high < -ZERO else "inconclusive"

    def mde_of(self, estimate: Estimate, alpha: float = ALPHA) -> float:
        """The minimum detectable effect, as a lift, if this experiment had the errors of `estimate`."""
        return (estimate.detectable(alpha) + self.unmeasured) / self.control


def effect(
    design: Design, rankings: Rankings, measures: Measures, alpha: float = ALPHA, rows: Indices | None = None
) -> Effect:
    """The effect on these `rows` of the design, or on all of them."""
    whole, rows = rows is None, np.arange(len(design.query)) if rows is None else rows
    present = rows[~rankings.absent[design.query[rows]]]
    domain = design.domain(rows)
    measured = design.domain(present) if 0 < len(present) < len(rows) else domain
    delta, level = measures.delta, measures.level

    point = estimate(measured, delta.point)
    if whole and measured.repeats.sum() > _RULE_OF_THREE and not rankings.without_half_absent().moves.any():
        # No list changed, so delta is exactly 0 and the rule of three is not applied.
        point = replace(point, max_weight=0.0)
    if not len(present):  # No query is in both arms. Absent lists count as empty, which would look like an effect.
        point = replace(point, value=0.0, df=0)
    all_measured = measured is domain and delta.low is delta.high
    low, high = (point if all_measured else estimate(domain, end) for end in (delta.low, delta.high))
    measured_low, measured_high = np.clip(point.interval(alpha), -1, 1).tolist()
    ci_low = max(min(low.interval(alpha)[0], measured_low), -1.0)
    ci_high = min(max(high.interval(alpha)[1], measured_high), 1.0)

    bounds_agree_in_sign = low.value * high.value > 0
    control = min(max(mean(measured, level.point), LOWEST_SDCG), mean(measured, measures.ceiling))
    found = Effect(
        control=control,
        delta=point.value,
        se=point.se if point.df > 0 else None,
        ci_low=ci_low,
        ci_high=ci_high,
        measured_low=measured_low,
        measured_high=measured_high,
        p_value=max(end.p_value for end in (low, point, high)) if bounds_agree_in_sign else 1.0,
        conservative_p_value=max(end.conservative_p_value for end in (low, point, high))
        if bounds_agree_in_sign
        else 1.0,
        lift=point.value / control if len(present) else None,
        lift_low=_lift_limit(domain, delta.low, level, ci_low, 0, alpha),
        lift_high=_lift_limit(domain, delta.high, level, ci_high, 1, alpha),
        mde=None,
        estimate=point,
        unmeasured=max(point.value - low.value, high.value - point.value, 0.0),
    )
    if point.df <= 0:
        return found
    mde = found.mde_of(point, alpha)
    if found.unmeasured and found.lift is not None:  # The MDE must be no less than the interval's half-width.
        mde = max(mde, found.lift - found.lift_low, found.lift_high - found.lift)
    return replace(found, mde=mde)


def _lift_limit(domain: Domain, delta: Measure, level: Bounded, end: float, side: int, alpha: float) -> float:
    """Turn one end of delta's confidence interval into that end of the lift's: `side` 0 is lower, and 1 upper.

    One step of Fieller's method adds the sampling error of control's level, which is the lift's denominator.
    """
    if abs(end) < ZERO:
        return 0.0
    away_from_zero = (end < 0) == (side == 0)
    divisor = level.low if away_from_zero else level.high
    control = max(mean(domain, divisor), LOWEST_SDCG)
    lift = end / control
    if abs(end) < 1:
        step = estimate(domain, delta.plus(divisor, -lift)).interval(alpha)[side] / control
        # The step only ever widens the interval. No level is above 1, so no lift is nearer to zero than its delta.
        lift = min(lift + step, lift) if side == 0 else max(lift + step, lift)
        lift = min(lift, end) if end < 0 else max(lift, end)
    return min(max(lift, -1.0), 1 / LOWEST_SDCG - 1)


def benjamini_hochberg(p_values: Floats) -> Floats:
    order = np.argsort(p_values)
    scaled = p_values[order] * len(order) / np.arange(1, len(order) + 1)
    q_values = np.empty(len(order))
    q_values[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return q_values
