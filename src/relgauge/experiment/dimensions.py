"""The user's own kinds of segment: a table of them, and the interest column of a log."""

from collections.abc import Sequence

import polars as pl

from relgauge.experiment.alignment import query_keys
from relgauge.tables.queries import read_segments
from relgauge.tables.shapes import LOG
from relgauge.tables.source import Source
from relgauge.tables.table import open_table


def read_dimensions(segments: Source | None, log: Source | None, columns: Sequence[str]) -> pl.DataFrame | None:
    given = None if segments is None else read_segments(segments, columns=columns)
    logged = None if log is None or (given is not None and "interest" in given.columns) else _interests(log, columns)
    if given is None or logged is None:
        return logged if given is None else given
    keys = query_keys(given, logged)
    return given.join(logged.unique(keys, keep="first", maintain_order=True), on=keys, how="full", coalesce=True)


def _interests(log: Source, columns: Sequence[str]) -> pl.DataFrame | None:
    """Where a query's rows disagree, it has the interest that most of them give."""
    table = open_table(log, LOG, columns)
    if "interest" not in table.others:
        return None
    keys = table.present("query", "market")
    named = table.rows.filter(pl.col("interest").cast(pl.String).str.strip_chars() != "")
    votes = table.collect(named.group_by(*keys, "interest").len()).sort("len", "interest", descending=[True, False])
    return read_segments(votes.unique(keys, keep="first").sort(keys).drop("len")) if votes.height else None
