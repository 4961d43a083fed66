"""The label store: one SQLite file that runs share, and that a kill at any moment leaves whole."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relgauge.errors import InputError
from relgauge.files import home
from relgauge.judges.protocol import JudgeSpec

FILE = "labels-v1.sqlite"  # a new format takes a new name, so that two releases can share a folder
_SCHEMA = """
CREATE TABLE IF NOT EXISTS judges (
    id INTEGER PRIMARY KEY AUTOINCREMENT, fingerprint TEXT UNIQUE, identity TEXT, name TEXT, used REAL, rate REAL
);
CREATE TABLE IF NOT EXISTS labels (judge INTEGER, pair BLOB, chances BLOB, PRIMARY KEY (judge, pair)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS images (reference BLOB PRIMARY KEY, digest TEXT, stamp TEXT) WITHOUT ROWID;
"""
_WAIT_SECONDS = 60
_KEYS_A_STATEMENT = 4000
_NO_LABEL = np.full(5, np.nan, "<f4").tobytes()


class Sighting(NamedTuple):
    """An image as it was last seen: the hash of its bytes, and a stamp that changes when they do, if there is one."""

    digest: str
    stamp: str | None


class Database:
    """A SQLite file in the home folder, which several runs can write at once."""

    def __init__(self, file: str, schema: str) -> None:
        self._path = home() / file
        with self._explained():
            self._db = sqlite3.connect(self._path, timeout=_WAIT_SECONDS, isolation_level="IMMEDIATE")
            self._use_write_ahead_log()
            self._db.executescript(f"BEGIN IMMEDIATE; {schema} COMMIT;")

    def close(self) -> None:
        self._db.close()

    def shrink(self) -> None:
        """Give the room of deleted rows back to the disk."""
        self._read("VACUUM")

    def _use_write_ahead_log(self) -> None:
        # SQLite does not wait for this one statement when two runs create the file together.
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
        with self._explained():
            return self._db.execute(statement, values).fetchall()

    def _read_many(self, statement: str, keys: Sequence[bytes], *values: object) -> Iterator[Any]:
        for start in range(0, len(keys), _KEYS_A_STATEMENT):
            some = keys[start : start + _KEYS_A_STATEMENT]
            yield from self._read(f"{statement} IN ({','.join('?' * len(some))})", *values, *some)

    def _write(self, statement: str, rows: Iterable[Sequence[object]]) -> int:
        with self._explained(), self._db:
            return self._db.executemany(statement, rows).rowcount

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise InputError(
                f"the store {self._path} cannot be used ({error}). What it holds is kept: check that its "
                "disk has room and can be written, or set RELGAUGE_HOME to another folder, then run again"
            ) from None
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:  # its subclasses are faults of ours
                raise
            raise InputError(
                f"the store {self._path} is damaged ({error}). Move it away, and its pairs are judged again"
            ) from None


class Store(Database):
    """The labels' file, and the images last seen. Keys are hashes, so it holds no query, item text or address."""

    def __init__(self) -> None:
        super().__init__(FILE, _SCHEMA)

    def sightings(self, references: Sequence[bytes]) -> dict[bytes, Sighting]:
        rows = self._read_many("SELECT reference, digest, stamp FROM images WHERE reference", references)
        return {reference: Sighting(digest, stamp) for reference, digest, stamp in rows}

    def put_sightings(self, sightings: dict[bytes, Sighting]) -> None:
        self._write("REPLACE INTO images VALUES (?, ?, ?)", [(key, *seen) for key, seen in sightings.items()])


class LabelStore(Store):
    """One judge's labels."""

    def __init__(self, spec: JudgeSpec) -> None:
        super().__init__()
        self._write(
            "INSERT INTO judges (fingerprint, identity, name, used) VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET name = excluded.name, used = excluded.used",
            [(spec.fingerprint, json.dumps(spec.identity, sort_keys=True), spec.name, time.time())],
        )
        [(self._judge,)] = self._read("SELECT id FROM judges WHERE fingerprint = ?", spec.fingerprint)

    def get(self, pairs: Sequence[bytes]) -> NDArray[np.float32]:
        """The five probabilities of each pair, or a row of NaN."""
        found = dict(self._read_many("SELECT pair, chances FROM labels WHERE judge = ? AND pair", pairs, self._judge))
        return np.frombuffer(b"".join(map(found.get, pairs, repeat(_NO_LABEL))), "<f4").reshape(-1, 5)

    def put(self, pairs: Sequence[bytes], chances: NDArray[np.float32]) -> NDArray[np.float32]:
        """Keep the rows that are labels, and return what the store now holds: of two runs, the first one wins."""
        rows = np.ascontiguousarray(chances, "<f4")
        usable = np.isfinite(rows).all(axis=1).tolist()
        blobs = rows.view("V20").ravel().tolist()
        labels = [(self._judge, pair, blob) for pair, blob, keep in zip(pairs, blobs, usable, strict=True) if keep]
        added = self._write("INSERT OR IGNORE INTO labels VALUES (?, ?, ?)", labels)
        return rows if added == len(pairs) else self.get(pairs)

    def rate(self) -> float | None:
        return self._read("SELECT rate FROM judges WHERE id = ?", self._judge)[0][0]

    def put_rate(self, pairs_a_second: float) -> None:
        self._write("UPDATE judges SET rate = ? WHERE id = ?", [(pairs_a_second, self._judge)])
