"""The batches of training. They depend on the seed alone, so a resumed run needs only its step's number."""

import math
from collections.abc import Iterator
from itertools import count, islice

import numpy as np
import polars as pl
from numpy.typing import NDArray

ITEMS_A_STEP = 4  # the minimum. Fewer items would share more computation, but give a noisier gradient

Group = NDArray[np.int64]
"""Rows of the examples that have one item."""


class Plan:
    def __init__(self, table: pl.DataFrame, pairs_a_step: int, epochs: float, seed: int) -> None:
        """A row with an `epoch` is for that epoch alone."""
        self._items = table["key"].rle_id().to_numpy()
        self._epochs = table.get_column("epoch", default=pl.Series([None], dtype=pl.Int64)).fill_null(-1).to_numpy()
        self._seed, self._queries_an_item = seed, max(1, pairs_a_step // ITEMS_A_STEP)
        self._steps_an_epoch = math.ceil(len(self._rows(0)) / pairs_a_step)
        self.steps = max(1, round(epochs * self._steps_an_epoch))

    def shuffled(self, first_step: int = 0) -> Iterator[list[Group]]:
        steps = (rows for epoch in count() for rows in np.array_split(self._order(epoch), self._steps_an_epoch))
        return map(self._groups, islice(steps, first_step, self.steps))

    def in_order(self) -> Iterator[list[Group]]:
        """Every pair once."""
        return map(self._groups, np.array_split(np.arange(len(self._items)), self._steps_an_epoch))

    def _rows(self, epoch: int) -> Group:
        return np.flatnonzero(np.broadcast_to(np.isin(self._epochs, (-1, epoch)), self._items.shape))

    def _order(self, epoch: int) -> Group:
        """Each item's rows are dealt into groups at random, and the groups are shuffled."""
        random, rows = np.random.default_rng([self._seed, epoch]), self._rows(epoch)
        items = self._items[rows]
        rows, sizes = rows[np.lexsort([random.random(len(rows)), items])], np.bincount(items)
        starts, groups = (np.cumsum(sizes) - sizes)[items], -(-sizes // self._queries_an_item)[items]
        group = starts + (np.arange(len(rows)) - starts) % groups
        return rows[np.argsort(random.permutation(len(rows))[group], kind="stable")]

    def _groups(self, rows: Group) -> list[Group]:
        return np.split(rows, np.flatnonzero(np.diff(self._items[rows])) + 1)
