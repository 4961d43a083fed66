"""Replace several files of a folder in one atomic step, and leave its other files alone.

A copy of the folder is made of hard links, updated, and exchanged with the folder by one system call. The original is
then updated too and exchanged back, so that it keeps its permissions and remains valid as a shell's working directory.

Where that cannot be done (Windows, NFS, a mount point, the working directory), the files are renamed one by one under a
journal: a failure undoes the renames, and `recover` completes them after a crash.
"""

import ctypes
import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from relgauge.common.files import write_text

_SCRATCH = ".relgauge-draft"
_MOST_LINKS = 5000  # a larger folder is mostly the user's, and linking it all would be slow
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # macOS's RENAME_SWAP is 2 as well


@contextmanager
def draft_for(folder: Path) -> Iterator[Path]:
    """An empty folder in which to build files for `install`. The caller keeps other writers out of `folder`."""
    recover(folder)
    scratch, beside = _scratch_places(folder)
    for leftover in (scratch, beside):
        shutil.rmtree(leftover, ignore_errors=True)
    scratch.mkdir(mode=0o700)
    try:
        with suppress(OSError):  # the parent is read-only, or on another file system
            scratch = scratch.rename(beside)
        (scratch / "new").mkdir()
        yield scratch / "new"
    finally:
        if not (scratch / "journal.json").exists():
            shutil.rmtree(scratch, ignore_errors=True)


def install(draft: Path, folder: Path, outgoing: Mapping[str, str | None], last: Sequence[str] = ()) -> None:
    """Move the draft's files into the folder.

    `outgoing` maps each old file that must make way to its new name, or to None to delete it. Files whose names end
    in `last` are removed first and added last, so a folder that has them is complete.
    """
    folder, scratch = folder.resolve(), draft.parent
    incoming = sorted(files_in(draft), key=lambda name: name.endswith(tuple(last)))
    leaving = sorted(outgoing, key=lambda name: not name.endswith(tuple(last)))
    renames = [
        (folder / name, folder / kept if (kept := outgoing[name]) else scratch / "old" / name) for name in leaving
    ]
    renames += [(draft / name, folder / name) for name in incoming]

    hidden = scratch / "copy"
    linked = _link_updated_copy(folder, hidden, draft, outgoing)
    if linked is None or not _exchange(folder, hidden):
        _rename_under_journal(renames, scratch / "journal.json")
        return
    with suppress(OSError):  # the new files are in place already, so a failure from here on only keeps the copy
        for rename in renames:
            _move(*(hidden / path.relative_to(folder) if path.is_relative_to(folder) else path for path in rename))
        if _exchange(folder, hidden):
            for name in files_in(hidden):
                if (hidden / name).lstat().st_ino != linked.get(name):  # another program saved it meanwhile
                    _move(hidden / name, folder / name)


def needs_recovery(folder: Path) -> bool:
    return any((scratch / "journal.json").exists() for scratch in _scratch_places(folder))


def recover(folder: Path) -> None:
    """Complete an `install` that was killed between two renames. The caller keeps other writers out of `folder`."""
    for scratch in _scratch_places(folder):
        if (journal := scratch / "journal.json").exists():
            for source, target in json.loads(journal.read_bytes()):
                if os.path.lexists(scratch / source) and not os.path.lexists(scratch / target):
                    _move(scratch / source, scratch / target)
            journal.unlink()
            shutil.rmtree(scratch)


def files_in(folder: Path) -> Iterator[str]:
    """The relative path of every file, at any depth."""
    for parent, _, names in os.walk(folder):
        yield from (Path(parent, name).relative_to(folder).as_posix() for name in names)


def _scratch_places(folder: Path) -> tuple[Path, Path]:
    folder = folder.resolve()
    return folder / _SCRATCH, folder.parent / f".{folder.name}{_SCRATCH}"


def _link_updated_copy(
    folder: Path, copy: Path, draft: Path, outgoing: Mapping[str, str | None]
) -> dict[str, int] | None:
    """The inode of each file in the copy, or None if no copy can take the folder's place."""
    if any(path.is_relative_to(folder) for path in (copy, Path.cwd())) or any(
        islice(files_in(folder), _MOST_LINKS, None)
    ):
        return None
    try:
        shutil.copytree(folder, copy, symlinks=True, copy_function=os.link)
        for name, kept in outgoing.items():
            (copy / name).rename(copy / kept) if kept else (copy / name).unlink()
        for name in files_in(draft):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            os.link(draft / name, copy / name)
    except OSError:
        return None
    return {name: (copy / name).lstat().st_ino for name in files_in(copy)}


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders atomically, and return whether that worked. Python's standard library cannot do this."""
    paths = os.fsencode(one), os.fsencode(other)
    if sys.platform == "darwin":
        return ctypes.CDLL(None).renamex_np(*paths, _RENAME_EXCHANGE) == 0
    if sys.platform == "linux" and (renameat2 := getattr(ctypes.CDLL(None), "renameat2", None)):
        return renameat2(_AT_FDCWD, paths[0], _AT_FDCWD, paths[1], _RENAME_EXCHANGE) == 0
    return False


def _rename_under_journal(renames: list[tuple[Path, Path]], journal: Path) -> None:
    write_text(journal, json.dumps([[os.path.relpath(path, journal.parent) for path in pair] for pair in renames]))
    done = []
    try:
        for source, target in renames:
            _move(source, target)
            done.append((target, source))
    except OSError:
        for undo in reversed(done):
            _move(*undo)
        journal.unlink()
        raise
    journal.unlink()


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
