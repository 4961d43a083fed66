"""Listing, pruning and merging the label store, for `relgauge store`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from relgauge.common.database import STORE_FILE
from relgauge.common.errors import InputError
from relgauge.common.files import home
from relgauge.common.numbers import counted
from relgauge.common.result import Result
from relgauge.common.text import table
from relgauge.judges.store import StoreFile

_ROWS_AT_ONCE = 200_000  # per transaction, so that a concurrent run does not wait for the whole merge


@dataclass(frozen=True)
class StoredJudge:
    id: str  # the start of its fingerprint
    name: str
    precision: str | None
    labels: int
    last_used: str
    validated: str | None  # the date of the validation that release 0.2 kept in the home folder
    validation_file: str | None  # that file, which --validation takes


@dataclass(frozen=True, repr=False)
class StoreContents(Result):
    home: str
    judges: list[StoredJudge]
    label_bytes: int
    cache_bytes: dict[str, int]
    cache_limit: int
    labels_added: int | None  # by a merge
    labels_dropped: int | None  # by a prune

    def summary(self) -> str:
        changes = {"Added": self.labels_added, "Dropped": self.labels_dropped}
        parts = ", ".join(f"{name} {_size(size)}" for name, size in self.cache_bytes.items() if size)
        lines = [
            *(f"{change} {counted(count, 'label')}." for change, count in changes.items() if count is not None),
            f"Folder  {self.home}",
            f"Caches  {_size(sum(self.cache_bytes.values()))} of {_size(self.cache_limit)}{parts and ': '}{parts}",
            f"Labels  {sum(judge.labels for judge in self.judges):,} in {_size(self.label_bytes)}",
        ]
        rows = [(each.id, each.name, each.precision or "", each.last_used, f"{each.labels:,}") for each in self.judges]
        if rows:
            lines += ["", table([("Id", "Judge", "Precision", "Last used", "Labels"), *rows], left=4)]
        lines += [
            f"{each.id} was validated on {each.validated}. To use that, give --validation {each.validation_file}"
            for each in self.judges
            if each.validated
        ]
        return "\n".join(lines)


class StoreMaintenance(StoreFile):
    def judges(self) -> list[StoredJudge]:
        rows = self._read(
            "SELECT fingerprint, name, identity, (SELECT count(*) FROM labels WHERE judge = id), used "
            "FROM judges ORDER BY used DESC"
        )
        judges = []
        for key, name, identity, labels, used in rows:
            file = home() / "validations-v1" / f"{key}.json"
            validation = (json.loads(file.read_bytes())["date"], str(file)) if file.exists() else (None, None)
            if labels or file.exists():
                precision, day = json.loads(identity).get("precision"), str(date.fromtimestamp(used))
                judges.append(StoredJudge(key[:12], name, precision, labels, day, *validation))
        return judges

    def named(self, names: Sequence[str]) -> list[StoredJudge]:
        """The judges with these ids or names. Labels take hours to make, so an ambiguous name is refused."""
        judges, chosen = self.judges(), set()
        for name in names:
            found = [each for each in judges if name in (each.id, each.name) and each.labels]
            if not found:
                raise InputError(f"the store has no labels of {name!r}: `relgauge store` lists its judges")
            if len(found) > 1:
                ids = " ".join(each.id for each in found)
                raise InputError(f"{len(found)} stored judges are named {name!r}: give the ids to drop, out of {ids}")
            chosen.update(found)
        return list(chosen)

    def unused_for(self, days: int) -> list[StoredJudge]:
        return [each for each in self.judges() if (date.today() - date.fromisoformat(each.last_used)).days > days]

    def drop(self, judges: list[StoredJudge]) -> int:
        """Delete these judges' labels and reasons, and return how many labels there were."""
        chosen = "SELECT id FROM judges WHERE substr(fingerprint, 1, 12) = ?"
        ids = [(judge.id,) for judge in judges]
        self._write(f"DELETE FROM reasons WHERE judge IN ({chosen})", ids)
        if self._write(f"DELETE FROM labels WHERE judge IN ({chosen})", ids) > 0:
            self.shrink()
        return sum(judge.labels for judge in judges)

    def forget_images(self) -> None:
        if self._write("DELETE FROM images", [()]):
            self.shrink()

    def merge(self, other: Path) -> int:
        """Add another store's labels, and return how many were new. Existing labels stay, so past results hold."""
        file = other / STORE_FILE if other.is_dir() else other
        if not file.is_file() or file.samefile(self._path):
            raise InputError(f"{other} is not another RELGAUGE_HOME, nor the {STORE_FILE} of one")
        try:
            self._read("ATTACH ? AS other", str(file.resolve()))
            self._read("SELECT judge, pair, chances FROM other.labels LIMIT 1")
            judges = self._read("SELECT id, fingerprint, identity, name, used FROM other.judges")
            intact = self._read("PRAGMA other.quick_check(1)") == [("ok",)]
        except InputError:
            intact = False
        if not intact:
            raise InputError(f"{file} is damaged, or not a label store that this release can read: copy it again")
        added = sum(self._copy_labels(judge) for judge in judges)
        self._read("DETACH other")
        return added

    def _copy_labels(self, judge: tuple) -> int:
        theirs, fingerprint, *rest = judge
        self._write(
            "INSERT INTO main.judges (fingerprint, identity, name, used) VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET used = max(used, excluded.used)",
            [(fingerprint, *rest)],
        )
        [(ours,)] = self._read("SELECT id FROM main.judges WHERE fingerprint = ?", fingerprint)
        step = f"FROM other.labels WHERE judge = ? AND pair > ? ORDER BY pair LIMIT {_ROWS_AT_ONCE}"
        added, after = 0, b""
        while after is not None:
            added += self._write(
                f"INSERT OR IGNORE INTO main.labels SELECT ?, pair, chances {step}", [(ours, theirs, after)]
            )
            [(after,)] = self._read(f"SELECT max(pair) FROM (SELECT pair {step})", theirs, after)
        if self._read("SELECT 1 FROM other.sqlite_master WHERE name = 'reasons'"):  # a store from 0.2 has no such table
            reasons = "SELECT ?, pair, grade, reason FROM other.reasons WHERE judge = ?"
            self._write(f"INSERT OR IGNORE INTO main.reasons {reasons}", [(ours, theirs)])
        return added


def _size(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
