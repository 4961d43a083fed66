"""People's labels, merged to one row for each pair."""

from functools import cached_property

import numpy as np
import polars as pl

from relgauge.common.errors import InputError
from relgauge.experiment.alignment import query_keys
from relgauge.experiment.experiment import indices
from relgauge.judges.stretch import nearest_level
from relgauge.stats.agreement import Ratings, among_raters, pair_figures
from relgauge.stats.arrays import Floats, Indices, sum_by
from relgauge.tables.labels import Scale
from relgauge.training.examples import count_levels
from relgauge.validation.results import Raters


class HumanLabels:
    """`queries` has query and perhaps market. `pairs` has query_no, which is a row of `queries`, and item_id."""

    def __init__(self, labels: pl.DataFrame, scale: Scale, name: str) -> None:
        """`labels` has a row for each rater of each pair, with grades from 1 to 5."""
        if labels.is_empty():
            raise InputError(f"{name} has no label")
        self.scale, self.name, self.levels, keys = scale, name, count_levels(scale), query_keys(labels)
        self.queries = labels.select(keys).unique().sort(keys)
        labels = labels.join(self.queries.with_row_index("query_no"), on=keys, nulls_equal=True)
        labels = labels.select("query_no", "item_id", "label").sort(pl.all())
        self._pair = indices(labels.select(pl.struct("query_no", "item_id").rle_id()).to_series())
        self.given: Floats = labels["label"].to_numpy()

        raters = np.bincount(self._pair)
        first = raters.cumsum() - raters
        self.pairs = labels.drop("label")[first]
        self.query = indices(self.pairs["query_no"])
        self.median: Floats = self.given[first + (raters - 1) // 2]
        self.ratings = Ratings(sum_by(self._pair, self.given, 0) / raters, self.level_of(self.median))

    @cached_property
    def named_pairs(self) -> pl.DataFrame:
        """query, [market], item_id."""
        return self.queries[self.query].with_columns(self.pairs["item_id"])

    def level_of(self, grades: Floats) -> Indices:
        """The level of people's scale, from 0, that is nearest each grade."""
        return nearest_level(grades, self.levels)

    def count_fractional(self, grades: Floats) -> int:
        """How many of these grades lie between two levels."""
        places = (grades - 1) / 4 * (self.levels - 1)
        return int(np.count_nonzero(np.abs(places - places.round()) > 1e-6))

    def raters(self) -> Raters | None:
        if len(self._pair) == len(self.query):
            return None
        cells = self._pair * self.levels + self.level_of(self.given)
        votes = np.bincount(cells, minlength=len(self.query) * self.levels).reshape(-1, self.levels).astype(float)
        return Raters(int((votes.sum(axis=1) > 1).sum()), **pair_figures(among_raters(votes)))
