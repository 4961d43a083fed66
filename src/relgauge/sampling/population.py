"""A log's searches, each with its popularity, market and interest."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from relgauge.experiment.alignment import query_keys
from relgauge.experiment.build import NO_SEGMENT
from relgauge.experiment.lookup import lookup
from relgauge.stats.allocation import draw_by_volume
from relgauge.stats.popularity import CLASSES, Cuts
from relgauge.tables.logs import read_log
from relgauge.tables.source import Source

_MIN_SUBSAMPLE = 10_000
_SUBSAMPLE_PER_DRAW = 3
_MIN_PER_CELL = 200


def read_population(log: Source, cuts: Cuts, columns: Sequence[str]) -> pl.DataFrame:
    """query, [market], count, popularity, in an order that does not depend on the log's."""
    counts = read_log(log, columns=columns).rechunk()  # reordering many chunks is several times slower
    order = counts.select(pl.struct(query_keys(counts)).hash()).to_series().to_numpy().argsort()
    counts = counts[order]
    return counts.with_columns(
        pl.Series("popularity", CLASSES, pl.Enum(CLASSES)).gather(cuts.classify(counts["count"].to_numpy()))
    )


def with_segments(queries: pl.DataFrame, segments: pl.DataFrame) -> pl.DataFrame:
    segments = segments.drop("count", "weight", "stratum", "weight_cv", strict=False)
    dimensions = lookup(queries, segments, ("the log", "the table of segments")).fill_null(NO_SEGMENT)
    return queries.drop(dimensions.columns, strict=False).hstack(dimensions)


def screen(population: pl.DataFrame, size: int, rng: np.random.Generator) -> pl.DataFrame:
    """Subsample each large market and popularity class, marked SCREENED, so that a model can read every row."""
    allowed, total = max(_MIN_SUBSAMPLE, _SUBSAMPLE_PER_DRAW * size), population["count"].sum()
    if population.height <= allowed:
        return population.with_columns(SCREENED=False)
    cell = [name for name in ("market", "popularity") if name in population.columns]
    parts = []
    for rows in population.select(cell).with_row_index().group_by(cell).agg("index").sort(cell)["index"]:
        counts = population["count"].gather(rows).to_numpy()
        draws = max(round(allowed * counts.sum() / total), _MIN_PER_CELL)
        if len(rows) <= draws:
            parts.append(population[rows].with_columns(SCREENED=False))
        else:
            drawn = population[rows.gather(draw_by_volume(counts, draws, rng))]
            parts.append(drawn.with_columns(count=pl.lit(counts.sum() / draws), SCREENED=True))
    return pl.concat(parts)
