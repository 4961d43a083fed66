"""What a format's parser returns, and the limits that all of them keep."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

ROW = "__row__"
"""The column of row numbers, as a spreadsheet would show them, for messages."""

MAX_KEY_BYTES = 10_000  # a query, an id or a market
MAX_FIELD_BYTES = 1_000_000  # any other cell
MAX_JSON_DEPTH = 64
MAX_JSON_KEYS = 2_000  # different ones, each of which becomes a column


@dataclass(frozen=True)
class Parsed:
    rows: pl.LazyFrame
    kind: Literal["typed", "cells", "trec"] = "typed"  # in "cells", every value is text from a CSV or a sheet
    scale: tuple[float, float] | None = None  # where the file states its own
    hits_optional: bool = False  # a row with no list was logged without it, and is not an empty result
