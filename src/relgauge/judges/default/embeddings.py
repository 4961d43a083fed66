"""Pictures' and queries' embeddings, kept on disk: the next experiment meets most of them again under other pairs."""

import hashlib
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from relgauge.judges.store import Database

Thing = TypeVar("Thing")
FILE = "embeddings-v1.sqlite"
MOST_KEPT = 500_000  # about 1 GB
_SCHEMA = "CREATE TABLE IF NOT EXISTS embeddings (key BLOB UNIQUE, embedding BLOB);"


class Embeddings(Database):
    def __init__(self, model: str) -> None:
        super().__init__(FILE, _SCHEMA)
        self._model = model.encode()

    def of(
        self, things: Sequence[Thing], content: Callable[[Thing], bytes], embed: Callable[[list[Thing]], NDArray]
    ) -> NDArray[np.float32]:
        """A row for each thing. New ones are rounded as they are kept, so that a label does not depend on the cache."""
        keys = [hashlib.sha256(self._model + content(thing)).digest()[:16] for thing in things]
        distinct = dict(zip(keys, things, strict=True))
        found = dict(self._read_many("SELECT key, embedding FROM embeddings WHERE key", list(distinct)))
        if lacking := [key for key in distinct if key not in found]:
            rows = embed([distinct[key] for key in lacking]).astype("<f2")
            new = {key: row.tobytes() for key, row in zip(lacking, rows, strict=True)}
            self._write("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", new.items())
            self._write("DELETE FROM embeddings WHERE rowid <= (SELECT max(rowid) FROM embeddings) - ?", [(MOST_KEPT,)])
            found |= new
        return np.frombuffer(b"".join(found[key] for key in keys), "<f2").reshape(len(keys), -1).astype(np.float32)
