"""A disk cache of models' outputs for single pictures and queries, most of which recur in the next experiment."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

from relgauge.common import caches
from relgauge.common.database import Database

if TYPE_CHECKING:
    from PIL.Image import Image

Thing = TypeVar("Thing", str, "Image")
FILE = "features-v1.sqlite"
_BYTES_EACH = 2100  # half a page of the file
_SCHEMA = "CREATE TABLE IF NOT EXISTS features (key BLOB UNIQUE, value BLOB);"


class Features(Database):
    def __init__(self, model: str) -> None:
        """`model` identifies everything, other than the input, that changes a feature."""
        super().__init__(FILE, _SCHEMA)
        self._model = model.encode()
        self._capacity = int(caches.limit_bytes() * caches.FEATURES_SHARE / _BYTES_EACH)  # the oldest go first
        self._asked: set[bytes] = set()
        self._computed = 0

    def mostly_computed(self) -> bool:
        """False if many features came from the cache, in which case this run's speed does not predict the next's."""
        return self._computed >= 0.8 * len(self._asked)

    def clear(self) -> None:
        """Delete every model's features."""
        self._write("DELETE FROM features", [()])
        self.shrink()

    def of(self, inputs: Sequence[Thing], compute: Callable[[list[Thing]], Iterable[bytes]]) -> list[bytes]:
        keys = [hashlib.sha256(self._model + _content(value)).digest()[:16] for value in inputs]
        distinct = dict(zip(keys, inputs, strict=True))
        if len(self._asked) < self._capacity:
            self._asked.update(distinct)
        found = dict(self._read_many("SELECT key, value FROM features WHERE key", list(distinct)))
        if missing := [key for key in distinct if key not in found]:
            new = dict(zip(missing, compute([distinct[key] for key in missing]), strict=True))
            self._write("INSERT OR IGNORE INTO features VALUES (?, ?)", new.items())
            self._write(
                "DELETE FROM features WHERE rowid <= (SELECT max(rowid) FROM features) - ?", [(self._capacity,)]
            )
            found |= new
            self._computed += len(new)
        return [found[key] for key in keys]


def _content(value: "str | Image") -> bytes:
    return b"query" + value.encode() if isinstance(value, str) else b"picture" + value.tobytes()
