"""Two arms on one sample of queries, as tables that can be stored and as the arrays that the statistics take."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from relgauge.stats.arrays import Floats, Indices, sum_by
from relgauge.stats.design import Design
from relgauge.stats.metric import discounts
from relgauge.stats.rankings import Rankings


@dataclass(frozen=True)
class Experiment:
    """`query_no` is a row's number in `queries`, and `pair` is a row's number in `pairs`."""

    k: int
    weighting: str  # equal, log or sample
    personalised: bool
    queries: pl.DataFrame  # query (its words), [query_id], [market], lacks_control, lacks_treatment, matches,
    # and if the arms are personalised, lists
    draws: pl.DataFrame  # query_no, stratum, weight, repeats, weight_cv, sampled_share, stratum_draws
    segments: pl.DataFrame  # one row a draw, one column a dimension
    pairs: pl.DataFrame  # query_no, item_id
    slots: pl.DataFrame  # pair, treated, rank, match, list (0 for a query's first), share (of its arm in the match)

    @cached_property
    def design(self) -> Design:
        numbers = self.draws.drop("query_no", "stratum")
        return Design.of(
            indices(self.draws["query_no"]),
            stratum=indices(self.draws["stratum"].rank("dense")) - 1,
            **{column.name: column.to_numpy() for column in numbers},
        )

    @cached_property
    def shares(self) -> Floats:
        return self.design.query_shares(self.queries.height)

    @cached_property
    def rankings(self) -> Rankings:
        pair_query, matches = indices(self.pairs["query_no"]), indices(self.queries["matches"])
        cell, pair, match = indices(self.slots["pair"]), np.arange(self.pairs.height), pair_query
        if self.personalised:
            cells, cell = np.unique(indices(self.slots["match"]) * len(pair) + cell, return_inverse=True)
            match, pair = np.divmod(cells, max(len(pair), 1))
        weight = discounts(self.k)[indices(self.slots["rank"]) - 1] * self.slots["share"].to_numpy()
        treated = self.slots["treated"].to_numpy()
        return Rankings(
            match=match,
            pair=pair,
            control=sum_by(cell, weight * ~treated, len(pair)),
            treatment=sum_by(cell, weight * treated, len(pair)),
            match_query=np.repeat(np.arange(len(matches)), matches),
            pair_query=pair_query,
            lacks_control=self.queries["lacks_control"].to_numpy(),
            lacks_treatment=self.queries["lacks_treatment"].to_numpy(),
            lists=self.queries["lists"].to_numpy().T if self.personalised else None,
        )

    @cached_property
    def names(self) -> pl.DataFrame:
        """What users call each query: query, [query_id], [market]."""
        return self.queries.drop("lacks_control", "lacks_treatment", "matches", "lists", strict=False)

    def named_pairs(self, pairs: Indices | None = None) -> pl.DataFrame:
        """query, [query_id], [market], item_id."""
        chosen = self.pairs if pairs is None else self.pairs[pairs]
        return self.names[chosen["query_no"]].with_columns(chosen["item_id"])

    @cached_property
    def query_segments(self) -> pl.DataFrame:
        """`segments` with one row a query."""
        return (
            self.segments[np.unique(self.design.query, return_index=True)[1]] if self.segments.width else self.segments
        )

    def segment_numbers(self) -> list[Indices]:
        return [indices(names.rank("dense")) - 1 for names in self.query_segments]


def indices(column: pl.Series) -> Indices:
    return column.cast(pl.Int64).to_numpy()
