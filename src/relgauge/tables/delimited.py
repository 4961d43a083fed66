"""CSV and its relatives. Every cell is read as text: only we know which columns are numbers."""

import csv
import io
import math
import re
from typing import Any

import polars as pl

from relgauge.errors import InputError
from relgauge.result import tell
from relgauge.tables.header import Header
from relgauge.tables.parsed import MAX_FIELD_BYTES, Parsed
from relgauge.tables.source import Part

_TOTAL = re.compile(r"\s*((grand )?totals?|sum|summe|gesamt)\b.{0,20}", re.IGNORECASE)


def read_cells(text: str, header: Header, name: str) -> Parsed:
    data = text.encode()
    frame = pl.read_csv(data, **_options(header)) if _is_regular(data, header) else _read_irregular(text, header, name)
    return Parsed(without_total(frame).lazy(), "cells", header.lines + 1)


def scan_cells(part: Part, header: Header) -> Parsed:
    return Parsed(pl.scan_csv(part.path, glob=False, **_options(header)), "cells", header.lines + 1)


def _options(header: Header) -> dict[str, Any]:
    return {
        "has_header": False,
        "skip_lines": header.lines,
        "separator": header.separator,
        "schema": dict.fromkeys(header.names, pl.String),
        "missing_columns": "insert",
        "raise_if_empty": False,
    }


def _is_regular(data: bytes, header: Header) -> bool:
    """Whether every row has the header's width and proper quotes. Polars is fast, but guesses where they do not."""
    mark = f"\\x{ord(header.separator):02x}"
    cell = rf'(?:[^"\n{mark}]*|"(?:[^"]|"")*")'
    row = rf"(?:{cell}(?:{mark}{cell}){{{len(header.names) - 1}}})?\r?"
    pattern = rf"\A(?:[^\n]*\n){{{header.lines}}}(?:{row}\n)*{row}\z"
    return len(header.names) <= 200 and pl.Series([data]).cast(pl.String).str.contains(pattern).item()


def _read_irregular(text: str, header: Header, name: str) -> pl.DataFrame:
    try:
        rows = _split(text, header, name, csv.QUOTE_MINIMAL)
    except InputError:
        if header.separator in ",;":
            raise
        # Databases write tab-separated text with no quoting, so there a quote is part of the query.
        rows = _split(text, header, name, csv.QUOTE_NONE)
    return pl.DataFrame(rows, schema=dict.fromkeys(header.names, pl.String), orient="row")


def _split(text: str, header: Header, name: str, quoting: Any) -> list[list[str | None]]:
    width = len(header.names)
    body = io.StringIO("".join(text.split("\n", header.lines)[header.lines :]), newline="")
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_BYTES))
    reader = csv.reader(body, delimiter=header.separator, skipinitialspace=True, strict=True, quoting=quoting)
    rows: list[list[str | None]] = []
    short = []
    line = header.lines + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[width:]):
                raise InputError(
                    f"{name}, line {line}: {len(cells)} cells under a header of {width}. "
                    f"Put quotes around any value that holds {header.separator!r}"
                )
            if len(cells) < width and header.names[len(cells)].strip() and "".join(cells).strip():
                short.append(line)
            rows.append([cell or None for cell in cells[:width]] + [None] * (width - len(cells)))
            line = header.lines + reader.line_num + 1
    except csv.Error as error:
        if "limit" in str(error):
            cause = f"a cell is longer than the limit of {MAX_FIELD_BYTES:,} bytes, or a quote is never closed"
        else:
            cause = 'a quote is not closed at the end of its cell. Write a quote inside a value as "" within quotes'
        raise InputError(f"{name}, line {line}: {cause}") from None
    if short:
        tell(f"{name}: {len(short):,} short rows, the first on line {short[0]}. Their last cells are taken as empty.")
    return rows


def without_total(frame: pl.DataFrame) -> pl.DataFrame:
    """Drop a spreadsheet's row of totals, which would be a log's heaviest query. A search for "total" stays."""
    tail = frame.tail(20).rows()
    last = max((place for place, row in enumerate(tail) if any(row)), default=0)
    above = frame.head(frame.height - len(tail) + last)
    if above.height < 2 or not any(_TOTAL.fullmatch(cell or "") for cell in tail[last]):
        return frame
    for column, cell in zip(above, tail[last], strict=True):
        for marks in (r"\s", r"[\s.,]"):
            numbers = pl.concat([column, pl.Series([cell], dtype=pl.String)]).str.replace_all(marks, "")
            *values, total = numbers.cast(pl.Float64, strict=False).fill_null(0)
            if total and math.isclose(math.fsum(values), total):
                return above
    return frame
