"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.formats.delimited import under_header
from relgauge.tables.formats.header import ROWS_SEARCHED, Header, best_header
from relgauge.tables.parsed import Parsed
from relgauge.tables.shapes import Renames, Shape, listed
from relgauge.tables.source import Part

MAX_EMPTY_CELLS = 10_000_000  # up to the last row and column that hold a value, beyond four for each value
_BLOCK_CHARACTERS = 8 << 20
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


@dataclass
class _Extent:
    """How far a sheet's values reach, and how many of them the file stores."""

    rows: int = 0
    columns: int = 0
    values: int = 0

    def add(self, row: int, column: int, values: int = 1) -> None:
        self.rows, self.columns, self.values = max(self.rows, row), max(self.columns, column), self.values + values


def read_workbook(part: Part, shape: Shape, renames: Renames) -> Parsed:
    """The one sheet that has the table's columns. Others may hold notes, or other tables."""
    import fastexcel

    try:
        _refuse_sparse(part)
        book = fastexcel.read_excel(part.path.read_bytes())
        sheets = {
            name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for name in book.sheet_names
        }
    except InputError:
        raise
    except BaseException as error:  # the archive, XML and workbook libraries each have errors of their own
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        cause = str(error).partition("\n")[0]
        raise InputError(f"{part.name} is not a workbook that can be read: {cause}") from None
    headers = {name: best_header(sheet.head(ROWS_SEARCHED).rows(), shape, renames) for name, sheet in sheets.items()}
    header = max(headers.values(), key=lambda header: header.merit, default=Header([], 0))
    if not header.names:
        raise InputError(f"{part.name} is empty")
    rivals = [name for name, other in headers.items() if other.complete and other.known == header.known]
    if len(rivals) > 1:
        raise InputError(
            f"{part.name}: sheets {listed(rivals)} could each be {shape.name}. Save the one as its own file"
        )
    cells = next(sheets[name] for name in sheets if headers[name] is header).slice(header.lines)
    cells.columns = header.names
    return under_header(cells, header)


def _refuse_sparse(part: Part) -> None:
    """The library allocates every cell up to the last value, so one stray value far away can abort the process."""
    if not zipfile.is_zipfile(part.path):  # the old .xls format has small sheets
        return
    extents: list[_Extent] = []
    with zipfile.ZipFile(part.path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                if member == "content.xml":
                    extents += _ods_extents(file)
                elif re.search(r"(?i)sheet.*\.bin$", member) and "binaryIndex" not in member:
                    extents.append(_xlsb_extent(file.read()))
                elif b"worksheet" in file.peek(2048) or "sheet" in member:  # type: ignore[attr-defined]
                    extents.append(_xlsx_extent(file))
    if sum(extent.rows * extent.columns - 5 * extent.values for extent in extents) > MAX_EMPTY_CELLS:
        largest = max(extents, key=lambda extent: extent.rows * extent.columns)
        raise InputError(
            f"{part.name} has values as far as row {largest.rows:,} and column {largest.columns:,}, with more empty "
            f"cells before them than the limit of {MAX_EMPTY_CELLS:,}. Delete the stray values (Ctrl+End goes to the "
            "last), or save the table as CSV"
        )


def _xlsx_extent(file: IO[bytes]) -> _Extent:
    extent, rest, rows_seen = _Extent(), "", 0
    text, row = io.TextIOWrapper(file, "utf-8", "replace"), pl.col("row")
    while (block := text.read(_BLOCK_CHARACTERS)) or rest:
        rows = pl.Series("row", [rest + block]).str.replace_all(r"<\w+:", "<").str.split("<row").explode()
        rest, rows = (rows[-1], rows[:-1]) if block and len(rows) > 1 else ("", rows)
        # A cell names its place, as in r="B7", or else follows the one before it.
        last = row.str.extract_all(r"""\sr=["'][A-Z]+\d+["'](?:[^>]*[^/>])?>""").list.last()
        number = pl.coalesce(last.str.extract(r"(\d+)"), row.str.extract(r"""^[^>]*\sr=["'](\d+)"""))
        found = rows.to_frame().select(
            row=number.cast(pl.Int64, strict=False).fill_null(pl.int_range(pl.len()) + rows_seen),
            letters=last.str.extract("([A-Z]+)").str.pad_start(7, "@"),
            cells=pl.when(last.is_null()).then(row.str.count_matches(r"<c[\s/>]")).otherwise(0),
            values=row.str.count_matches(r"<(?:v|is)[\s>]"),
        )
        rows_seen += found.height
        if (found := found.filter(pl.col("values") > 0)).height:
            last_row, letters, cells, _ = found.max().row(0)
            column = sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(letters or "")))
            extent.add(last_row, max(column, cells), int(found["values"].sum()))
    return extent


def _xlsb_extent(data: bytes) -> _Extent:
    extent, row, place = _Extent(), 0, 0
    while head := re.compile(rb"([\x80-\xff]?[\0-\x7f])([\x80-\xff]{0,3}[\0-\x7f])").match(data, place):
        kind, size = (sum((byte & 127) << 7 * n for n, byte in enumerate(number)) for number in head.groups())
        index, place = int.from_bytes(data[head.end() : head.end() + 4], "little") + 1, head.end() + size
        if kind == 0:  # a row starts
            row = index
        elif 2 <= kind <= 11:  # a cell with a value
            extent.add(row, index)
    return extent


def _ods_extents(file: IO[bytes]) -> Iterator[_Extent]:
    from lxml import etree

    extent, row = _Extent(), 0
    tags = (f"{_ODS_TABLE}table", f"{_ODS_TABLE}table-row")
    for _, element in etree.iterparse(file, tag=tags, resolve_entities=False, no_network=True):
        if element.tag == tags[0]:
            yield extent
            extent, row = _Extent(), 0
            continue
        row, column = row + int(element.get(f"{_ODS_TABLE}number-rows-repeated", 1)), 0
        for cell in element:
            column += int(cell.get(f"{_ODS_TABLE}number-columns-repeated", 1))
            if len(cell) or any("value" in name for name in cell.attrib):
                extent.add(row, column)
        element.clear()
