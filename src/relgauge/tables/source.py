"""Where a table comes from: a file, a folder of parts, object storage, or memory."""

import glob
import hashlib
import os
import re
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.local_copies import copied, download

_URL = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
_DECOMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd"}


class ArrowTable(Protocol):
    """Polars, pandas and Arrow tables all have this method."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


type Source = str | os.PathLike[str] | pl.LazyFrame | ArrowTable


@dataclass(frozen=True)
class Part:
    """One file of a source, on this machine."""

    path: Path
    name: str  # as the user knows it
    partition: dict[str, str]  # from folders named like market=de


def is_file(source: Source) -> bool:
    return isinstance(source, str | os.PathLike)


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def name_of(source: Source) -> str:
    """What to call a source in messages and records. A URL's password and signature are left out."""
    if not is_file(source):
        return "the table"
    return re.sub(r"(?<=://)[^/]*@|\?.*=.*", "", str(source)) if is_url(str(source)) else str(source)


def folder_of(source: Source) -> str:
    """The folder or URL from which a table's relative paths start."""
    if not is_file(source):
        return str(Path.cwd())
    if is_url(str(source)):
        return name_of(source).rstrip("/").rpartition("/")[0]
    return str(Path(str(source)).expanduser().absolute().parent)


def digest(source: Source) -> str:
    """A hash of the content, whatever the file is called."""
    if not is_file(source):
        running = hashlib.sha256()
        for batch in in_memory(source).with_columns(pl.col(pl.Binary).bin.encode("hex")).collect_batches():
            running.update(batch.write_ndjson().encode())
        return running.hexdigest()
    hashes = []
    for part in parts_of(source):
        with part.path.open("rb") as file:
            hashes.append(hashlib.file_digest(file, "sha256").hexdigest() + "".join(part.partition.values()))
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()


def in_memory(source: Any) -> pl.LazyFrame:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy()
    if type(source).__module__.startswith("pandas") and hasattr(source, "columns"):
        if source.columns.has_duplicates:
            raise InputError(f"the table has two columns named {source.columns[source.columns.duplicated()][0]!r}")
        named = [name for name in source.index.names if name is not None and name not in source.columns]
        source = source.reset_index(named) if named else source
        return pl.LazyFrame([_from_pandas(column).alias(str(name)) for name, column in source.items()])
    if hasattr(source, "__arrow_c_stream__"):
        return pl.DataFrame(source).lazy()
    raise InputError(f"expected a path or a Polars, pandas or Arrow table, not {type(source).__name__}")


def _from_pandas(column: Any) -> pl.Series:
    try:
        return pl.Series(pl.from_pandas(column))
    except TypeError, ValueError, OverflowError, ImportError:  # mixed types, or pandas without Arrow
        values = column.astype(object).where(column.notna(), None)
        return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)


def parts_of(source: Source) -> list[Part]:
    name = name_of(source)
    path = Path(str(source)).expanduser()
    if is_url(str(source)):
        path = download(str(source), name)
    if path.is_file():
        return [Part(path, name, {})]
    if path.is_dir():
        if (path / "_delta_log").exists():
            raise InputError(f"{name} is a Delta table, whose files include deleted rows: pass polars.scan_delta of it")
        inside = [file.relative_to(path) for file in sorted(path.rglob("*")) if file.is_file()]
        found = [Part(path / file, f"{name.rstrip('/')}/{file}", _partition(file)) for file in inside if _is_data(file)]
    elif path.exists():
        return [Part(_spooled(path), name, {})]
    else:
        matches = map(Path, sorted(glob.glob(str(path), recursive=True)))  # noqa: PTH207 (the pattern may be absolute)
        found = [Part(file, str(file), _partition(file)) for file in matches if file.is_file()]
    if not found:
        raise InputError(f"{name}: " + ("the folder has no files" if path.is_dir() else "no such file"))
    return found


def _is_data(file: Path) -> bool:
    # Spark's _SUCCESS and checksums, macOS's folders in archives, and Excel's lock files.
    return not any(step.startswith((".", "_", "~$")) for step in file.parts)


def _partition(file: Path) -> dict[str, str]:
    return {key: unquote(value) for key, _, value in (step.partition("=") for step in file.parent.parts) if value}


def unpacked(part: Part) -> list[Part]:
    """The plain files in a compressed one. They go to disk, so that a large one can still be streamed."""
    suffix = part.path.suffix.lower()
    if suffix != ".zip" and suffix not in _DECOMPRESSORS:
        return [part]
    try:
        files = _unpack(part.path, part.path.stat().st_mtime_ns)
    except InputError:
        raise
    except Exception as error:  # each decompressor has errors of its own
        raise InputError(f"{part.name} could not be unpacked ({error}): it may be cut short") from error
    return [Part(file, part.name, part.partition) for file in files]


@cache
def _unpack(path: Path, _version: int) -> list[Path]:
    if path.suffix.lower() != ".zip":
        with import_module(_DECOMPRESSORS[path.suffix.lower()]).open(path) as file:
            return [copied(file, path.stem)]
    import zipfile

    with zipfile.ZipFile(path) as archive:
        members = [name for name in sorted(archive.namelist()) if not name.endswith("/") and _is_data(Path(name))]
        if not members:
            raise ValueError("it holds no file")
        return [copied(archive.open(name), Path(name).name) for name in members]


@cache
def _spooled(pipe: Path) -> Path:
    """A temporary copy of a pipe's contents."""
    # A pipe can be read once, and a source is both read and hashed.
    with pipe.open("rb") as file:
        return copied(file, pipe.name)
