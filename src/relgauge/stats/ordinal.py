"""Ordinal logistic regression: a weighted sum of signals, and the thresholds (cuts) between levels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from relgauge.stats.arrays import Floats

LEAST_CHANCE = 1e-9


class Ordinal(NamedTuple):
    weights: Floats  # for the first of the signals; the rest are not read
    cuts: Floats

    def chances(self, signals: NDArray[np.floating]) -> Floats:
        """[pairs, levels]"""
        # Not a matrix product, whose rounding would depend on the batch.
        return level_shares((signals[:, : len(self.weights)] * self.weights).sum(axis=1), self.cuts)


def level_shares(sums: Floats, cuts: Floats) -> Floats:
    return np.diff(_logistic(cuts - sums[:, None]), prepend=0, append=1, axis=1).clip(LEAST_CHANCE)


def fit_ordinal(signals: NDArray[np.floating], targets: NDArray[np.floating], penalties: Floats) -> Ordinal:
    """`targets` is [pairs, levels], and a row's sum is its weight. A weight w costs its penalty x w^2 / 2."""
    from scipy.optimize import minimize

    # Centred and scaled by each direction's curvature, the search takes tens of steps and not thousands.
    centre = signals.mean(axis=0)
    scales = (signals.var(axis=0) * targets.sum() / 4 + penalties + 1e-6) ** -0.5
    inputs = ((signals - centre) * scales).astype(signals.dtype)
    width, cut_scale = len(scales), 2 / targets.sum() ** 0.5
    # A trace of every level keeps the cuts finite and apart when people never chose one.
    targets = targets + 0.05 / len(targets)

    def cuts_of(steps: Floats) -> Floats:
        return np.cumsum(np.r_[steps[0], np.exp(steps[1:])])

    def cost(values: Floats) -> tuple[float, Floats]:
        weights, steps = values[:width], values[width:] * cut_scale
        sums, cuts = (inputs @ weights.astype(inputs.dtype)).astype(float), cuts_of(steps)
        shares, below = level_shares(sums, cuts), _logistic(cuts - sums[:, None])
        pulls = np.diff(targets / shares, axis=1) * below * (1 - below)  # the cost's slope in each pair's cuts
        on_steps = pulls.sum(axis=0)[::-1].cumsum()[::-1] * np.r_[1, np.exp(steps[1:])] * cut_scale
        shrink = penalties * scales**2 * weights
        on_weights = shrink - pulls.sum(axis=1).astype(inputs.dtype) @ inputs
        return shrink @ weights / 2 - (targets * np.log(shares)).sum(), np.r_[on_weights, on_steps]

    start = np.zeros(width + targets.shape[1] - 1)
    values = minimize(cost, start, jac=True, method="L-BFGS-B", options={"maxiter": 300, "ftol": 1e-8}).x
    weights = values[:width] * scales
    return Ordinal(weights, cuts_of(values[width:] * cut_scale) + centre @ weights)


def _logistic(values: Floats) -> Floats:
    return (1 + np.tanh(values / 2)) / 2
