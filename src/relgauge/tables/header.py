"""Finding a table's header, which may stand under a title, and the separator that it uses."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from relgauge.tables.shapes import Renames, Shape, candidates

ROWS_SEARCHED = 30
NO_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class Header:
    names: list[str]
    lines: int  # from the top of the file to the header's end
    complete: bool = False  # has every required column
    merit: tuple[int, ...] = (-1,)
    separator: str = ","


def best_header(rows: Sequence[Sequence[str | None]], shape: Shape, renames: Renames, separator: str = ",") -> Header:
    """The first row that names the most of our columns."""
    best = Header([], 0, separator=separator)
    for number, row in enumerate(rows, 1):
        names = [(cell or "").strip() for cell in row]
        found = candidates([name for name in names if len(name) < 100], shape, renames)
        merit = (len(found), sum(map(bool, names)))
        if merit > best.merit:
            best = Header(_distinct(names), number, shape.required.keys() <= found.keys(), merit, separator)
        # What stands above a header is a title, so nothing under a full row of several names can be a better one.
        if best.complete and len(found) > 1:
            break
    return best


def find_header(head: str, shape: Shape, renames: Renames) -> Header:
    lines = list(islice(io.StringIO(head), ROWS_SEARCHED))
    headers = []
    for separator in ",\t;|":
        if any(separator in line for line in lines) or separator == ",":
            rows = [_cells(line, separator) for line in lines]
            headers.append(best_header(rows, shape, renames, separator))
    best = max(headers, key=lambda header: header.merit)
    # In a file of one column, a comma is part of the query.
    return best if len(best.names) > 1 else replace(best, separator=NO_SEPARATOR)


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:100_000].replace("\r", "")], delimiter=separator, skipinitialspace=True), [])


def _distinct(names: list[str]) -> list[str]:
    # A repeated name gains spaces: still the same name to `match`, which reports it if the column is one of ours.
    return [name + " " * names[:place].count(name) for place, name in enumerate(names)]
