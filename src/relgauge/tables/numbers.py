"""Parses numbers in any regional format, with decimal commas and thousands separators."""

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.table import Table

NO_VALUE = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "-"]
"""How exports spell an empty number. Never applied to a query."""

_WHOLE = ("rank", "count")
_LARGE = (*_WHOLE, "weight", "score", "distance")  # may reach the thousands, as a label never does
_NUMBER = r"^[-+]?([1-9]\d{{0,2}}([{thousands}]\d{{3}})+|\d*)([{decimal}]\d+)?(e[-+]?\d+)?$"
_POINT, _COMMA = _NUMBER.format(thousands=",", decimal="."), _NUMBER.format(thousands=".", decimal=",")


def with_numbers(frame: pl.DataFrame, table: Table, column: str) -> pl.DataFrame:
    """Make a column finite Float64 or null."""
    values = frame[column]
    if values.dtype.is_nested() or values.dtype.is_temporal() or values.dtype == pl.Binary:
        raise InputError(f"{table.name}: {table.theirs.get(column, column)} must hold numbers, not {values.dtype}")
    if values.dtype.is_numeric() or values.dtype == pl.Boolean:
        numbers = values.cast(pl.Float64)
    else:
        values = values.cast(pl.String)
        numbers = values.cast(pl.Float64, strict=False)
        may_group = column in ("count", "weight") and values.str.contains(r"\.\d{3}$").any()
        if may_group or numbers.null_count() > values.null_count():
            numbers = _parse_formatted(frame.with_columns(values), table, column)
    if not numbers.is_finite().all():
        table.refuse(frame, numbers.is_infinite(), f"{column} is {{{column}}}, which is not a finite number")
        numbers = numbers.fill_nan(None)
    return frame.with_columns(numbers.alias(column))


def _parse_formatted(frame: pl.DataFrame, table: Table, column: str) -> pl.Series:
    text = frame[column].str.normalize("NFKC").str.strip_chars().str.to_lowercase().replace(NO_VALUE, None)
    text = text.str.replace("\u2212", "-").replace({"true": "1", "false": "0"})
    if column in _LARGE:
        text = text.str.replace_all(r"[ '\u2019](\d{3})", "$1")
        text = text.str.replace_all(_thousands_mark(text, frame, table, column), "")
    numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    advice = ". If the labels are words, list them from worst to best, as in --scale bad,fair,good" * (
        column == "label"
    )
    wrong = numbers.is_null() & text.is_not_null()
    table.refuse(frame, wrong, f"{column} is {{{column}}}, which is not a number{advice}")
    return numbers


def _thousands_mark(text: pl.Series, frame: pl.DataFrame, table: Table, column: str) -> str:
    """A pattern for the thousands separator that is consistent with the whole column."""
    point, comma = text.str.contains(_POINT), text.str.contains(_COMMA)
    only_point, only_comma = point & ~comma, comma & ~point
    if only_point.any():
        table.refuse(frame, only_comma, f"{column} {{{column}}} has a decimal comma, and other rows a decimal point")
        return ","
    if only_comma.any():
        return r"\."
    # 1,234 and 1.234 are ambiguous, unless the column holds whole numbers or every row has three decimals.
    marked = point & text.str.contains("[.,]")
    if column in _WHOLE and not text.str.contains(".", literal=True).any():
        return ","
    if not marked.all():
        table.refuse(
            frame,
            marked,
            f"{column} {{{column}}} may have a decimal or a thousands mark. Remove thousands marks, or add a decimal",
        )
    return "^$"
