"""The whole label store: what it holds, dropping a judge's labels, and taking in another store's."""

import json
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from relgauge.errors import InputError
from relgauge.judges.store import FILE, Store


@dataclass(frozen=True)
class StoredJudge:
    id: str  # the start of its fingerprint
    name: str
    precision: str | None
    labels: int
    last_used: str


class Upkeep(Store):
    def judges(self) -> list[StoredJudge]:
        rows = self._read(
            "SELECT fingerprint, name, identity, (SELECT count(*) FROM labels WHERE judge = id), used "
            "FROM judges ORDER BY used DESC"
        )
        return [
            StoredJudge(key[:12], name, json.loads(identity).get("precision"), labels, str(date.fromtimestamp(used)))
            for key, name, identity, labels, used in rows
            if labels
        ]

    def drop(self, judges: list[StoredJudge]) -> None:
        chosen = "SELECT id FROM judges WHERE substr(fingerprint, 1, 12) = ?"
        if self._write(f"DELETE FROM labels WHERE judge IN ({chosen})", [(judge.id,) for judge in judges]) > 0:
            self.shrink()

    def merge(self, other: Path) -> int:
        """How many labels were new. Where both have a pair, ours stays, so that no past result changes."""
        file = other / FILE if other.is_dir() else other
        if not file.is_file() or file.samefile(self._path):
            raise InputError(f"{other} is not another RELGAUGE_HOME, nor the {FILE} of one")
        try:
            self._read("ATTACH ? AS other", str(file))
            self._read("SELECT fingerprint, pair, chances FROM other.judges, other.labels LIMIT 1")
        except InputError:
            raise InputError(f"{file} is not a label store that this release can read") from None
        columns = "fingerprint, identity, name, used"
        self._write(f"INSERT OR IGNORE INTO judges ({columns}) SELECT {columns} FROM other.judges", [()])
        added = self._write(
            "INSERT OR IGNORE INTO labels SELECT ours.id, pair, chances FROM other.labels "
            "JOIN other.judges theirs ON theirs.id = judge JOIN main.judges ours USING (fingerprint)",
            [()],
        )
        self._read("DETACH other")
        return added
