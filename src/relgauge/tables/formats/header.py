"""Finds a table's separator and its header row, which may be below a title."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import median_high

from relgauge.common.errors import InputError
from relgauge.tables.parsed import MAX_COLUMNS, MAX_FIELD_BYTES
from relgauge.tables.shapes import Renames, Shape, candidates, plain

ROWS_SEARCHED = 30
NO_SEPARATOR = "\x1f"
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")
# Names of columns that are also things that people search for.
_EVERYDAY_WORDS = {"search", "keyword", "keywords", "term", "question", "topic", "text", "title", "item", "product"}


@dataclass(frozen=True)
class Header:
    names: list[str]
    lines: int  # from the top of the file to the header's end
    complete: bool = False  # has every required column
    known: int = 0  # how many of our columns it names
    separator: str = ","

    @property
    def merit(self) -> tuple[bool, int, int]:
        return self.complete, self.known, sum(bool(name.strip()) for name in self.names)


def find_header(head: str, shape: Shape, renames: Renames, name: str) -> Header:
    """`head` is the start of a text file."""
    lines = list(islice(io.StringIO(head), ROWS_SEARCHED))
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_BYTES))
    headers = [
        best_header([_cells(line, separator) for line in lines], shape, renames, separator)
        for separator in ",\t;|"
        if separator == "," or any(separator in line for line in lines)
    ]
    best = max(headers, key=lambda header: header.merit)
    if len(best.names) > MAX_COLUMNS:
        raise InputError(f"{name} has more columns than the limit of {MAX_COLUMNS:,}")
    # In a file of one column, a comma is part of the query.
    return best if len(best.names) > 1 else replace(best, separator=NO_SEPARATOR)


def best_header(cells: Sequence[Sequence[str | None]], shape: Shape, renames: Renames, separator: str = ",") -> Header:
    """The first row that names the required columns and is not a title. If there is none, the closest match."""
    rows = [[(cell or "").strip() for cell in row[: MAX_COLUMNS + 1]] for row in cells]
    widths = [max((place for place, cell in enumerate(row, 1) if cell), default=0) for row in rows]
    best = Header([], 0, separator=separator)
    for place, row in enumerate(rows):
        found = candidates([cell for cell in row if len(cell) < 100], shape, renames)
        if not widths[place] or _is_data(row, found, widths[: place + 1]):
            continue
        header = Header(row, place + 1, shape.required.keys() <= found.keys(), len(found), separator)
        if best.complete:
            # A title such as "Search terms" is narrower than the table, or stands apart from it.
            below = [width for width in widths[place + 1 :] if width] or [widths[place]]
            table_width = min(widths[place], median_high(below))
            set_apart = not widths[place - 1] and header.known > best.known
            if not (set_apart or widths[best.lines - 1] < table_width):
                continue
        if header.merit > best.merit:
            best = header
        if best.complete and best.known > 1:
            break
    return replace(best, names=_distinct(best.names))


def _is_data(row: list[str], found: dict[str, list[str]], widths: list[int]) -> bool:
    """Whether a row such as `search,3` is data, though it holds a column's name. `widths` ends with this row's."""
    if len(widths) < 2 or widths[-2] < widths[-1]:
        return False
    everyday = len(found) < 2 and all(plain(name) in _EVERYDAY_WORDS for names in found.values() for name in names)
    return any(map(_NUMBER.fullmatch, row)) or (everyday and widths[-3:] == [widths[-1]] * 3)


def _cells(line: str, separator: str) -> list[str]:
    text = line[:MAX_FIELD_BYTES].replace("\r", "")
    return next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])


def _distinct(names: list[str]) -> list[str]:
    """Make repeated names unique by appending white space. `match` ignores it, and so can report the duplicate."""
    uses: Counter[str] = Counter()
    distinct = []
    for name in names:
        distinct.append(name + f"{uses[name]:b}".lstrip("0").replace("1", " ").replace("0", "\t"))
        uses[name] += 1
    return distinct
