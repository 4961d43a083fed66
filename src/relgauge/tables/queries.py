"""Tables with one row a query or a search: segments, samples, query texts and requests."""

from collections.abc import Iterable, Sequence

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.formats.analytics import without_placeholders
from relgauge.tables.numbers import with_numbers
from relgauge.tables.parsed import MAX_TEXT_COLUMNS, ROW
from relgauge.tables.shapes import QUERIES, REQUESTS, SAMPLE, SEGMENTS, listed, plain
from relgauge.tables.source import Source
from relgauge.tables.table import Table, open_table
from relgauge.tables.values import as_text, flattened, with_keys, with_queries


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
    filled = [column for column in table.others if frame[column].count()]
    if len(filled) > MAX_TEXT_COLUMNS:
        raise InputError(f"{table.name} has more columns of segments than the limit of {MAX_TEXT_COLUMNS}")
    dimensions = [values for column in filled if (values := as_text(frame[column], table)).count()]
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
    frame = flattened(with_queries(without_placeholders(frame, table.name), table).drop(ROW))
    return frame.with_columns(as_text(frame[field], table).fill_null("") for field in wanted.keys() - table.theirs)
