"""Ordinal logistic regression: a weighted sum of signals, and the thresholds (cuts) between levels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from relgauge.stats.arrays import Floats, Indices

LEAST_CHANCE = 1e-9
_INTERCEPT_PENALTY = 1.0  # a normal prior with a standard deviation of one logit
_SCALE_PENALTY = 1.0  # keeps the scale finite when the weights separate the levels perfectly


class Ordinal(NamedTuple):
    weights: Floats  # for the first of the signals; the rest are not read
    cuts: Floats

    def chances(self, signals: NDArray[np.floating]) -> Floats:
        """[pairs, levels]"""
        # Not a matrix product, whose rounding would depend on the batch.
        return level_shares((signals[:, : len(self.weights)] * self.weights).sum(axis=1), self.cuts)


def level_shares(sums: Floats, cuts: Floats) -> Floats:
    return np.diff(_logistic(cuts - sums[:, None]), prepend=0, append=1, axis=1).clip(LEAST_CHANCE)


def fit_within_groups(
    signals: NDArray[np.floating], targets: NDArray[np.floating], penalties: Floats, groups: Indices
) -> Ordinal:
    """Weights that explain the differences within each group, with a scale and cuts for groups not yet seen."""
    weights = fit_ordinal(signals, targets, penalties, groups).weights
    scale, cuts = fit_ordinal((signals @ weights.astype(signals.dtype))[:, None], targets, np.full(1, _SCALE_PENALTY))
    return Ordinal(weights * scale, cuts)


def fit_ordinal(
    signals: NDArray[np.floating], targets: NDArray[np.floating], penalties: Floats, groups: Indices | None = None
) -> Ordinal:
    """`targets` is [pairs, levels], and a row's sum is its weight. A weight w costs its penalty x w^2 / 2.

    `groups` numbers each pair's group. Each group then has a random intercept, which is not returned.
    """
    from scipy.optimize import minimize

    # Centred and scaled by each direction's curvature, the search takes tens of steps and not thousands.
    centre = signals.mean(axis=0)
    scales = (signals.var(axis=0) * targets.sum() / 4 + penalties + 1e-6) ** -0.5
    inputs = ((signals - centre) * scales).astype(signals.dtype)
    width, cut_scale = len(scales), 2 / targets.sum() ** 0.5
    # Smoothing the targets keeps the cuts finite and distinct when a level never occurs.
    targets = targets + 0.05 / len(targets)

    group = np.zeros(len(targets), int) if groups is None else groups
    group_scales = (np.bincount(group) / 4 + _INTERCEPT_PENALTY) ** -0.5 * (groups is not None)
    ends = [width, width + targets.shape[1] - 1]

    def cuts_of(steps: Floats) -> Floats:
        return np.cumsum(np.r_[steps[0], np.exp(steps[1:])])

    def cost(values: Floats) -> tuple[float, Floats]:
        weights, steps, intercepts = np.split(values, ends)
        steps, intercepts = steps * cut_scale, intercepts * group_scales
        sums, cuts = inputs @ weights.astype(inputs.dtype) + intercepts[group], cuts_of(steps)
        shares, below = level_shares(sums, cuts), _logistic(cuts - sums[:, None])
        pulls = np.diff(targets / shares, axis=1) * below * (1 - below)  # the cost's slope in each pair's cuts
        on_steps = pulls.sum(axis=0)[::-1].cumsum()[::-1] * np.r_[1, np.exp(steps[1:])] * cut_scale
        shrink = penalties * scales**2 * weights
        on_weights = shrink - pulls.sum(axis=1).astype(inputs.dtype) @ inputs
        on_intercepts = (_INTERCEPT_PENALTY * intercepts - np.bincount(group, pulls.sum(axis=1))) * group_scales
        penalty = (shrink @ weights + _INTERCEPT_PENALTY * intercepts @ intercepts) / 2
        return penalty - (targets * np.log(shares)).sum(), np.r_[on_weights, on_steps, on_intercepts]

    start = np.zeros(ends[1] + len(group_scales))
    values = minimize(cost, start, jac=True, method="L-BFGS-B", options={"maxiter": 300, "ftol": 1e-8}).x
    weights = values[:width] * scales
    return Ordinal(weights, cuts_of(values[slice(*ends)] * cut_scale) + centre @ weights)


def _logistic(values: Floats) -> Floats:
    return (1 + np.tanh(values / 2)) / 2
