"""Writes a run's folder atomically, with one writer at a time, and without losing any of the user's files.

`state/written.json` has the hash of each file that the run wrote. The next run deletes those that still match, renames
those that were edited, and does not touch any other file, such as people's answers.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl
from filelock import BaseFileLock, FileLock, Timeout

from relgauge.common import folders
from relgauge.common.errors import InputError
from relgauge.common.files import sha256_of, spare_name, write_text
from relgauge.common.text import tell
from relgauge.tables.write import refuse_replacing

RECORD = "state/written.json"
AUDIT = "state/audit.json"
_RESULTS = ("result.json", "queries.csv", "labels.csv", "report.html", "summary.md")
_RESERVED = (*_RESULTS, "metrics.csv", "audit.csv", "human.csv")
_MARKS_OF_A_RUN = (RECORD, "state/draws.parquet", "state/treatments.json")
# Version 0.2 kept no record, so nothing shows whether these were edited.
_UNRECORDED = (
    *_RESULTS,
    *("corrected.json", "corrected.html", "corrected.md", "corrected-labels.csv"),
    *("state/run.json", "state/treatments.json"),
    *(
        f"state/{name}.parquet"
        for name in ("queries", "draws", "segments", "pairs", "slots", "labels", "items", "couples")
    ),
)
_WAIT_SECONDS = 10


@dataclass(frozen=True)
class Draft:
    """Files written under `path` appear in `folder` all at once, when the `with` block ends with no error."""

    folder: Path
    path: Path

    def parts(self, treatments: Sequence[str]) -> list[Draft]:
        """A draft for each treatment: this one if there is only one, or else numbered subfolders."""
        if len(treatments) == 1:
            return [self]
        names = [f"{n}-{re.sub(r'[^A-Za-z0-9_-]+', '_', name)[:60]}" for n, name in enumerate(treatments, 1)]
        _refuse_audited(self.folder)
        for name in names:
            _refuse_non_run_folder(self.folder / name)
        return [Draft(self.folder / name, self.path / name) for name in names]


def run_lock(folder: Path, name: str = "write") -> BaseFileLock:
    """A lock among processes. While one holds the `write` lock, no other replaces the folder's files."""
    return FileLock(folder.resolve() / "state" / f"{name}.lock")


@contextmanager
def new_run(out: str | os.PathLike[str] | None, *inputs: object) -> Iterator[Draft | None]:
    """Claim `--out` before any work, and replace the run in it at the end. With no `out`, this yields None."""
    if out is None:
        yield None
        return
    if "://" in str(out):
        raise InputError("results are written to this machine: give a local path, and copy the folder afterwards")
    folder = Path(out).expanduser()
    _refuse_non_run_folder(folder)
    for run in _runs_in(folder):
        for name in _RESERVED:
            refuse_replacing(run / name, *inputs)
    with ExitStack() as stack:
        stack.callback(_remove_if_unused, folder, [path for path in (folder / "state", folder) if not path.exists()])
        for part in _runs_in(folder)[1:]:
            stack.callback(_remove_if_unused, part, [part / "state", part])
        for run in _runs_in(folder):
            stack.enter_context(exclusive(run, wait=0))
        draft = stack.enter_context(_drafting(folder))
        yield draft
        if any(draft.path.iterdir()):
            _install_run(draft)


@contextmanager
def exclusive(folder: Path, wait: float = _WAIT_SECONDS) -> Iterator[None]:
    """Keep out other commands that change the run. The system frees the lock if this process is killed."""
    try:
        held = run_lock(folder, "run").acquire(timeout=wait)
    except Timeout:
        raise InputError(
            f"another relgauge command is writing to {folder}: wait for it, or use another folder"
        ) from None
    with held:
        yield


@contextmanager
def amendment(folder: Path) -> Iterator[Draft]:
    """Add or replace files of a run. They are deleted when the run is replaced. The caller holds `exclusive`."""
    with _drafting(folder) as draft:
        yield draft
        written, new = _written_files(folder), _hashes(draft.path)
        _record(draft.path, _read_record(folder) | {"files": written | new})
        _install(draft, {name: written.get(name) for name in (*new, RECORD)}, [folder])


def created(folder: Path) -> str | None:
    """When the run was made, in ISO 8601, or None if it has no record. This also tells a run from its replacement."""
    return _read_record(folder).get("created")


def query_set(folder: Path) -> str | None:
    """A hash of the run's distinct queries, whatever their order. It is recorded, since a large run is slow to read."""
    if (recorded := _read_record(folder).get("query_set")) or not (file := folder / "state/queries.parquet").exists():
        return recorded
    table = pl.read_parquet(file, glob=False)
    queries = table["query_id" if "query_id" in table else "query"]  # with --queries, `query` is the text of an id
    if "market" in table:
        queries += "\t" + table["market"].fill_null("")
    return hashlib.sha256(json.dumps(queries.unique().sort().to_list()).encode()).hexdigest()


