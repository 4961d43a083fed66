"""What a model made of one picture or query, kept on disk: the next experiment meets most of them again."""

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
        """`model` is everything but the input that changes a feature."""
        super().__init__(FILE, _SCHEMA)
        self._model = model.encode()
        self._most_kept = int(caches.limit_bytes() * caches.FEATURES_SHARE / _BYTES_EACH)  # the oldest go first
        self._asked: set[bytes] = set()
        self._computed = 0

    def mostly_computed(self) -> bool:
        """False when earlier runs have spared this one much work, so that its speed says little of the next."""
        return self._computed >= 0.8 * len(self._asked)

    def clear(self) -> None:
        """Of every model."""
        self._write("DELETE FROM features", [()])
        self.shrink()

    def of(self, things: Sequence[Thing], compute: Callable[[list[Thing]], Iterable[bytes]]) -> list[bytes]:
        keys = [hashlib.sha256(self._model + _content(thing)).digest()[:16] for thing in things]
        distinct = dict(zip(keys, things, strict=True))
        if len(self._asked) < self._most_kept:
            self._asked.update(distinct)
        found = dict(self._read_many("SELECT key, value FROM features WHERE key", list(distinct)))
        if lacking := [key for key in distinct if key not in found]:
            new = dict(zip(lacking, compute([distinct[key] for key in lacking]), strict=True))
            self._write("INSERT OR IGNORE INTO features VALUES (?, ?)", new.items())
            self._write(
                "DELETE FROM features WHERE rowid <= (SELECT max(rowid) FROM features) - ?", [(self._most_kept,)]
            )
            found |= new
            self._computed += len(new)
        return [found[key] for key in keys]


def _content(thing: "str | Image") -> bytes:
    return b"query" + thing.encode() if isinstance(thing, str) else b"picture" + thing.tobytes()
