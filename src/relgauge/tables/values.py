"""Converts stored values to normalised text."""

import ast
import json
import re

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.parsed import FORMULA, MAX_FIELD_BYTES, MAX_KEY_BYTES
from relgauge.tables.table import Table, reading

# Characters that Unicode normalisation never changes or combines. Text made only of these can skip that slow step.
SETTLED = (
    r"\x01-\x7f\xa1-\u02ff\u0388-\u0482\u2010-\u2027\u20a0-\u20bf\u2122"
    r"\u3001-\u3029\u3041-\u3096\u30a0-\u30ff\u4e00-\u9fff\uac00-\ud7a3\uff01-\uff9f"
)
_UNTIDY = rf"^[\s']|\s$|[^{SETTLED}]|^$"
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""


def as_text(values: pl.Series, table: Table) -> pl.Series:
    """Text without invisible differences: it is stripped, NFC-normalised, and no-break spaces become spaces."""
    if values.dtype.is_float():  # pandas turns a column of integers into floats as soon as one is missing
        values = values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    elif values.dtype.is_nested():
        raise InputError(
            f"{table.name}: {table.theirs.get(values.name, values.name)} must hold single values, not lists"
        )
    with reading(table.name):
        values = values.cast(pl.String)
    # An arm names each query many times in a row.
    runs = values.filter(values.ne_missing(values.shift())) if values.name == "query" else values
    suspects = runs.filter(runs.str.contains(_UNTIDY)).unique()
    tidied = _tidied(suspects, table)
    changed = tidied.ne_missing(suspects)
    return values.replace(suspects.filter(changed), tidied.filter(changed)) if changed.any() else values


def _tidied(values: pl.Series, table: Table) -> pl.Series:
    values = values.str.replace_all(r"^[\s\x00\ufeff]+|[\s\x00]+$", "").str.normalize("NFC")
    values = values.str.replace_all(r"[\u00a0\u202f]", " ")
    if table.parsed.kind == "cells":
        values = values.str.replace(f"^'{FORMULA[1:]}", "$1")
    return values.replace("", None)


def with_keys(frame: pl.DataFrame, table: Table, *columns: str) -> pl.DataFrame:
    """Clean the columns that identify a row."""
    for column in columns:
        if frame[column].dtype.is_float():
            exact = 2 ** (24 if frame[column].dtype == pl.Float32 else 53)
            problem = f"{column} {{{column}}} is a float too large to keep all its digits. Load the column as text"
            table.refuse(frame, pl.col(column).fill_nan(None).abs() >= exact, problem)
        frame = frame.with_columns(as_text(frame[column], table))
        refuse_long(frame, table, column, MAX_KEY_BYTES)
    if "item_id" in columns:
        _refuse_rounded_ids(frame, table)
    if "market" in columns:
        frame = frame.with_columns(pl.col("market").fill_null(""))
    return frame


def _refuse_rounded_ids(frame: pl.DataFrame, table: Table) -> None:
    if frame["item_id"].str.join("").str.contains("+", literal=True).item():  # a quick test before the slow one
        table.refuse(
            frame,
            pl.col("item_id").str.contains(r"^\d([.,]\d+)?[eE]\+\d\d$"),
            "the id {item_id} is a number that a spreadsheet has rounded. Export the file again with ids as text",
        )


def refuse_long(frame: pl.DataFrame, table: Table, column: str, limit: int = MAX_FIELD_BYTES) -> None:
    text = pl.col(column).list.join("") if frame[column].dtype == pl.List else pl.col(column)
    table.refuse(frame, text.str.len_bytes() > limit, f"{column} is longer than the limit of {limit:,} bytes")


def with_queries(frame: pl.DataFrame, table: Table, *needing: str) -> pl.DataFrame:
    """Drop the rows that have no query. Such a row with a value in a `needing` column is an error."""
    if frame["query"].has_nulls():
        lost = pl.col("query").is_null() & pl.any_horizontal(False, *(pl.col(name).is_not_null() for name in needing))
        table.refuse(frame, lost, "the query is empty. Every row needs its query: fill it in, or remove the row")
        frame = frame.drop_nulls("query")
    if frame.is_empty():
        raise InputError(f"{table.name} has no rows")
    return frame


def flattened(frame: pl.DataFrame) -> pl.DataFrame:
    """Lists and objects as JSON in a cell."""

    def as_json(column: pl.Series) -> pl.Series:
        cells = [
            None if cell is None else json.dumps(cell, ensure_ascii=False, default=str) for cell in column.to_list()
        ]
        return pl.Series(column.name, cells, pl.String)

    return frame.with_columns(as_json(column) for column in frame if column.dtype.is_nested())


def listed_in(cell: str) -> list[str] | None:
    """The members of a list that JSON, Python or NumPy printed into one cell, or None if it is no such list."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    try:
        members = json.loads(cell, parse_float=str, parse_int=str)
    except ValueError, RecursionError:
        if not re.fullmatch(rf"\[(\s*({_QUOTED})\s*,?)*\s*\]", cell):
            return None
        try:
            members = [ast.literal_eval(member) for member in re.findall(_QUOTED, cell)]
        except ValueError, SyntaxError:
            return None
    if not all(member is None or isinstance(member, str) for member in members):
        return None
    return [member and member.encode(errors="replace").decode() for member in members]  # "\\ud83d" is half an emoji
