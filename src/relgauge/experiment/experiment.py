"""Arms on one sample of queries, as tables that can be stored and as the arrays that the statistics take."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from relgauge.stats.arrays import Floats, Indices, Mask, sum_by
from relgauge.stats.design import Design
from relgauge.stats.metric import discounts
from relgauge.stats.metrics.lists import Lists
from relgauge.stats.rankings import Rankings


@dataclass(frozen=True)
class AlignedArms:
    """The top K of any number of arms, on the same queries. A pair that several arms returned is listed once.

    `query_no` is a row's number in `queries`, and `pair` is a row's number in `pairs`.
    """

    k: int
    weighting: str  # equal, log or sample
    personalised: bool
    queries: pl.DataFrame  # query (its words), [query_id], [market], matches, [lists], lacks (a flag for each arm)
    draws: pl.DataFrame  # query_no, stratum, weight, repeats, weight_cv, sampled_share, stratum_draws
    segments: pl.DataFrame  # one row a draw, one column a dimension
    pairs: pl.DataFrame  # query_no, item_id
    slots: pl.DataFrame  # pair, arm, rank, match, list (0 for a query's first), share (of its arm in the match).
    # In order of query, arm, list and rank

    @cached_property
    def slot_arms(self) -> Indices:
        return indices(self.slots["arm"])

    @cached_property
    def lacks(self) -> Mask:
        """Whether each arm (row) lacks each query (column), so that its results there are unknown."""
        return self.queries["lacks"].to_numpy().T

    @cached_property
    def list_counts(self) -> Indices | None:
        """If the arms are personalised: the lists that each arm (row) gave each query, or 0 where that is fixed."""
        return self.queries["lists"].to_numpy().T if self.personalised else None

    @cached_property
    def pair_query(self) -> Indices:
        return indices(self.pairs["query_no"])

    def lists(self, arm: int) -> Lists:
        rows = np.flatnonzero(self.slot_arms == arm)
        rank, pair = (self.slots[name].to_numpy()[rows].astype(np.int64) for name in ("rank", "pair"))
        query, queries = self.pair_query[pair], np.arange(self.queries.height)
        if self.list_counts is None:
            return Lists(query, rank, pair, queries)
        counts, place = np.maximum(self.list_counts[arm], 1), indices(self.slots["list"])[rows]
        own = place < counts[query]  # a fixed list is repeated for each match, and is wanted once
        first_list = np.cumsum(counts) - counts
        return Lists((first_list[query] + place)[own], rank[own], pair[own], np.repeat(queries, counts))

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
    def names(self) -> pl.DataFrame:
        """What users call each query: query, [query_id], [market]."""
        return self.queries.drop("lacks", "lacks_control", "lacks_treatment", "matches", "lists", strict=False)

    @cached_property
    def keys(self) -> pl.DataFrame:
        """query and [market], as tables of labels name them: by id, if the queries have ids."""
        by_id = self.names.with_columns(query=pl.coalesce("^query_id$", "query"))
        return by_id.drop("query_id", strict=False)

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


@dataclass(frozen=True)
class Experiment(AlignedArms):
    """A control and a treatment.

    As a run stores them, `slots` has `treated` for `arm`, and `queries` has `lacks_control` and `lacks_treatment`.
    """

    @cached_property
    def slot_arms(self) -> Indices:
        return indices(self.slots["treated"])

    @cached_property
    def lacks(self) -> Mask:
        return self.queries.select("lacks_control", "lacks_treatment").to_numpy().T

    @cached_property
    def rankings(self) -> Rankings:
        pair_query, matches = self.pair_query, indices(self.queries["matches"])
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
            lists=self.list_counts,
        )


def indices(column: pl.Series) -> Indices:
    return column.cast(pl.Int64).to_numpy()
