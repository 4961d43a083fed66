"""The draws of a stratified sample, and their weights."""

import numpy as np
import polars as pl

from relgauge.sampling.strata import Strata
from relgauge.stats.allocation import allocate, draw_by_volume
from relgauge.stats.arrays import Floats, Indices, sum_by


def draw(
    population: pl.DataFrame, strata: Strata, size: int, sds: Floats | None, rng: np.random.Generator
) -> tuple[pl.DataFrame, Indices]:
    """The drawn rows with stratum, weight and perhaps weight_cv; and each stratum's number of draws."""
    stratum, counts, volumes = strata.numbers(population), population["count"].to_numpy(), strata.volumes()
    screened = population.get_column("SCREENED", default=pl.repeat(False, len(counts), eager=True)).to_numpy()
    sizes = np.bincount(stratum)
    members = np.split(np.argsort(stratum.astype(np.min_scalar_type(len(sizes))), kind="stable"), np.cumsum(sizes)[:-1])
    # Screened rows are already a random sample of the log, so drawing from them without replacement keeps it one.
    most = np.where([screened[rows].all() and np.ptp(counts[rows]) == 0 for rows in members], sizes, np.inf)
    draws = allocate(size, volumes / volumes.sum(), sds, most)
    drawn = np.concatenate(
        [
            rng.choice(rows, n, replace=False) if n <= limit < np.inf else rows[draw_by_volume(counts[rows], n, rng)]
            for rows, n, limit in zip(members, draws, most, strict=True)
        ]
    )
    own = stratum[drawn]
    rows = population[drawn].drop("count", "SCREENED", strict=False).cast(pl.String)
    rows = rows.with_columns(stratum=pl.Series(strata.names).gather(own), weight=(volumes / draws)[own])
    if screened.any():
        rows = rows.with_columns(weight_cv=(np.sqrt(sum_by(stratum, screened * counts**2, 0)) / volumes)[own])
    leading = [name for name in ("query", "market", "stratum", "weight") if name in rows.columns]
    return rows.select(*leading, pl.exclude(leading)), draws
