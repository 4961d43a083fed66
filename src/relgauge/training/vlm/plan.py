"""Which pairs each step learns from. It follows from the seed alone, so a resumed run needs only its step's number."""

import math
from collections.abc import Iterator
from itertools import count, islice

import numpy as np
import polars as pl
from numpy.typing import NDArray

QUERIES_AN_ITEM = 8  # in one step: more would share more work, but make the step all about one item

Group = NDArray[np.int64]
"""Rows of the examples that have one item."""


class Plan:
    def __init__(self, keys: pl.Series, pairs_a_step: int, epochs: float, seed: int) -> None:
        self._items = keys.rle_id().to_numpy()
        self._pairs_a_step, self._seed = pairs_a_step, seed
        self.steps = max(1, round(epochs * math.ceil(len(keys) / pairs_a_step)))

    def shuffled(self, first_step: int = 0) -> Iterator[list[Group]]:
        steps = (rows for epoch in count() for rows in self._cut(self._order(epoch)))
        return map(self._groups, islice(steps, first_step, self.steps))

    def in_order(self) -> Iterator[list[Group]]:
        """Every pair once."""
        return map(self._groups, self._cut(np.arange(len(self._items))))

    def _order(self, epoch: int) -> NDArray[np.int64]:
        random = np.random.default_rng([self._seed, epoch])
        rows = np.lexsort([random.random(len(self._items)), self._items])
        sizes = np.bincount(self._items)
        starts, parts = np.cumsum(sizes) - sizes, -(-sizes // QUERIES_AN_ITEM)
        group = starts[self._items] + (np.arange(len(rows)) - starts[self._items]) % parts[self._items]
        return rows[np.argsort(random.permutation(len(rows))[group], kind="stable")]

    def _cut(self, rows: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        return np.array_split(rows, math.ceil(len(rows) / self._pairs_a_step))

    def _groups(self, rows: NDArray[np.int64]) -> list[Group]:
        return np.split(rows, np.flatnonzero(np.diff(self._items[rows])) + 1)
