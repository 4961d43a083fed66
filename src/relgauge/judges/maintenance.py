"""The whole label store: what it holds, dropping a judge's labels, and taking in another store's."""

import json
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from relgauge.common.database import STORE_FILE
from relgauge.common.errors import InputError
from relgauge.judges.store import Store
from relgauge.judges.validation import find_validation, keep_validation

_ROWS_AT_ONCE = 200_000  # a write that runs beside ours waits for one such step, and not for the whole merge


@dataclass(frozen=True)
class StoredJudge:
    id: str  # the start of its fingerprint
    name: str
    precision: str | None
    labels: int
    last_used: str
    validated: str | None  # the date


class StoreMaintenance(Store):
    def judges(self) -> list[StoredJudge]:
        rows = self._read(
            "SELECT fingerprint, name, identity, (SELECT count(*) FROM labels WHERE judge = id), used "
            "FROM judges ORDER BY used DESC"
        )
        judges = []
        for key, name, identity, labels, used in rows:
            precision, validation = json.loads(identity).get("precision"), find_validation(key)
            if labels or validation:
                day, validated = str(date.fromtimestamp(used)), validation.date if validation else None
                judges.append(StoredJudge(key[:12], name, precision, labels, day, validated))
        return judges

    def drop(self, judges: list[StoredJudge]) -> None:
        chosen = "SELECT id FROM judges WHERE substr(fingerprint, 1, 12) = ?"
        if self._write(f"DELETE FROM labels WHERE judge IN ({chosen})", [(judge.id,) for judge in judges]) > 0:
            self.shrink()

    def forget_images(self) -> None:
        if self._write("DELETE FROM images", [()]):
            self.shrink()

    def merge(self, other: Path) -> int:
        """How many labels were new. Where both have a pair or a validation, ours stays: no past result changes."""
        file = other / STORE_FILE if other.is_dir() else other
        if not file.is_file() or file.samefile(self._path):
            raise InputError(f"{other} is not another RELGAUGE_HOME, nor the {STORE_FILE} of one")
        try:
            self._read("ATTACH ? AS other", str(file.resolve()))
            self._read("SELECT judge, pair, chances FROM other.labels LIMIT 1")
            judges = self._read("SELECT id, fingerprint, identity, name, used FROM other.judges")
            sound = self._read("PRAGMA other.quick_check(1)") == [("ok",)]
        except InputError:
            sound = False
        if not sound:
            raise InputError(f"{file} is damaged, or not a label store that this release can read: copy it again")
        added = sum(self._take(judge, file.parent) for judge in judges)
        self._read("DETACH other")
        return added

    def _take(self, judge: tuple, their_home: Path) -> int:
        theirs, fingerprint, *rest = judge
        self._write(
            "INSERT INTO main.judges (fingerprint, identity, name, used) VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET used = max(used, excluded.used)",
            [(fingerprint, *rest)],
        )
        if not find_validation(fingerprint) and (validation := find_validation(fingerprint, their_home)):
            keep_validation(fingerprint, validation)
        [(ours,)] = self._read("SELECT id FROM main.judges WHERE fingerprint = ?", fingerprint)
        step = f"FROM other.labels WHERE judge = ? AND pair > ? ORDER BY pair LIMIT {_ROWS_AT_ONCE}"
        added, after = 0, b""
        while after is not None:
            added += self._write(
                f"INSERT OR IGNORE INTO main.labels SELECT ?, pair, chances {step}", [(ours, theirs, after)]
            )
            [(after,)] = self._read(f"SELECT max(pair) FROM (SELECT pair {step})", theirs, after)
        return added
