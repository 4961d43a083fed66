"""How many draws each stratum gets."""

import numpy as np

from relgauge.stats.arrays import Floats, Indices, mean_by

MIN_DRAWS = 2
_MIN_SHARE = 0.5  # of a stratum's proportional allocation, in case a pilot underestimates its variance
_PRIOR_QUERIES = 5  # the weight of the overall variance beside a stratum's own, in queries


def allocate(size: int, shares: Floats, sds: Floats | None = None, most: Floats | None = None) -> Indices:
    """Proportional allocation, or Neyman allocation given standard deviations. `most` caps each stratum."""
    least = np.maximum(_MIN_SHARE * size * shares, MIN_DRAWS)
    most = np.full(len(shares), np.inf) if most is None or most.sum() < size else np.maximum(most, MIN_DRAWS)
    wanted = shares if sds is None or not sds.any() else shares * np.maximum(sds / sds.max(), 1e-6)
    low, high = 0.0, size / wanted.min()
    for _ in range(200):
        middle = (low + high) / 2
        low, high = (middle, high) if np.clip(middle * wanted, least, most).sum() <= size else (low, middle)
    exact = np.clip(low * wanted, least, most)
    draws = np.floor(exact).astype(np.int64)
    draws[np.argsort(draws - exact, kind="stable")[: size - draws.sum()]] += 1
    return draws


def shrunk_sds(stratum: Indices, values: Floats, weights: Floats, strata: int) -> Floats:
    """Each stratum's standard deviation in a pilot, shrunk towards the overall one where it has few queries."""
    squares = (values - mean_by(stratum, values, weights, strata)[stratum]) ** 2
    df = np.maximum(np.bincount(stratum, minlength=strata) - 1, 0)
    overall = np.average((values - np.average(values, weights=weights)) ** 2, weights=weights)
    own = mean_by(stratum, squares, weights, strata) * (df + 1)
    return np.sqrt((own + _PRIOR_QUERIES * overall) / (df + _PRIOR_QUERIES))


def draw_by_volume(volumes: Floats, draws: int, rng: np.random.Generator) -> Indices:
    """With replacement, in proportion to volume."""
    ends = np.cumsum(volumes)
    return np.searchsorted(ends, rng.random(draws) * ends[-1], side="right").clip(max=len(ends) - 1)
