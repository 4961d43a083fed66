"""The answers of an unfinished `collect`, so that the same command goes on where it stopped."""

import hashlib
import json
import time
from collections.abc import Sequence
from contextlib import suppress

from relgauge.common.files import home
from relgauge.engines.hits import Hit
from relgauge.engines.template import Row

FORMAT = 1
KEPT_SECONDS = 24 * 3600  # the index changes over time, and an arm should reflect a single state of it


class Journal:
    def __init__(self, job: str, *, fresh: bool) -> None:
        """`job` is everything that must be the same for an answer to be reused."""
        self._path = home() / "collect" / f"{hashlib.sha256(f'{FORMAT} {job}'.encode()).hexdigest()[:32]}.jsonl"
        self._path.parent.mkdir(exist_ok=True)
        self.lists: dict[tuple[str, ...], list[str]] = {}
        self.items: dict[tuple[str, str], dict[str, str]] = {}  # by market and id
        self.oldest = time.time()
        if fresh:
            self.remove()
        elif self._path.exists():
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError):  # a line that a kill cut short
                    when, row, ids, items = json.loads(line)
                    if when < time.time() - KEPT_SECONDS:
                        self.remove()
                        break
                    self.oldest = min(self.oldest, when)
                    self._note(row, ids, items)

    def add(self, row: Row, hits: Sequence[Hit]) -> None:
        ids = [hit.item_id for hit in hits]
        new = {hit.item_id: hit.fields for hit in hits if (row.get("market", ""), hit.item_id) not in self.items}
        try:
            with self._path.open("a", encoding="utf-8") as file:
                file.write("\n" + json.dumps([time.time(), row, ids, new]))
        except OSError as error:
            error.filename = str(self._path)  # a full disk names no file
            raise
        self._note(row, ids, new)

    def _note(self, row: Row, ids: list[str], items: dict[str, dict[str, str]]) -> None:
        self.lists[tuple(row.values())] = ids
        self.items.update({(row.get("market", ""), item): fields for item, fields in items.items()})

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
