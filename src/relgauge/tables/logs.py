"""Reads a query log, and counts the searches for each query."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from relgauge.common.errors import InputError
from relgauge.tables.formats.analytics import without_placeholders
from relgauge.tables.local_copies import scratch_folder
from relgauge.tables.numbers import with_numbers
from relgauge.tables.parsed import ROW
from relgauge.tables.shapes import LOG, listed
from relgauge.tables.source import Source
from relgauge.tables.table import Table, open_table, reading
from relgauge.tables.values import with_keys

STREAM_ABOVE_ROWS = 1_000_000
_NOT_IN_DUCKDB: dict[Any, Any] = dict.fromkeys([pl.Null, pl.Int128, pl.UInt128], pl.String)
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
        frame = frame.with_columns(copies=pl.col("count") * pl.col("copies"))
    if table.has("count") or stored.height <= STREAM_ABOVE_ROWS:
        frame = _summed(frame, keys)
    else:
        # Only normalised queries can have become duplicates. Regrouping just those spares tens of millions of rows.
        tidied = pl.any_horizontal(frame[key].ne_missing(stored[key].cast(pl.String)) for key in keys)
        met = frame["query"].is_in(frame.filter(tidied)["query"].implode())
        frame = pl.concat([frame.filter(~met).select(*keys, count="copies"), _summed(frame.filter(met), keys)])
    frame = without_placeholders(frame.filter(pl.col("count") > 0), table.name)
    if frame.is_empty():
        raise InputError(f"{table.name} has no searches")
    return frame


def _summed(frame: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    return frame.drop_nulls("query").group_by(keys, maintain_order=True).agg(count=pl.sum("copies"))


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
    return _tallied_in_duckdb(rows.drop(ROW).cast(_NOT_IN_DUCKDB), table.name)


def _tallied_in_duckdb(rows: pl.LazyFrame, name: str) -> pl.DataFrame:
    """On ten million groups DuckDB takes half the time of Polars, and a third of the memory."""
    import duckdb

    faults: list[Exception] = []

    def batches(*_: Any) -> Iterator[pl.DataFrame]:
        # An exception inside the Arrow stream would abort the process, so it is saved and raised afterwards.
        try:
            with reading(name):
                yield from rows.collect_batches(maintain_order=False)
        except Exception as fault:
            faults.append(fault)

    schema = rows.collect_schema()
    stream = register_io_source(batches, schema=schema).collect_batches(lazy=True, maintain_order=False)
    names = ", ".join(f'"{column}"' for column in schema)
    with duckdb.connect(config={"temp_directory": str(scratch_folder())}) as database:
        database.execute("set enable_progress_bar = false; set preserve_insertion_order = false")
        tallies = pl.DataFrame(database.from_arrow(stream).aggregate(f"{names}, count(*)::double as copies", names))
    if faults:
        raise faults[0]
    return tallies


def _refuse_unnamed_count(table: Table) -> None:
    """Refuse a log that looks aggregated but has no known count column, since each row would count as one search."""
    suspects = [column for column in table.others if not _NOT_A_COUNT.fullmatch(column)]
    if not suspects or "" in table.renames.get("count", ()) or table.has("search_id"):
        return
    head = table.collect(table.rows.head(10_000)).drop_nulls("query")
    written = head[table.others].select(pl.selectors.numeric() | pl.selectors.string()).cast(pl.String)
    numeric = [
        column.name
        for column in written
        if column.name in suspects and column.count() and column.str.contains(r"^[\d\s.,]+$").all()
    ]
    groups = [
        name
        for name in table.others
        if name not in numeric and not head[name].dtype.is_nested() and head[name].n_unique() <= head.height / 2
    ]
    if numeric and not head[[*table.present("query", "market"), *groups]].is_duplicated().any():
        raise InputError(
            f"{table.name} has no count column, but looks counted, and has numbers in {listed(numeric)}. Use "
            f"--columns count={numeric[0]} if that counts searches, or --columns count= if each row is one search"
        )
