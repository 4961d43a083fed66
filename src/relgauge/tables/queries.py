"""Tables with one row a query or a search: logs, segments, samples and query texts."""

import re
from collections.abc import Iterable, Sequence

import polars as pl

from relgauge.errors import InputError
from relgauge.tables.numbers import with_numbers
from relgauge.tables.parsed import ROW
from relgauge.tables.shapes import LOG, QUERIES, REQUESTS, SAMPLE, SEGMENTS, listed, plain
from relgauge.tables.source import Source
from relgauge.tables.table import Table, open_table
from relgauge.tables.values import as_text, flattened, with_keys, with_queries

_NOT_A_COUNT = re.compile(r".*(id|time|timestamp|date|day|hour|week|month|year|user|session|score)|ts")


def read_queries(source: Source, *, columns: Sequence[str] = ()) -> pl.DataFrame:
    """id, text: the words of queries that other files name by id."""
    table = open_table(source, QUERIES, columns)
    frame = with_keys(table.collect(table.rows.select(ROW, "id", "text")), table, "id", "text")
    table.refuse(frame, pl.col("id").is_null() != pl.col("text").is_null(), "a query needs both an id and its text")
    frame = frame.drop_nulls("id").unique(["id", "text"], keep="first", maintain_order=True)
    table.refuse(frame, ~pl.col("id").is_first_distinct(), "query {id} has a second text, {text}")
    return frame.drop(ROW)


def read_segments(source: Source, *, columns: Sequence[str] = ()) -> pl.DataFrame:
    """query, [market], then one column of text a dimension. One row a query."""
    table = open_table(source, SEGMENTS, columns)
    keys = table.present("query", "market")
    frame, dimensions = _with_dimensions(with_keys(table.collect(table.rows), table, *keys), table)
    if not dimensions and not table.has("market"):
        raise InputError(f"{table.name} has no column beside the query. Add one a dimension, such as interest")
    frame = with_queries(frame, table).unique([*keys, *dimensions], keep="first", maintain_order=True)
    table.refuse(
        frame,
        ~pl.struct(keys).is_first_distinct(),
        "query {query} is in two segments. Give a query one row, with a column for each kind of segment",
    )
    return frame.select(*keys, *dimensions)


def read_sample(source: Source, *, columns: Sequence[str] = ()) -> pl.DataFrame:
    """query, [market], stratum, weight, then one column of text a dimension. One row a draw."""
    table = open_table(source, SAMPLE, columns)
    keys = table.present("query", "market")
    frame = with_keys(table.collect(table.rows), table, *keys, *table.present("stratum"))
    frame = with_queries(with_numbers(frame, table, "weight"), table, "weight")
    table.refuse(frame, pl.col("weight").fill_null(0) <= 0, "query {query} needs a weight above 0")
    if not table.has("stratum"):
        frame = frame.with_columns(stratum=pl.lit("all"))
    table.refuse(frame, pl.col("stratum").is_null(), "query {query} has no stratum")
    frame, dimensions = _with_dimensions(frame, table)
    return frame.select(*keys, "stratum", "weight", *dimensions)


def _with_dimensions(frame: pl.DataFrame, table: Table) -> tuple[pl.DataFrame, list[str]]:
    dimensions = [values for column in table.others if (values := as_text(frame[column], table)).count()]
    return frame.with_columns(dimensions), [values.name for values in dimensions]


def read_requests(source: Source, fields: Iterable[str] = (), *, columns: Sequence[str] = ()) -> pl.DataFrame:
    """query, [market], [search_id], and the columns named in `fields`, as text. One row a search to replay."""
    table = open_table(source, REQUESTS, columns)
    known = {plain(name): name for name in table.others} | {plain(name): ours for ours, name in table.theirs.items()}
    known |= {plain(ours): ours for ours in table.theirs}
    wanted = {column: column for column in table.theirs}
    for field in fields:
        if plain(field) not in known:
            found = listed([*table.theirs.values(), *table.others])
            raise InputError(f"the engine's file uses {{{{{field}}}}}, but {table.name} has only {found}")
        wanted[field] = known[plain(field)]
    frame = with_keys(table.collect(table.rows.select(ROW, **wanted)), table, *table.theirs)
    frame = flattened(with_queries(frame, table).drop(ROW))
    return frame.with_columns(as_text(frame[field], table).fill_null("") for field in wanted.keys() - table.theirs)


def scan_log(source: Source, *, columns: Sequence[str] = ()) -> pl.LazyFrame:
    """query, [market], count: a row of the log a row, checked as it streams. Blank queries are left out."""
    table = open_table(source, LOG, columns)
    return _scan(table)


def read_log(source: Source, *, columns: Sequence[str] = ()) -> pl.DataFrame:
    """query, [market], count: one row a query that was searched for, in order of first appearance."""
    table = open_table(source, LOG, columns)
    totals = _scan(table).group_by(table.present("query", "market"), maintain_order=True).agg(pl.sum("count"))
    frame = table.collect(totals.filter(pl.col("count") > 0))
    if frame.is_empty():
        raise InputError(f"{table.name} has no searches")
    return frame


def _scan(table: Table) -> pl.LazyFrame:
    keys = table.present("query", "market")
    rows = table.rows
    if not table.has("count"):
        _refuse_unnamed_count(table)
        if table.has("search_id") and {"rank", "position"} & {*table.others}:  # a row a result, not a row a search
            rows = rows.unique([*keys, "search_id"], keep="first", maintain_order=True)

    def cleaned(batch: pl.DataFrame) -> pl.DataFrame:
        batch = with_keys(batch, table, *keys).drop_nulls("query")
        if not table.has("count"):
            return batch.select(keys).with_columns(count=pl.lit(1.0))
        batch = with_numbers(batch, table, "count")
        table.refuse(batch, pl.col("count").fill_null(-1) < 0, "query {query} needs a count of 0 or more")
        return batch.drop(ROW)

    schema = {**dict.fromkeys(keys, pl.String), "count": pl.Float64}
    return rows.select(ROW, *keys, *table.present("count")).map_batches(
        cleaned,
        schema=schema,
        streamable=True,
        predicate_pushdown=False,
        projection_pushdown=False,
        slice_pushdown=False,
    )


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
