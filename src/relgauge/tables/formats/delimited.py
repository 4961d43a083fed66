"""CSV, TSV and other delimited text. Every cell is read as text, and numeric columns are converted later."""

import csv
import io
import math
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from relgauge.common.errors import InputError
from relgauge.common.text import notice
from relgauge.tables.formats.header import Header
from relgauge.tables.parsed import MAX_FIELD_BYTES, ROW, Parsed
from relgauge.tables.source import Part

BLOCK_BYTES = 4 << 20
_TOTAL = re.compile(r"(?i)\s*((grand )?total(s|e|es)?|sum|summe|gesamt\w*|totaal|итого|合計|合计|总计)\b.{0,20}")


def read_cells(data: bytes, header: Header, name: str) -> Parsed:
    body = b"".join(data.split(b"\n", header.lines)[header.lines :])
    return under_header(_cells(body, header, name, header.lines + 1), header)


def under_header(cells: pl.DataFrame, header: Header) -> Parsed:
    return Parsed(_numbered(_without_total(cells), header.lines + 1).lazy(), "cells")


def scan_cells(part: Part, header: Header) -> Parsed:
    """A large file goes through the same parser a block at a time, so that its size cannot change what it means."""

    def blocks(
        columns: list[str] | None, predicate: pl.Expr | None, most: int | None, _: Any
    ) -> Iterator[pl.DataFrame]:
        row, left = header.lines + 1, math.inf if most is None else most
        for block in _blocks(part, header.lines):
            cells = _cells(block, header, part.name, row)
            numbered = _numbered(cells, row).head(int(min(left, cells.height)))
            yield numbered.filter(True if predicate is None else predicate)[columns or numbered.columns]
            row, left = row + cells.height, left - numbered.height
            if not left:
                return

    schema = {ROW: pl.get_index_type(), **dict.fromkeys(header.names, pl.String)}
    return Parsed(register_io_source(blocks, schema=schema), "cells")


def _blocks(part: Part, skipped: int) -> Iterator[bytes]:
    with part.path.open("rb") as file:
        if not list(islice(file, skipped)) and file.read(3) != BOM_UTF8:
            file.seek(0)
        while block := file.read(BLOCK_BYTES) + file.readline():
            # A line break between quotes does not end a row.
            rest, quotes = io.BytesIO(), block.count(b'"')
            while quotes % 2 and rest.tell() <= MAX_FIELD_BYTES and (line := file.readline()):
                rest.write(line)
                quotes += line.count(b'"')
            yield block + rest.getvalue()


def _numbered(cells: pl.DataFrame, first: int) -> pl.DataFrame:
    # Files that were joined with `cat` keep their headers.
    again = pl.all_horizontal(cells[:, place] == name for place, name in enumerate(cells.columns[:2]))
    return cells.with_row_index(ROW, first).filter(cells.width < 2 or again.ne_missing(True))


def _cells(body: bytes, header: Header, name: str, first: int) -> pl.DataFrame:
    if header.separator in ",;" or b'"' not in body:
        return _parse(body, header, name, first, quoted=b'"' in body)
    # Databases write tab-separated text with no quoting, so there a quote may be part of the query.
    with suppress(InputError):
        cells = _parse(body, header, name, first, quoted=True)
        # A stray quote in one query and an inch mark (") in a later one would merge all rows between them.
        spans_lines = cells.width > 1 and cells.height <= body.count(b"\n", 0, -1)
        if not (spans_lines and _is_regular(body, header, quoted=False)):
            return cells
    notice(f"{name} is not quoted as a CSV file is, so its quotes are read as part of the text.")
    return _parse(body, header, name, first, quoted=False)


def _parse(body: bytes, header: Header, name: str, first: int, *, quoted: bool) -> pl.DataFrame:
    """Polars is fast, but guesses at stray quotes and short rows. Those files go to Python's strict parser."""
    schema = dict.fromkeys(header.names, pl.String)
    if not quoted or _is_regular(body, header, quoted=True):
        with suppress(pl.exceptions.PolarsError, OSError):
            cells = pl.read_csv(
                body,
                has_header=False,
                separator=header.separator,
                quote_char='"' if quoted else None,
                schema=schema,
                missing_columns="insert",
            )
            if quoted or not cells[:, -1].has_nulls() or _is_regular(body, header, quoted=False):
                return cells
    return pl.DataFrame(_split(body, header, name, first, quoted), schema=schema, orient="row")


