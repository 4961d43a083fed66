"""Excel and OpenDocument workbooks."""

import fastexcel

from relgauge.common.errors import InputError
from relgauge.tables.delimited import under_header
from relgauge.tables.header import ROWS_SEARCHED, best_header
from relgauge.tables.parsed import Parsed
from relgauge.tables.shapes import Renames, Shape, listed
from relgauge.tables.source import Part


def read_workbook(part: Part, shape: Shape, renames: Renames) -> Parsed:
    """The one sheet that has the table's columns. Others may hold notes, or other tables."""
    try:
        book = fastexcel.read_excel(part.path.read_bytes())
        sheets = {
            name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for name in book.sheet_names
        }
    except fastexcel.FastExcelError as error:
        raise InputError(f"{part.name} is not a workbook that can be read: {str(error).splitlines()[0]}") from None
    headers = {name: best_header(sheet.head(ROWS_SEARCHED).rows(), shape, renames) for name, sheet in sheets.items()}
    best = max(headers, key=lambda name: (headers[name].complete, headers[name].merit))
    header = headers[best]
    rivals = [name for name, other in headers.items() if other.complete and other.merit[0] == header.merit[0]]
    if len(rivals) > 1:
        raise InputError(
            f"{part.name}: sheets {listed(rivals)} could each be {shape.name}. Save the one as its own file"
        )
    cells = sheets[best].slice(header.lines)
    cells.columns = header.names
    return under_header(cells, header)
