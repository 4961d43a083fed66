"""The label store: one SQLite file that all runs share. Killing a run at any moment cannot corrupt it."""

import json
import time
from collections.abc import Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from relgauge.images.versions import ImageVersions
from relgauge.judges.protocol import JudgeSpec

_SCHEMA = """
CREATE TABLE IF NOT EXISTS judges (
    id INTEGER PRIMARY KEY AUTOINCREMENT, fingerprint TEXT UNIQUE, identity TEXT, name TEXT, used REAL, rate REAL
);
CREATE TABLE IF NOT EXISTS labels (judge INTEGER, pair BLOB, chances BLOB, PRIMARY KEY (judge, pair)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS reasons (
    judge INTEGER, pair BLOB, grade INTEGER, reason TEXT, PRIMARY KEY (judge, pair, grade)
) WITHOUT ROWID;
"""
_NO_LABEL = np.full(5, np.nan, "<f4").tobytes()


class StoreFile(ImageVersions):
    """The label store's file. Its keys are hashes, so only a reason can hold words of a query or an item."""

    def __init__(self) -> None:
        super().__init__(_SCHEMA)


class LabelStore(StoreFile):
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

    def put(self, pairs: Sequence[bytes], probabilities: NDArray[np.float32]) -> NDArray[np.float32]:
        """Store the rows without NaN, and return what is now stored. If another run stored a pair first, it wins."""
        rows = np.ascontiguousarray(probabilities, "<f4")
        usable = np.isfinite(rows).all(axis=1).tolist()
        blobs = rows.view("V20").ravel().tolist()
        labels = [(self._judge, pair, blob) for pair, blob, keep in zip(pairs, blobs, usable, strict=True) if keep]
        added = self._write("INSERT OR IGNORE INTO labels VALUES (?, ?, ?)", labels)
        return rows if added == len(pairs) else self.get(pairs)

    def holds_fewer_than(self, labels: int) -> bool:
        return not self._read("SELECT 1 FROM labels WHERE judge = ? LIMIT 1 OFFSET ?", self._judge, labels - 1)

    def has_reasons(self) -> bool:
        return bool(self._read("SELECT 1 FROM reasons WHERE judge = ? LIMIT 1", self._judge))

    def reasons(self, pairs: Sequence[bytes], grades: Sequence[int]) -> list[str | None]:
        """A reason is stored with the grade that it explains, so it is never shown beside another grade."""
        rows = self._read_many("SELECT pair, grade, reason FROM reasons WHERE judge = ? AND pair", pairs, self._judge)
        found = {(pair, grade): reason for pair, grade, reason in rows}
        return [found.get(key) for key in zip(pairs, grades, strict=True)]

    def put_reasons(self, pairs: Sequence[bytes], grades: Sequence[int], reasons: Sequence[str | None]) -> None:
        rows = [(self._judge, *row) for row in zip(pairs, grades, reasons, strict=True) if row[2]]
        self._write("INSERT OR IGNORE INTO reasons VALUES (?, ?, ?, ?)", rows)

    def rate(self) -> float | None:
        return self._read("SELECT rate FROM judges WHERE id = ?", self._judge)[0][0]

    def put_rate(self, pairs_per_second: float) -> None:
        self._write("UPDATE judges SET rate = ? WHERE id = ?", [(pairs_per_second, self._judge)])
