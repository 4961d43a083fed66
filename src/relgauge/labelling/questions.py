"""Deduplicates pairs. A question is one query's text with one item's content, and is judged only once."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from relgauge.tables.hashing import KEY_BYTES, hashed

Rows = NDArray[np.integer]
_ROWS_AT_ONCE = 2000  # few enough that their Python objects are freed before the garbage collector scans them


class Questions:
    """The distinct questions of a table of pairs, sorted by their keys in the label store.

    This order keeps an item's questions together, reads and writes the store sequentially, and gives a resumed run
    the batches that the interrupted one would have made. They are held as integer codes, since there may be millions.
    """

    def __init__(self, items: pl.DataFrame, item_rows: Rows, queries: pl.Series) -> None:
        self._items, self._queries = items, queries.unique()
        query_rows = queries.to_frame("query").join(
            self._queries.to_frame("query").with_row_index(), on="query", how="left", maintain_order="left"
        )["index"]
        self._item_keys, self._item_rows, item_places = _distinct(items["key"])
        self._query_keys, self._query_rows, query_places = _distinct(hashed(self._queries))
        self.has_pictures = items["digest"].count() > 0
        self.askable = items["problem"].is_null().to_numpy()[item_rows]  # for each pair, whether it can be judged
        codes = item_places[item_rows] * len(self._queries) + query_places[query_rows.to_numpy()]
        self._codes, self.of_pair = np.unique(codes[self.askable], return_inverse=True)

    def __len__(self) -> int:
        return len(self._codes)

    def keys(self, questions: Rows | slice) -> list[bytes]:
        item, query = np.divmod(self._codes[questions], len(self._queries))
        return np.hstack([self._item_keys[item], self._query_keys[query]]).view(f"V{2 * KEY_BYTES}").ravel().tolist()

    def by_item(self, questions: Rows) -> Iterator[tuple[pl.DataFrame, list[list[str]], list[list[int]]]]:
        """In chunks of items: their catalogue rows, each item's queries, and the numbers of those questions."""
        starts = np.flatnonzero(np.diff(self._codes[questions] // len(self._queries), prepend=-1, append=-1))
        for first in range(0, len(starts) - 1, _ROWS_AT_ONCE):
            edges = starts[first : first + _ROWS_AT_ONCE + 1]
            some, edges = questions[edges[0] : edges[-1]], edges - edges[0]
            item, query = np.divmod(self._codes[some], len(self._queries))
            queries, numbers = self._queries.gather(self._query_rows[query]).to_list(), some.tolist()
            spans = list(map(slice, edges[:-1].tolist(), edges[1:].tolist(), strict=True))
            rows = self._items.select("fields", "image", "digest")[self._item_rows[item[edges[:-1]]]]
            yield rows, [queries[span] for span in spans], [numbers[span] for span in spans]


def _distinct(keys: pl.Series) -> tuple[NDArray[np.uint8], Rows, Rows]:
    """Like `np.unique` with index and inverse: the sorted distinct keys, a row for each, and each row's key number."""
    filled = keys.fill_null(bytes(KEY_BYTES)).bin.reinterpret(dtype=pl.UInt128, endianness="big").rank("dense")
    places = filled.cast(pl.Int64).to_numpy() - 1
    rows = np.empty(places.max(initial=-1) + 1, np.uint32)
    rows[places] = np.arange(len(places))
    as_bytes = keys.gather(rows).fill_null(bytes(KEY_BYTES)).bin.reinterpret(dtype=pl.Array(pl.UInt8, KEY_BYTES))
    return as_bytes.to_numpy().reshape(-1, KEY_BYTES), rows, places
