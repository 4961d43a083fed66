"""The file that a command's --out names. Only a file that the same command wrote, and nobody changed, is replaced.

The hash of each output is kept in `.relgauge-hashes/` beside it, so that a fresh cache does not lose it.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from relgauge.common.errors import InputError
from relgauge.common.files import replacing, sha256_of, spare_name, write_text
from relgauge.common.text import tell
from relgauge.tables.shapes import Shape
from relgauge.tables.table import open_table
from relgauge.tables.write import check_local, check_writable, refuse_replacing, write_table


@dataclass(frozen=True)
class Output:
    """An existing file that is not this command's unchanged output is renamed to `NAME-before-1`, never deleted."""

    path: Path
    command: str

    def write_table(self, frame: pl.DataFrame, *, bom: bool = False) -> None:
        with self.writing() as draft:
            write_table(frame, draft, bom=bom, like=self.path)

    def write_text(self, text: str) -> None:
        with self.writing() as draft:
            draft.write_bytes(text.encode())

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a temporary path, which replaces the output once it is written."""
        with replacing(self._file) as draft:
            yield draft
            new = sha256_of(draft)
            if _has_content(self.path) and self.writer() != self.command and sha256_of(self.path) != new:
                kept = self._file.rename(spare_name(self._file))
                tell(f"{self.path} was edited or written elsewhere, so it is kept as {kept}.")
        with suppress(OSError):  # without this record, the next write merely makes an unneeded backup
            write_text(self._record, f"{new} {self.command}")
            write_text(self._record.parent / ".gitignore", "*")

    def writer(self) -> str | None:
        """The command that wrote the file, or None if that is unknown or the file has changed since."""
        with suppress(OSError, ValueError):
            recorded, command = self._record.read_text("utf-8").split()
            return command if recorded == sha256_of(self.path) else None
        return None

    @property
    def _file(self) -> Path:
        """A link stays a link, and the file behind it is replaced."""
        return self.path.resolve() if self.path.is_symlink() else self.path

    @property
    def _record(self) -> Path:
        return self._file.parent / ".relgauge-hashes" / f"{self._file.name}.sha256"


def claim_output(
    out: str | os.PathLike[str], command: str, *inputs: object, columns: Sequence[str] = (), starts: str = ""
) -> Output:
    """Check `--out` before any work. It must not be an input, nor a file of another kind, such as people's labels.

    A table of this command's kind has these `columns`. Any other output is text that matches the pattern `starts`.
    """
    output = Output(check_local(out), command)
    if columns:
        check_writable(out)
    refuse_replacing(out, *inputs)
    writer = output.writer()
    if _has_content(output.path) and writer != command and (writer or not _resembles(output.path, columns, starts)):
        raise InputError(
            f"{out} was not written by `relgauge {command}`, so it is not replaced. Name another --out, or move it"
        )
    return output


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _resembles(path: Path, columns: Sequence[str], starts: str) -> bool:
    if not columns:
        with path.open("rb") as file:
            return bool(re.match(starts.encode(), file.read(4096)))
    try:
        open_table(path, Shape("an earlier output", dict.fromkeys(columns, ()), {}))
    except InputError:
        return False
    return True
