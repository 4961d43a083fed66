"""People's labels, one row a pair, and the groups that their queries fall into."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import polars as pl

from relgauge.common.errors import InputError
from relgauge.experiment.alignment import query_keys, refuse_two_markets, require_overlap
from relgauge.experiment.build import NO_SEGMENT
from relgauge.experiment.experiment import indices
from relgauge.judges.stretch import nearest_level
from relgauge.stats.agreement import among_raters, pair_figures
from relgauge.stats.arrays import Floats, Indices, Mask
from relgauge.stats.popularity import CLASSES
from relgauge.tables.labels import Scale
from relgauge.training.examples import count_levels
from relgauge.validation.results import Raters

MAX_SEGMENTS = 50


class HumanLabels:
    """`pairs` has query, [market], item_id, label (the raters' mean grade), level (their median) and query_no."""

    def __init__(self, ratings: pl.DataFrame, scale: Scale, name: str) -> None:
        """`ratings` are grades from 1 to 5."""
        if ratings.is_empty():
            raise InputError(f"{name} has no label")
        self.scale, self.name, self.levels, self.keys = scale, name, count_levels(scale), query_keys(ratings)
        self._ratings = ratings.with_columns(level=self.level_of(ratings["label"].to_numpy()))
        self.pairs = (
            self._ratings.group_by(*self.keys, "item_id")
            .agg(pl.mean("label"), pl.col("level").quantile(0.5, "lower").cast(pl.Int64), votes="level")
            .sort(*self.keys, "item_id")
            .with_columns(query_no=pl.struct(self.keys).rle_id())
        )
        self.level, self.query = indices(self.pairs["level"]), indices(self.pairs["query_no"])

    def level_of(self, grades: Floats) -> Indices:
        """The level of people's scale, from 0, that is nearest each grade."""
        return nearest_level(grades, self.levels)

    @cached_property
    def level_values(self) -> list[float]:
        return np.linspace(self.scale.low, self.scale.high, self.levels).tolist()

    def raters(self) -> Raters | None:
        several = self.pairs.filter(pl.col("votes").list.len() > 1)
        if several.is_empty():
            return None
        votes = np.column_stack([several["votes"].list.count_matches(level) for level in range(self.levels)])
        return Raters(several.height, **pair_figures(among_raters(votes.astype(float))))

    def find(self, table: pl.DataFrame, name: str, *also: str) -> pl.DataFrame:
        """A row of `table` for each pair: that of its query, and of its item if `also` is item_id. Nulls if none."""
        if "market" in table.columns and "market" not in self.keys:
            refuse_two_markets(table, name, self.name, *also)
        keys = [*query_keys(self.pairs, table), *also]
        ours, theirs = self.pairs.select(keys), table.unique(keys, keep="first")
        shared = theirs.join(ours, on=keys, how="semi", nulls_equal=True).height
        require_overlap(shared, "pairs" if also else "queries", {"people's labels": ours.unique(), name: theirs})
        return ours.join(theirs, on=keys, how="left", nulls_equal=True, maintain_order="left").drop(keys)

    def dimensions(self, tables: dict[str, pl.DataFrame]) -> pl.DataFrame:
        """A row a pair, and a column for its market and for each other column of these tables of queries."""
        found = [column for name, table in tables.items() for column in self.find(table, name)]
        own = self.pairs.select(self.keys[1:])
        named = {column.name: column.fill_null("").replace("", NO_SEGMENT) for column in (*own, *found)}
        return pl.DataFrame(named)


def groups(dimensions: pl.DataFrame) -> Iterator[tuple[str, str, Mask]]:
    """Each dimension's name, each of its values, and the pairs that have it."""
    for column in dimensions:
        names = column.unique().sort().to_list()
        if 1 < len(names) <= MAX_SEGMENTS:
            for name in sorted(names, key=lambda name: CLASSES.index(name) if name in CLASSES else len(CLASSES)):
                yield column.name, name, (column == name).to_numpy()