def _is_regular(body: bytes, header: Header, *, quoted: bool) -> bool:
    """Whether every row is blank, or has the header's width and proper quotes."""
    mark = f"\\x{ord(header.separator):02x}"
    cell = rf'(?:[^"\n{mark}]*|"(?:[^"]|"")*")' if quoted else rf"[^\n{mark}]*"
    row = rf"(?:{cell}(?:{mark}{cell}){{{len(header.names) - 1}}})?\r?"
    return (
        len(header.names) <= 200
        and pl.Series([body]).cast(pl.String, strict=False).str.contains(rf"\A(?:{row}\n)*{row}\z").item()
    )


def _split(body: bytes, header: Header, name: str, first: int, quoted: bool) -> list[list[str | None]]:
    width, named = len(header.names), sum(bool(name.strip()) for name in header.names)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_BYTES))
    reader = csv.reader(
        io.StringIO(body.decode(), newline=""),
        delimiter=header.separator,
        skipinitialspace=True,
        strict=True,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    rows: list[list[str | None]] = []
    short = []
    line = first
    try:
        for cells in reader:
            if len(cells) == width + 1 and _TOTAL.fullmatch(cells[-1]) and not cells[0].strip():
                cells = []  # Google Analytics names its row of totals in a cell after the last column
            if len(cells) != width and "".join(cells).strip():
                if "".join(cells[width:]).strip():
                    raise csv.Error(
                        f"{len(cells)} cells under a header of {width}. "
                        f"Put quotes around any value that holds {header.separator!r}"
                    )
                if len(cells) == 1 and named > 2:
                    raise csv.Error(
                        f"one cell, {cells[0][:40]!r}, under a header of {width}. Remove the line if it is a note, "
                        f"or end it with {header.separator * (width - 1)!r} if it is a row"
                    )
                if len(cells) < named:
                    short.append(line)
            rows.append([cell or None for cell in cells[:width]] + [None] * (width - len(cells)))
            line = first + reader.line_num
    except csv.Error as error:
        cause = str(error)
        if cause.startswith("field larger"):
            cause = f"a cell is longer than the limit of {MAX_FIELD_BYTES:,} bytes, or a quote is never closed"
        elif "header" not in cause:
            cause = 'a quote is not closed at the end of its cell. Write a quote inside a value as "" within quotes'
        raise InputError(f"{name}, line {line}: {cause}") from None
    if short:
        notice(f"{name}: {len(short):,} short rows, the first on line {short[0]}. Their last cells are taken as empty.")
    return rows


def _without_total(frame: pl.DataFrame) -> pl.DataFrame:
    """Drop a first or last row of totals, which would be a log's heaviest query. A search for "total" stays."""
    start = max(frame.height - 20, 0)
    ends = dict(enumerate(frame.head(3).rows())) | dict(enumerate(frame.tail(20).rows(), start))
    filled = [place for place, row in ends.items() if any(row)]
    for place in filled[-1:] + filled[:1]:
        if frame.height > 2 and any(_TOTAL.fullmatch(cell or "") for cell in ends[place]):
            # Polars would take a column's name such as ^a$ for a pattern.
            others = [column.alias("cells") for column in frame.filter(pl.int_range(pl.len()) != place)]
            if any(_adds_up(column.drop_nulls(), cell) for column, cell in zip(others, ends[place], strict=True)):
                return frame.select(pl.when(pl.int_range(pl.len()) != place).then(pl.all()))
    return frame


def _adds_up(column: pl.Series, cell: str | None) -> bool:
    for marks in (r"\s", r"[\s.,]"):
        numbers = pl.concat([pl.Series([cell], dtype=pl.String), column]).str.replace_all(marks, "")
        numbers = numbers.cast(pl.Float64, strict=False).fill_null(0)
        if numbers[0] and len(column) > 1 and math.isclose(numbers[1:].sum(), numbers[0]):
            return True
    return False
