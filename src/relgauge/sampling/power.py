"""Power analysis: the variance and cost of other samples of the same searches, estimated from one run."""

import math
from dataclasses import dataclass

import numpy as np

from relgauge.stats.allocation import draw_by_volume
from relgauge.stats.arrays import ZERO, Floats, Indices, mean_by, sum_by
from relgauge.stats.design import Design
from relgauge.stats.estimator import Estimate, Measure, estimate, mean


@dataclass(frozen=True)
class StratumMoments:
    """A value's mean and variance in each stratum, and the strata's shares of the searches."""

    shares: Floats
    means: Floats
    variances: Floats

    @classmethod
    def of(cls, design: Design, stratum: Indices, values: Floats) -> StratumMoments:
        stratum, values = np.unique(stratum, return_inverse=True)[1], values[design.query]
        weights = design.weight * design.repeats
        totals = sum_by(stratum, weights, 0)
        means = mean_by(stratum, values, weights, 0)
        # Bessel's correction, or finer strata would always look better. A lone draw gets the overall variance.
        freedom = 1 - sum_by(stratum, weights * design.weight, 0) / totals**2
        overall = np.average((values - np.average(values, weights=weights)) ** 2, weights=weights)
        squares = mean_by(stratum, (values - means[stratum]) ** 2, weights, 0)
        variances = np.where(freedom > ZERO, squares / np.maximum(freedom, ZERO), overall)
        return cls(totals / totals.sum(), means, variances)

    def stratified(self, allocation: Floats | None = None) -> float:
        """The variance of the stratified mean, times the size. The default allocation is proportional."""
        return float(self.shares**2 / (self.shares if allocation is None else allocation) @ self.variances)

    def neyman(self) -> float:
        return float(self.shares @ np.sqrt(self.variances)) ** 2

    def unweighted(self, allocation: Floats) -> tuple[float, float]:
        """The variance and the bias of taking a stratified sample for a simple random one."""
        centre = allocation @ self.means
        variance = allocation @ (self.variances + (self.means - centre) ** 2)
        return float(variance), float(centre - self.shares @ self.means)


def normal_mde(variance: float, size: int, level: float) -> float:
    return Estimate(0, math.sqrt(variance / size), math.inf, 0).detectable() / level


def two_sample_mde(variance: float, size: int, level: float) -> float:
    """The paper's equation 3, which holds where each arm has queries of its own."""
    return normal_mde(2 * variance, size, level)


def distinct_cost(costs: Floats, draws: Floats, ratio: float) -> float:
    """The expected cost of `ratio` times as many draws, where a query is paid for once however often it is drawn.

    Beyond the present size, new queries are assumed to keep arriving at the current rate, which overestimates.
    """
    if ratio <= 1:
        return float(costs @ (1 - (1 - ratio) ** draws))
    return float(costs.sum() + (ratio - 1) * costs[draws == 1].sum())


def false_positive_rate(design: Design, values: Floats, size: int, trials: int, rng: np.random.Generator) -> float:
    """An A/A test: the share of resamples whose interval leaves out the mean that they were drawn around."""
    measure, volumes = Measure(values), design.weight * design.repeats
    truth = mean(design.domain(), measure)
    strata = [np.flatnonzero(design.stratum == stratum) for stratum in np.unique(design.stratum)]
    draws = [max(round(size * design.repeats[rows].sum() / design.repeats.sum()), 2) for rows in strata]
    picks = [
        rows[draw_by_volume(volumes[rows], n * trials, rng)].reshape(trials, n)
        for rows, n in zip(strata, draws, strict=True)
    ]
    stratum = np.repeat(np.arange(len(strata)), draws)
    weight = np.repeat([volumes[rows].sum() / n for rows, n in zip(strata, draws, strict=True)], draws)
    resampled = Design.of(np.arange(len(stratum)), stratum=stratum, weight=weight).domain()
    intervals = [estimate(resampled, Measure(values[design.query[rows]])).interval() for rows in np.hstack(picks)]
    return float(np.mean([not low - ZERO <= truth <= high + ZERO for low, high in intervals]))
