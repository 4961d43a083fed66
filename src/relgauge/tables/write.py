"""Write a table in the format that its file name asks for."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from relgauge.common.errors import InputError
from relgauge.common.files import replacing
from relgauge.tables.parsed import FORMULA
from relgauge.tables.values import flattened

_SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl", ".ndjson", ".json", ".xlsx", ".csv.gz", ".tsv.gz", ".jsonl.gz")
_SHEET_ROWS = 1_048_575
_SHEET_CELL = 32_767
_CELLS_IN_MEMORY = 1_000_000  # a larger sheet is built in temporary files


def check_local(path: str | os.PathLike[str]) -> Path:
    if "://" in str(path):
        raise InputError("results are written to this machine: give a local path, and copy the file afterwards")
    if (local := Path(path).expanduser()).is_dir():
        raise InputError(f"{path} is a folder: give the name of a file")
    if local.exists() and not local.is_file():
        raise InputError(f"{path} is a device or a pipe: give the name of a file")
    return local


def refuse_replacing(out: str | os.PathLike[str], *inputs: object) -> None:
    for path in inputs:
        if isinstance(path, list | tuple):
            refuse_replacing(out, *path)
        elif (
            isinstance(path, str | os.PathLike)
            and Path(path).expanduser().resolve() == Path(out).expanduser().resolve()
        ):
            raise InputError(f"--out would replace {out}, which the command also uses. Name another file")


def check_writable(path: str | os.PathLike[str]) -> str:
    """The path's format. Call it before long work, so that a bad name does not waste it."""
    check_local(path)
    for suffix in _SUFFIXES:
        if str(path).lower().endswith(suffix):
            return suffix
    raise InputError(f"{path}: the name must end in one of {', '.join(_SUFFIXES)}")


def write_table(
    frame: pl.DataFrame, path: str | os.PathLike[str], *, bom: bool = False, like: Path | None = None
) -> None:
    """The format is that of the name `like`, or else of `path`. Excel reads CSV as UTF-8 only if it has a `bom`."""
    suffix = check_writable(like or path)
    packed = suffix.endswith(".gz")
    with replacing(Path(path).expanduser()) as draft, _as_os_error():
        match suffix.removesuffix(".gz"):
            case ".parquet":
                frame.write_parquet(draft)
            case ".jsonl" | ".ndjson":
                frame.write_ndjson(draft, compression="gzip" if packed else "uncompressed", check_extension=False)
            case ".json":
                frame.write_json(draft)
            case ".xlsx":
                # Text cells never run as formulas. Only a real leading apostrophe is escaped, as we strip one.
                _write_sheet(_with_apostrophes(flattened(frame), FORMULA.replace("'*", "'+")), draft)
            case kind:
                _with_apostrophes(flattened(frame), FORMULA).write_csv(
                    draft,
                    include_bom=bom,
                    separator="\t" if kind == ".tsv" else ",",
                    compression="gzip" if packed else "uncompressed",
                    check_extension=False,
                )


@contextmanager
def _as_os_error() -> Iterator[None]:
    """Polars reports a full disk as one of several exceptions, with the error's number only in the message."""
    try:
        yield
    except (OSError, pl.exceptions.PolarsError) as error:
        if found := re.search(r"\(os error (\d+)\)", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
        raise


def _with_apostrophes(frame: pl.DataFrame, formula: str) -> pl.DataFrame:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which our readers take off."""
    frame = frame.cast({pl.selectors.categorical() | pl.selectors.enum(): pl.String})
    # Few columns have such text, and to search is several times quicker than to replace.
    found = frame.select(pl.col(pl.String).str.contains(formula).any())
    texts = pl.selectors.by_index([frame.get_column_index(column.name) for column in found if column.item()])
    names = dict(zip(frame.columns, pl.Series(frame.columns).str.replace(formula, "'$1"), strict=True))
    return frame.with_columns(texts.str.replace(formula, "'$1")).rename(names)


def _write_sheet(frame: pl.DataFrame, path: Path) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    too_long = frame.select(pl.col(pl.String).str.len_chars() > _SHEET_CELL)
    if frame.height > _SHEET_ROWS or any(column.any() for column in too_long):
        raise InputError(
            f"a sheet holds {_SHEET_ROWS:,} rows and {_SHEET_CELL:,} characters a cell: write CSV or Parquet"
        )
    packed = io.BytesIO()  # XlsxWriter leaves a file open if it cannot finish it
    is_large = frame.height * frame.width > _CELLS_IN_MEMORY
    book = Workbook(packed, {"constant_memory": is_large, "in_memory": not is_large})
    sheet = book.add_worksheet()
    # The general `write` would turn text into formulas and links.
    sheet.add_write_handler(str, lambda sheet, row, place, text, *_: sheet.write_string(row, place, text))
    for number, row in enumerate([frame.columns, *frame.fill_nan(None).iter_rows()]):
        sheet.write_row(number, 0, row)
    try:
        book.close()
    except FileCreateError as error:
        raise error.args[0] from None
    path.write_bytes(packed.getvalue())
