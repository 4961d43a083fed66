"""Opens any source as a lazy table whose columns have our names. The values are not yet converted."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.formats.detect import flat_table, parse_file
from relgauge.tables.parsed import ROW, Parsed
from relgauge.tables.shapes import Renames, Shape, match, parse_renames, plain, quoted
from relgauge.tables.source import Source, in_memory, is_file, name_of, parts_of, unpacked

_INDEX_COLUMN = re.compile(r"|Unnamed: \d+|index|level_0|__index_level_\d+__|#")


@dataclass(frozen=True)
class Table:
    name: str
    rows: pl.LazyFrame  # our columns, the others, and ROW
    others: list[str]
    renames: Renames
    theirs: dict[str, str]  # the table's own name for each of our columns
    parsed: Parsed

    def has(self, column: str) -> bool:
        return column in self.theirs

    def present(self, *columns: str) -> list[str]:
        return [column for column in columns if self.has(column)]

    def collect(self, rows: pl.LazyFrame) -> pl.DataFrame:
        with reading(self.name):
            return rows.collect()

    def refuse(self, frame: pl.DataFrame, wrong: pl.Expr | pl.Series, problem: str) -> None:
        """Stop at the first wrong row, if there is one. `problem` may quote that row's values as {column}."""
        mask = frame.select(wrong).to_series()
        if mask.any():
            row = frame.row(mask.arg_true()[0], named=True)
            more = f" (and {count - 1:,} more)" if (count := int(mask.sum())) > 1 else ""
            said = re.sub(r"\{(\w+)\}", lambda name: _shown(row[name[1]]) if name[1] in row else name[0], problem)
            place = f", row {row[ROW]}" if ROW in row else ""
            raise InputError(f"{self.name}{place}{more}: {said}")


def _shown(value: object) -> str:
    return f"{value:g}" if isinstance(value, int | float) else quoted("" if value is None else value)


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:  # a file that is cut short, or one so large that it is read in blocks
        raise InputError(f"{name} is not all UTF-8. Save it as UTF-8") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"{name} could not be read: {str(error).partition('\n')[0][:200]}") from error


def open_table(source: Source, shape: Shape, columns: Sequence[str] = ()) -> Table:
    renames = parse_renames(columns)
    name = name_of(source)
    if not is_file(source):
        with reading(name):
            return _named(Parsed(in_memory(source)), name, shape, renames)
    parts = [plain_part for part in parts_of(source) for plain_part in unpacked(part)]
    tables = []
    for part in [part for part in parts if part.path.stat().st_size] or parts[:1]:
        with reading(part.name):
            parsed = parse_file(part, shape, renames)
            folders = {key: pl.lit(value) for key, value in part.partition.items()}
            tables.append(_named(replace(parsed, rows=parsed.rows.with_columns(**folders)), part.name, shape, renames))
    for table in tables[1:]:
        if differing := table.theirs.keys() ^ tables[0].theirs.keys():
            raise InputError(
                f"{tables[0].name} and {table.name} are not parts of one table: one lacks {min(differing)}"
            )
    if len(tables) == 1:
        return tables[0]
    rows = pl.concat([table.rows for table in tables], how="diagonal_relaxed")
    others = list(dict.fromkeys(other for table in tables for other in table.others))
    return replace(tables[0], name=name, rows=rows, others=others)


def _named(parsed: Parsed, name: str, shape: Shape, renames: Renames) -> Table:
    parsed = flat_table(parsed, shape, renames, name)
    rows = parsed.rows
    header = [column for column in rows.collect_schema() if column != ROW]
    theirs = match(header, shape, renames, name)
    others: dict[str, str] = {}
    reserved = {plain(column) for column in shape.columns}
    for column in header:
        if column not in theirs.values() and not _INDEX_COLUMN.fullmatch(column.strip()):
            others.setdefault(_other_name(column, reserved), column)
    # A name may hold characters that pl.col takes for a pattern.
    place = {column: pl.nth(index) for index, column in enumerate(rows.collect_schema())}
    rows = rows.select(ROW, *(place[column].alias(ours) for ours, column in (theirs | others).items()))
    return Table(name, rows, list(others), renames, theirs, parsed)


def _other_name(column: str, reserved: set[str]) -> str:
    name = column.strip().lower().removeprefix("_source.").strip("^$*") or "column"
    return f"their {name}" if plain(name) in reserved or name == ROW else name