def read_whole[T](folder: Path, read: Callable[[Path], T]) -> T:
    """Call `read(folder)`, and retry if the run was replaced meanwhile. With no lock, it works on read-only folders."""
    while True:
        _finish_interrupted(folder)
        before = created(folder)
        try:
            found = read(folder)
        except InputError:
            if created(folder) == before and not folders.needs_recovery(folder):
                raise
        else:
            if created(folder) == before:
                return found


def _finish_interrupted(folder: Path) -> None:
    for place in (folder, folder.resolve().parent):  # a treatment's folder is installed with its parent
        if folders.needs_recovery(place):
            with run_lock(place):
                folders.recover(place)


def _refuse_non_run_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out names a folder, and {folder} is a file")
    _finish_interrupted(folder)
    if not _is_run(folder) and (taken := [name for name in _RESERVED if (folder / name).exists()]):
        raise InputError(f"{folder} is not a run, and its {taken[0]} would be replaced. Name another --out")


def _refuse_audited(folder: Path) -> None:
    if (folder / AUDIT).exists():
        raise InputError(f"{folder} holds an audit, and people's labels are never replaced. Name another --out")


def _is_run(folder: Path) -> bool:
    return any((folder / mark).exists() for mark in _MARKS_OF_A_RUN)


def _runs_in(folder: Path) -> list[Path]:
    """The folder, and those of its treatments if it has several."""
    if not (folder / "state/treatments.json").exists():
        return [folder]
    names = json.loads((folder / "state/treatments.json").read_bytes())
    return [folder, *(part.folder for part in Draft(folder, folder).parts(names) if part.folder.exists())]


@contextmanager
def _drafting(folder: Path) -> Iterator[Draft]:
    with folders.draft_for(folder) as path:
        try:
            yield Draft(folder, path)
        except OSError as error:
            if error.filename and Path(error.filename).is_relative_to(path):
                error.filename = str(folder / Path(error.filename).relative_to(path))
            raise


def _install_run(draft: Draft) -> None:
    folder, now = draft.folder, datetime.now(UTC).isoformat()
    if not (draft.path / "state/run.json").exists():  # a comparison has checked that the audit is its own
        _refuse_audited(folder)
    parts = [path for path in draft.path.iterdir() if (path / "state").is_dir()]
    for path in (draft.path, *parts):
        own = {name: found for name, found in _hashes(path).items() if path / name.split("/")[0] not in parts}
        _record(path, {"created": now, "query_set": query_set(path), "files": own})

    replaced = [folder / path.name for path in parts]
    dropped = [run for run in _runs_in(folder)[1:] if run not in replaced and not (run / AUDIT).exists()]
    runs = [run for run in (folder, *replaced, *dropped) if run.exists()]
    old: dict[str, str | None] = dict.fromkeys(folders.files_in(draft.path))
    for run in filter(_is_run, runs):
        written = _written_files(run) | {RECORD: None}
        old |= {(run / name).relative_to(folder).as_posix(): found for name, found in written.items()}
    _install(draft, old, runs)


def _install(draft: Draft, old: dict[str, str | None], runs: list[Path]) -> None:
    """`old` maps each file to be replaced to the hash that it had when it was written, or None if that is unknown."""
    with ExitStack() as stack:
        for run in runs:
            stack.enter_context(run_lock(run))
        outgoing = {
            name: _backup_name(draft, name, written) for name, written in old.items() if (draft.folder / name).is_file()
        }
        folders.install(draft.path, draft.folder, outgoing, last=[RECORD, "result.json"])
    for name, kept in outgoing.items():
        if kept:
            why = "was edited" if old[name] else "may have been edited"
            tell(f"{draft.folder / name} {why}, so it is kept as {draft.folder / kept}.")


def _backup_name(draft: Draft, name: str, written: str | None) -> str | None:
    """The name under which to keep an old file, or None if the user has not edited it."""
    if Path(name).parent.name == "state" or (found := sha256_of(draft.folder / name)) == written:
        return None
    if (draft.path / name).exists() and sha256_of(draft.path / name) == found:
        return None
    return spare_name(draft.folder / name).relative_to(draft.folder).as_posix()


def _hashes(path: Path) -> dict[str, str | None]:
    """Nobody edits the state by hand, and it can be large, so it is listed with no hash."""
    return {name: None if "state/" in name else sha256_of(path / name) for name in sorted(folders.files_in(path))}


def _record(path: Path, record: dict[str, Any]) -> None:
    write_text(path / RECORD, json.dumps(record, indent=1))


def _read_record(folder: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        return json.loads((folder / RECORD).read_bytes())
    return {}


def _written_files(folder: Path) -> dict[str, str | None]:
    files = _read_record(folder).get("files") or dict.fromkeys(_UNRECORDED)
    return {name: found for name, found in files.items() if not Path(name).is_absolute() and ".." not in name}


def _remove_if_unused(folder: Path, empty: list[Path]) -> None:
    """If no run was written, remove the folders in `empty`, provided that they hold only lock files."""
    if empty and not _is_run(folder):
        with suppress(OSError, InputError), exclusive(folder, wait=0):
            for lock in (folder / "state").glob("*.lock"):
                lock.unlink()
            for path in empty:
                path.rmdir()
