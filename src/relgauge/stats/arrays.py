"""Array types, and the sums that the other modules share."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

ZERO = 1e-12
"""A difference smaller than this is floating-point error, and counts as zero."""


def sum_by(group: Indices, values: Floats, groups: int) -> Floats:
    return np.bincount(group, values, groups).astype(np.float64, copy=False)


def mean_by(group: Indices, values: Floats, weights: Floats, groups: int) -> Floats:
    """Weighted means; 0 for a group with no weight."""
    total = sum_by(group, weights, groups)
    return sum_by(group, values * weights, groups) / np.where(total > 0, total, 1)


def without_rounding(values: Floats) -> Floats:
    """Set values that differ from zero only by floating-point error to exactly zero."""
    return np.where(np.abs(values) < ZERO, 0.0, values)
