"""Reads any number of arms by name: from files, from a folder of runs, or from one table with an arm column."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePath

import polars as pl

from relgauge.common.errors import InputError
from relgauge.common.text import notice
from relgauge.tables.arms import read_arms
from relgauge.tables.ranks import Ties
from relgauge.tables.shapes import ARM, listed
from relgauge.tables.source import Part, Source, is_file, name_of, parts_of
from relgauge.tables.table import open_table

_NOT_RUNS = (".md", ".rst", ".html", ".pdf", ".png")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")


def run_files(source: Source, columns: Sequence[str]) -> list[Source]:
    """The files in a folder of runs. Any other source, such as a table in several parts, is a single run."""
    if not _is_folder(source):
        return [source]
    parts = [part for part in parts_of(source) if part.path.suffix.lower() not in _NOT_RUNS]
    filled = [part for part in parts if part.path.stat().st_size]
    if len(filled) < 2 or filled[0].partition or not _are_two_runs(filled[0], filled[1], columns):
        return [source]
    return [part.name for part in parts]


def _is_folder(source: Source) -> bool:
    return is_file(source) and Path(str(source)).expanduser().is_dir()


def _are_two_runs(one: Part, other: Part, columns: Sequence[str]) -> bool:
    """Whether two files are separate runs, and not two parts of one table.

    They are if both have a result at the same rank of a query, or both score the same item for it. A table with an arm
    or search_id column repeats ranks anyway, so such files are parts if their names differ only in digits.
    """
    tables = [open_table(part.name, ARM, columns) for part in (one, other)]
    if tables[0].has("search_id") or (tables[0].has("arm") and tables[0].parsed.kind != "trec"):
        return re.sub(r"\d+", "", one.name) != re.sub(r"\d+", "", other.name)
    if tables[0].theirs.keys() != tables[1].theirs.keys():
        return True
    first = tables[0]
    place = first.present("rank") or (["item_id"] if first.present("score", "distance") else [])
    keys = [*first.present("query", "market"), *place]
    rows = [table.rows.select(keys) for table in tables]
    texts = [own.select(pl.exclude(pl.List).cast(pl.String)) for own in rows]
    return first.collect(texts[0].join(texts[1], on=texts[0].collect_schema().names(), how="semi").head(1)).height > 0


def read_named_arms(
    sources: Sequence[Source], chosen: Sequence[str], columns: Sequence[str], ties: Ties
) -> dict[str, pl.DataFrame]:
    """A file with one arm gives it the file's name. `chosen` keeps some arms alone."""
    arms: dict[str, pl.DataFrame] = {}
    for source, file_name in zip(sources, file_names(sources), strict=True):
        found = read_arms(source, columns=columns, ties=ties)
        if len(found) == 1 and _is_folder(source) and len(parts := parts_of(source)) > 1:
            notice(f"{name_of(source)} was read as one arm in {len(parts):,} parts. If they are runs, name each file.")
        for name, lists in found.items():
            name = name if len(found) > 1 or (name and not is_file(source)) else file_name
            arms[f"{file_name}: {name}" if name in arms else name] = lists
    if not arms:
        raise InputError("give at least one arm")
    if unknown := [name for name in chosen if name not in arms]:
        raise InputError(f"--arms names {listed(unknown)}, but the arms are {listed(arms)}")
    return {name: arms[name] for name in chosen or arms}


def file_names(sources: Sequence[Source]) -> list[str]:
    """The shortest of these that tells all apart: names with no extension, with their folders, whole paths."""
    paths = [PurePath(name_of(source) if is_file(source) else "arm") for source in sources]
    plain = [path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path for path in paths]
    stems = [path.stem or str(path) for path in plain]
    in_folders = [f"{path.parent.name}/{stem}".lstrip("/") for path, stem in zip(paths, stems, strict=True)]
    for names in (stems, in_folders, list(map(str, paths))):
        if len({*names}) == len(names):
            return names
    return [f"{stem}-{number}" if stems.count(stem) > 1 else stem for number, stem in enumerate(stems, 1)]
