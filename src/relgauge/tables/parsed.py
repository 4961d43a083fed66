"""What a format's parser returns, and the limits that all of them keep."""

import re
from dataclasses import dataclass
from typing import Literal

import polars as pl

ROW = "__row__"
"""The column of row numbers, as a spreadsheet would show them, for messages."""

FORMULA = r"^('*[=+\-@\t\r\uff1d\uff0b\uff0d\uff20])"
"""A cell that a spreadsheet would run. CSV is written with an apostrophe before it, and read without."""

MAX_COLUMNS = 16_384  # as in Excel
MAX_TEXT_COLUMNS = 500  # that a judge would read, or that name segments
MAX_KEY_BYTES = 10_000  # a query, an id or a market
MAX_FIELD_BYTES = 1_000_000  # any other cell
MAX_JSON_DEPTH = 64
MAX_JSON_KEYS = 2_000  # different ones, each of which becomes a column


@dataclass(frozen=True)
class Parsed:
    rows: pl.LazyFrame
    kind: Literal["typed", "cells", "trec"] = "typed"  # in "cells", every value is text from a CSV or a sheet
    scale: tuple[float, float] | None = None  # where the file states its own
    by_model: bool = False  # the file says that a model made its labels
    hits_optional: bool = False  # a row with no list was logged without it, and is not an empty result


def first_line(data: bytes) -> str:
    """The first line that is neither blank nor a # comment, cut to a length that patterns can search quickly."""
    line = re.search(rb"(?m)^[^\S\n]*+([^#\s].{0,2000})", data)
    return line[1].decode(errors="replace").rstrip() if line else ""
