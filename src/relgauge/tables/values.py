"""Stored values to the text and numbers that they stand for."""

import ast
import json
import re

import polars as pl

from relgauge.errors import InputError
from relgauge.tables.parsed import MAX_FIELD_BYTES, MAX_KEY_BYTES
from relgauge.tables.table import Table

FORMULA = r"^('*[=+\-@\t\r])"
"""A cell that a spreadsheet would run. CSV is written with an apostrophe before it, and read without."""

NO_VALUE = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "-"]
"""How exports spell an empty number. Never applied to a query."""

_UNTIDY = r"^[\s']|\s$|[^\x01-\x7f]"
_POINT = r"^\d{1,3}(,\d{3})+(\.\d+)?$|^\d*\.?\d+$"
_COMMA = r"^\d{1,3}(\.\d{3})+(,\d+)?$|^\d*,?\d+$"


def as_text(values: pl.Series, table: Table) -> pl.Series:
    """Text without the differences that nobody can see: space at its ends, and how an accent is encoded."""
    if values.dtype.is_float():
        values = _whole_floats(values)
    elif values.dtype.is_nested():
        raise InputError(
            f"{table.name}: {table.theirs.get(values.name, values.name)} must hold single values, not lists"
        )
    values = values.cast(pl.String)
    untidy = values.str.contains(_UNTIDY + "|^$").arg_true()
    if untidy.is_empty():
        return values
    return values.clone().scatter(untidy, _tidied(values.gather(untidy), table))


def _tidied(values: pl.Series, table: Table) -> pl.Series:
    values = values.str.replace_all(r"^[\s\x00\ufeff]+|[\s\x00]+$", "").str.normalize("NFC")
    if table.parsed.kind == "cells":
        values = values.str.replace(f"^'{FORMULA[1:]}", "$1")
    return values.replace("", None)


def _whole_floats(values: pl.Series) -> pl.Series:
    # pandas turns a column of integers into floats as soon as one is missing.
    values = values.fill_nan(None)
    return values.cast(pl.String).str.strip_suffix(".0")


def with_keys(frame: pl.DataFrame, table: Table, *columns: str) -> pl.DataFrame:
    """Clean the columns that identify a row. Blank rows are dropped."""
    for column in columns:
        if frame[column].dtype.is_float():
            exact = 2 ** (24 if frame[column].dtype == pl.Float32 else 53)
            problem = f"{column} {{{column}}} is a float too large to keep all its digits. Load the column as text"
            table.refuse(frame, pl.col(column).fill_nan(None).abs() >= exact, problem)
        frame = frame.with_columns(as_text(frame[column], table))
        refuse_long(frame, table, column, MAX_KEY_BYTES)
    if "item_id" in columns:
        frame = _with_ids(frame, table)
    if "market" in columns:
        frame = frame.with_columns(pl.col("market").fill_null(""))
    return frame


def _with_ids(frame: pl.DataFrame, table: Table) -> pl.DataFrame:
    ids = pl.col("item_id")
    if not frame["item_id"].str.contains(r"\.0$|[eE]\+").any():
        return frame
    table.refuse(
        frame,
        ids.str.contains(r"^\d([.,]\d+)?[eE]\+\d\d$"),
        "the id {item_id} is a number that a spreadsheet has rounded. Export the file again with ids as text",
    )
    if frame["item_id"].str.contains(r"^-?\d+\.0$").all():  # integers that pandas saved as floats
        return frame.with_columns(ids.str.strip_suffix(".0"))
    return frame


def refuse_long(frame: pl.DataFrame, table: Table, column: str, limit: int = MAX_FIELD_BYTES) -> None:
    text = pl.col(column).list.join("") if frame[column].dtype == pl.List else pl.col(column)
    table.refuse(frame, text.str.len_bytes() > limit, f"{column} is longer than the limit of {limit:,} bytes")


def with_queries(frame: pl.DataFrame, table: Table, *needing: str) -> pl.DataFrame:
    """Drop the rows that have no query, unless they have something in `needing`, which would then be lost."""
    if frame["query"].has_nulls():
        lost = pl.col("query").is_null() & pl.any_horizontal(False, *(pl.col(name).is_not_null() for name in needing))
        table.refuse(frame, lost, "the query is empty. Every row needs its query: fill it in, or remove the row")
        frame = frame.drop_nulls("query")
    if frame.is_empty():
        raise InputError(f"{table.name} has no rows")
    return frame


def with_numbers(frame: pl.DataFrame, table: Table, column: str, *, grouped: bool = False) -> pl.DataFrame:
    """Make a column finite Float64 or null. `grouped` is for quantities that may be written with thousands marks."""
    values = frame[column]
    if values.dtype.is_nested() or values.dtype.is_temporal():
        raise InputError(f"{table.name}: {table.theirs.get(column, column)} must hold numbers, not {values.dtype}")
    if values.dtype.is_numeric() or values.dtype == pl.Boolean:
        numbers = values.cast(pl.Float64)
    else:
        values = values.cast(pl.String)
        numbers = values.cast(pl.Float64, strict=False)
        if numbers.null_count() > values.null_count() or (grouped and values.str.contains(r"\.\d{3}$").any()):
            numbers = _spelled_numbers(frame.with_columns(values), table, column, grouped)
    if not numbers.is_finite().all():
        table.refuse(frame, numbers.is_infinite(), f"{column} is {{{column}}}, which is not a finite number")
        numbers = numbers.fill_nan(None)
    return frame.with_columns(numbers.alias(column))


def _spelled_numbers(frame: pl.DataFrame, table: Table, column: str, grouped: bool) -> pl.Series:
    text = frame[column].str.normalize("NFKC").str.strip_chars().str.to_lowercase().replace(NO_VALUE, None)
    text = text.str.replace("\u2212", "-").replace({"true": "1", "false": "0"})
    marks = {",": "."}
    if grouped:
        text = text.str.replace_all(r"[ '\u2019](\d{3})", "$1")
        point, comma = text.str.contains(_POINT).all(), text.str.contains(_COMMA).all()
        if point and comma:
            # Such as 1,234 or 1.234. A count is whole, and a column printed to three places has a point in every row.
            doubt = text.str.contains(r"^[1-9]\d{0,2}[.,]\d{3}$")
            if doubt.sum() < text.str.contains("[.,]").sum():
                point = text.str.contains(".", literal=True).any()
                comma = not point
            elif not (text.str.contains(",").any() if column == "count" else text.str.contains(r"\.").all()):
                problem = (
                    f"{column} {{{column}}} may have a decimal or a thousands mark. Save it with no thousands marks"
                )
                table.refuse(frame, doubt, problem)
        marks = {",": ""} if point else {".": "", ",": "."} if comma else {}
    numbers = (
        text.str.replace_many(marks).cast(pl.Float64, strict=False) if marks else text.cast(pl.Float64, strict=False)
    )
    table.refuse(frame, numbers.is_null() & text.is_not_null(), f"{column} is {{{column}}}, which is not a number")
    return numbers


def listed_in(cell: str) -> list[str] | None:
    """The members of a list that JSON, Python or NumPy printed into one cell, or None if it is no such list."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    try:
        members = json.loads(cell, parse_float=str, parse_int=str)
    except (ValueError, RecursionError):
        if not re.fullmatch(rf"\[(\s*({_QUOTED})\s*,?)*\s*\]", cell):
            return None
        try:
            members = [ast.literal_eval(member) for member in re.findall(_QUOTED, cell)]
        except (ValueError, SyntaxError):
            return None
    return members if all(member is None or isinstance(member, str) for member in members) else None


_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
