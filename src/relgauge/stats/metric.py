"""sDCG@K: discounted gain, as a share of what K results of the top grade would gain."""

import numpy as np

from relgauge.stats.arrays import Floats

LOWEST_GRADE = 1.0
TOP_GRADE = 5.0
LOWEST_SDCG = LOWEST_GRADE / TOP_GRADE
"""The score of a list with no results, since an empty slot counts as the lowest grade."""


def log_discounts(k: int) -> Floats:
    return 1 / np.log2(np.arange(2, k + 2))


def discounts(k: int) -> Floats:
    """What one grade at each of the ranks 1 to K adds to sDCG@K."""
    raw = log_discounts(k)
    return raw / (TOP_GRADE * raw.sum())
