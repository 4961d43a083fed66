"""A log's searches, each with its popularity, market and interest."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from relgauge.experiment.alignment import query_keys, refuse_two_markets, require_overlap
from relgauge.experiment.build import NO_SEGMENT
from relgauge.stats.allocation import draw_by_volume
from relgauge.stats.popularity import CLASSES, Cuts
from relgauge.tables.logs import read_log
from relgauge.tables.source import Source

_LEAST_SCREENED = 10_000
_SCREENED_A_DRAW = 3
_LEAST_A_CELL = 200


def read_population(log: Source, cuts: Cuts, columns: Sequence[str]) -> pl.DataFrame:
    """query, [market], count, popularity, in an order that does not depend on the log's."""
    counts = read_log(log, columns=columns).rechunk()  # reordering many chunks is several times slower
    order = counts.select(pl.struct(query_keys(counts)).hash()).to_series().to_numpy().argsort()
    counts = counts[order]
    return counts.with_columns(
        pl.Series("popularity", CLASSES, pl.Enum(CLASSES)).gather(cuts.classify(counts["count"].to_numpy()))
    )


def with_segments(queries: pl.DataFrame, segments: pl.DataFrame, *, check: bool = False) -> pl.DataFrame:
    keys = query_keys(queries, segments)
    if "market" in segments.columns and "market" not in keys:
        refuse_two_markets(segments, "the segments", "the log")
    dimensions = [name for name in segments.columns if name not in (*keys, "count", "weight", "stratum", "weight_cv")]
    joined = queries.drop(dimensions, strict=False).join(
        segments.select(*keys, *dimensions, FOUND=True), on=keys, how="left", maintain_order="left"
    )
    if check:
        require_overlap(joined["FOUND"].count(), "queries", {"the log": queries, "the table of segments": segments})
    return joined.drop("FOUND").with_columns(pl.col(dimensions).fill_null(NO_SEGMENT))


def screen(population: pl.DataFrame, size: int, rng: np.random.Generator) -> pl.DataFrame:
    """Few enough rows for a model to read: a large cell gives way to a draw of its searches, marked SCREENED."""
    allowed, total = max(_LEAST_SCREENED, _SCREENED_A_DRAW * size), population["count"].sum()
    if population.height <= allowed:
        return population.with_columns(SCREENED=False)
    cell = [name for name in ("market", "popularity") if name in population.columns]
    parts = []
    for rows in population.select(cell).with_row_index().group_by(cell).agg("index").sort(cell)["index"]:
        counts = population["count"].gather(rows).to_numpy()
        draws = max(round(allowed * counts.sum() / total), _LEAST_A_CELL)
        if len(rows) <= draws:
            parts.append(population[rows].with_columns(SCREENED=False))
        else:
            drawn = population[rows.gather(draw_by_volume(counts, draws, rng))]
            parts.append(drawn.with_columns(count=pl.lit(counts.sum() / draws), SCREENED=True))
    return pl.concat(parts)
