"""SQLite files in the home folder, with clear errors for a full disk or a damaged file."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from relgauge.common.errors import InputError
from relgauge.common.files import home

STORE_FILE = "labels-v1.sqlite"  # a new format takes a new name, so that two releases can share a folder
_WAIT_SECONDS = 60
_KEYS_PER_STATEMENT = 4000


class Database:
    """A SQLite file in the home folder, which several runs can write at once."""

    def __init__(self, file: str, schema: str) -> None:
        self._path = home() / file
        with self._as_input_errors():
            # A judge may be loaded on one thread and used on another, though never on two at once.
            self._db = sqlite3.connect(
                self._path, timeout=_WAIT_SECONDS, isolation_level="IMMEDIATE", check_same_thread=False
            )
            self._use_write_ahead_log()
            self._db.executescript(f"BEGIN IMMEDIATE; {schema} COMMIT;")

    def close(self) -> None:
        self._db.close()

    def shrink(self) -> None:
        """Return the space of deleted rows to the file system."""
        self._read("VACUUM")

    def _use_write_ahead_log(self) -> None:
        # SQLite's busy timeout does not apply to this statement when two runs create the file at the same moment.
        deadline = time.monotonic() + _WAIT_SECONDS
        while True:
            try:
                self._db.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)
        self._db.execute("PRAGMA synchronous = NORMAL")

    def _read(self, statement: str, *values: object) -> list[Any]:
        with self._as_input_errors():
            return self._db.execute(statement, values).fetchall()

    def _read_many(self, statement: str, keys: Sequence[bytes], *values: object) -> Iterator[Any]:
        for start in range(0, len(keys), _KEYS_PER_STATEMENT):
            some = keys[start : start + _KEYS_PER_STATEMENT]
            yield from self._read(f"{statement} IN ({','.join('?' * len(some))})", *values, *some)

    def _write(self, statement: str, rows: Iterable[Sequence[object]]) -> int:
        with self._as_input_errors(), self._db:
            return self._db.executemany(statement, rows).rowcount

    @contextmanager
    def _as_input_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise InputError(
                f"the store {self._path} cannot be used ({error}). What it holds is kept: check that its "
                "disk has room and can be written, or set RELGAUGE_HOME to another folder, then run again"
            ) from None
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:  # its subclasses mean a bug in our SQL
                raise
            raise InputError(
                f"the store {self._path} is damaged ({error}). Move it away, and its pairs are judged again"
            ) from None
