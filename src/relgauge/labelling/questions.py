"""The distinct questions in a table of pairs: two are one if their words and their items' content are equal."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from relgauge.tables.hashing import KEY_BYTES, hashed

Rows = NDArray[np.integer]
_ROWS_AT_ONCE = 2000  # few enough that their Python objects die young, which spares the garbage collector


class Questions:
    """In the order of their keys in the store.

    So an item's questions lie together, the store is read and written in one sweep, and a run that resumes makes the
    batches that the killed one would have made. All is held as numbers, since there may be millions.
    """

    def __init__(self, items: pl.DataFrame, item_rows: Rows, queries: pl.Series) -> None:
        self._items, self._words = items, queries.unique()
        word_rows = queries.to_frame("words").join(
            self._words.to_frame("words").with_row_index(), on="words", how="left", maintain_order="left"
        )["index"]
        self._item_keys, self._item_rows, item_places = _distinct(items["key"])
        self._word_keys, self._word_rows, word_places = _distinct(hashed(self._words))
        self.has_pictures = items["digest"].count() > 0
        self.askable = items["problem"].is_null().to_numpy()[item_rows]
        codes = item_places[item_rows] * len(self._words) + word_places[word_rows.to_numpy()]
        self._codes, self.of_pair = np.unique(codes[self.askable], return_inverse=True)

    def __len__(self) -> int:
        return len(self._codes)

    def keys(self, questions: Rows | slice) -> list[bytes]:
        item, word = np.divmod(self._codes[questions], len(self._words))
        return np.hstack([self._item_keys[item], self._word_keys[word]]).view(f"V{2 * KEY_BYTES}").ravel().tolist()

    def by_item(self, questions: Rows) -> Iterator[tuple[pl.DataFrame, list[list[str]], list[list[int]]]]:
        """Some items at a time: their rows of the catalogue, and each one's queries and questions."""
        starts = np.flatnonzero(np.diff(self._codes[questions] // len(self._words), prepend=-1, append=-1))
        for first in range(0, len(starts) - 1, _ROWS_AT_ONCE):
            edges = starts[first : first + _ROWS_AT_ONCE + 1]
            some, edges = questions[edges[0] : edges[-1]], edges - edges[0]
            item, word = np.divmod(self._codes[some], len(self._words))
            words, numbers = self._words.gather(self._word_rows[word]).to_list(), some.tolist()
            spans = list(map(slice, edges[:-1].tolist(), edges[1:].tolist()))
            rows = self._items.select("fields", "image", "digest")[self._item_rows[item[edges[:-1]]]]
            yield rows, [words[span] for span in spans], [numbers[span] for span in spans]


def _distinct(keys: pl.Series) -> tuple[NDArray[np.uint8], Rows, Rows]:
    """The distinct keys in order, a row that has each, and each row's place among them."""
    filled = keys.fill_null(bytes(KEY_BYTES)).bin.reinterpret(dtype=pl.UInt128, endianness="big").rank("dense")
    places = filled.cast(pl.Int64).to_numpy() - 1
    rows = np.empty(places.max(initial=-1) + 1, np.uint32)
    rows[places] = np.arange(len(places))
    as_bytes = keys.gather(rows).fill_null(bytes(KEY_BYTES)).bin.reinterpret(dtype=pl.Array(pl.UInt8, KEY_BYTES))
    return as_bytes.to_numpy().reshape(-1, KEY_BYTES), rows, places
