"""How many draws each stratum gets."""

import numpy as np

from relgauge.stats.arrays import Floats, Indices, mean_by

FEWEST_DRAWS = 2
_FLOOR = 0.5  # of its proportional share, so that a lucky pilot starves no stratum
_PRIOR_QUERIES = 5  # how many queries' worth the overall spread counts for, beside a stratum's own


def allocate(size: int, shares: Floats, spreads: Floats | None = None, most: Floats | None = None) -> Indices:
    """In proportion to `shares`, or by Neyman's rule if the strata's `spreads` are known. None exceeds its `most`."""
    least = np.maximum(_FLOOR * size * shares, FEWEST_DRAWS)
    most = np.full(len(shares), np.inf) if most is None or most.sum() < size else np.maximum(most, FEWEST_DRAWS)
    wanted = shares if spreads is None or not spreads.any() else shares * np.maximum(spreads / spreads.max(), 1e-6)
    low, high = 0.0, size / wanted.min()
    for _ in range(200):
        middle = (low + high) / 2
        low, high = (middle, high) if np.clip(middle * wanted, least, most).sum() <= size else (low, middle)
    exact = np.clip(low * wanted, least, most)
    draws = np.floor(exact).astype(np.int64)
    draws[np.argsort(draws - exact, kind="stable")[: size - draws.sum()]] += 1
    return draws


def shrunk_spreads(stratum: Indices, values: Floats, weights: Floats, strata: int) -> Floats:
    """Each stratum's standard deviation in a pilot, drawn towards that of all by as much as the pilot is thin."""
    squares = (values - mean_by(stratum, values, weights, strata)[stratum]) ** 2
    df = np.maximum(np.bincount(stratum, minlength=strata) - 1, 0)
    overall = np.average((values - np.average(values, weights=weights)) ** 2, weights=weights)
    own = mean_by(stratum, squares, weights, strata) * (df + 1)
    return np.sqrt((own + _PRIOR_QUERIES * overall) / (df + _PRIOR_QUERIES))


def draw_by_volume(volumes: Floats, draws: int, rng: np.random.Generator) -> Indices:
    """With replacement, in proportion to volume."""
    ends = np.cumsum(volumes)
    return np.searchsorted(ends, rng.random(draws) * ends[-1], side="right").clip(max=len(ends) - 1)
