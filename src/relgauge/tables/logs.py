"""A query log to the number of searches for each query."""

import re
from collections.abc import Sequence

import polars as pl

from relgauge.errors import InputError
from relgauge.tables.numbers import with_numbers
from relgauge.tables.parsed import ROW
from relgauge.tables.scratch import scratch_folder
from relgauge.tables.shapes import LOG, listed
from relgauge.tables.source import Source
from relgauge.tables.table import Table, open_table
from relgauge.tables.values import with_keys

STREAM_ABOVE_ROWS = 1_000_000
_NOT_A_COUNT = re.compile(r".*(id|time|timestamp|date|day|hour|week|month|year|user|session|score)|ts")


def read_log(source: Source, *, columns: Sequence[str] = ()) -> pl.DataFrame:
    """query, [market], count: one row a query that was searched for. A large log's rows come in no fixed order."""
    table = open_table(source, LOG, columns)
    keys = table.present("query", "market")
    stored = _tallied(_searches(table), table)
    frame = with_keys(stored, table, *keys)
    if table.has("count"):
        frame = with_numbers(frame.drop_nulls("query"), table, "count")
        table.refuse(frame, pl.col("count").fill_null(-1) < 0, "query {query} needs a count of 0 or more")
        frame = _summed(frame.select(*keys, count=pl.col("count") * pl.col("copies")), keys)
    else:
        # Only the queries that were tidied can have met another, and the rest may be tens of millions.
        tidied = pl.any_horizontal(frame[key].ne_missing(stored[key].cast(pl.String)) for key in keys)
        met = pl.col("query").is_in(frame.filter(tidied)["query"].implode())
        frame = frame.select(*keys, count="copies").drop_nulls("query")
        met_another = frame.select(met).to_series()
        frame = pl.concat([frame.filter(~met_another), _summed(frame.filter(met_another), keys)])
    frame = frame.filter(pl.col("count") > 0)
    if frame.is_empty():
        raise InputError(f"{table.name} has no searches")
    return frame


def _summed(frame: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    return frame.group_by(keys, maintain_order=True).agg(pl.sum("count"))


def _searches(table: Table) -> pl.LazyFrame:
    rows, keys = table.rows, table.present("query", "market")
    if not table.has("count"):
        _refuse_unnamed_count(table)
        if table.has("search_id") and {"rank", "position"} & {*table.others}:  # a row a result, not a row a search
            rows = rows.unique([*keys, "search_id"], keep="first", maintain_order=True)
    return rows.select(ROW, *keys, *table.present("count"))


def _tallied(rows: pl.LazyFrame, table: Table) -> pl.DataFrame:
    """Each distinct row as it was stored, with its number of `copies` and, in a small log, its first row number."""
    columns = table.present("query", "market", "count")
    head = table.collect(rows.head(STREAM_ABOVE_ROWS + 1))
    if head.height <= STREAM_ABOVE_ROWS:
        return head.group_by(columns, maintain_order=True).agg(pl.first(ROW), copies=pl.len().cast(pl.Float64))

    import duckdb  # on ten million groups it takes half the time of Polars, and a third of the memory

    settings = {"preserve_insertion_order": False, "temp_directory": str(scratch_folder())}
    with duckdb.connect(config=settings) as database:
        database.execute("set enable_progress_bar = false")
        names = ", ".join(f'"{column}"' for column in columns)
        try:
            stream = database.from_arrow(rows.drop(ROW).collect_batches(lazy=True, maintain_order=False))
            return pl.DataFrame(stream.aggregate(f"{names}, count(*)::double as copies", names))
        except (duckdb.Error, pl.exceptions.PolarsError) as error:
            raise InputError(f"{table.name} could not be read: {str(error).splitlines()[0][:300]}") from None


def _refuse_unnamed_count(table: Table) -> None:
    """A log with one row a query, or a query and day, was already counted: its rows must not weigh alike."""
    suspects = [column for column in table.others if not _NOT_A_COUNT.fullmatch(column)]
    if not suspects or "" in table.renames.get("count", ()) or table.has("search_id"):
        return
    head = table.collect(table.rows.head(10_000)).drop_nulls("query")
    flat = [column for column in head if column.name in table.others and not column.dtype.is_nested()]
    numeric = [
        column.name
        for column in flat
        if column.name in suspects and column.count() and column.cast(pl.String).str.contains(r"^[\d\s.,]+$").all()
    ]
    groups = [column.name for column in flat if column.name not in numeric and column.n_unique() <= head.height / 2]
    if numeric and not head[[*table.present("query", "market"), *groups]].is_duplicated().any():
        raise InputError(
            f"{table.name} has no count column, but looks counted, and has numbers in {listed(numeric)}. Use "
            f"--columns count={numeric[0]} if that counts searches, or --columns count= if each row is one search"
        )
