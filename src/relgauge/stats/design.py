"""How the queries were drawn."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from relgauge.stats.arrays import Floats, Indices, Mask, sum_by


@dataclass(frozen=True)
class Design:
    """A stratified sample with replacement. A row is `repeats` draws of one query, each of `weight` searches.

    A log is one stratum whose repeats are its counts; queries with no volumes are one stratum of single draws.
    """

    query: Indices
    stratum: Indices
    weight: Floats
    repeats: Floats
    weight_cv: Floats  # relative error of the stratum's total weight, where that was estimated
    sampled_share: Floats  # of the stratum's units, where they were drawn without replacement
    stratum_draws: Floats  # how many the row's stratum had, those that were set aside included

    @classmethod
    def of(
        cls,
        query: Indices,
        *,
        stratum: Indices | None = None,
        weight: Floats | None = None,
        repeats: Floats | None = None,
        weight_cv: Floats | None = None,
        sampled_share: Floats | None = None,
        stratum_draws: Floats | None = None,
    ) -> "Design":
        rows = len(query)
        stratum = np.zeros(rows, np.int64) if stratum is None else stratum
        repeats = np.ones(rows) if repeats is None else repeats
        return cls(
            query,
            stratum,
            np.ones(rows) if weight is None else weight,
            repeats,
            np.zeros(rows) if weight_cv is None else weight_cv,
            np.zeros(rows) if sampled_share is None else sampled_share,
            sum_by(stratum, repeats, 0)[stratum] if stratum_draws is None else stratum_draws,
        )

    def query_shares(self, queries: int) -> Floats:
        """Each query's share of all the weight."""
        total = sum_by(self.query, self.weight * self.repeats, queries)
        return total / total.sum()

    def domain(self, rows: Mask | Indices | slice = slice(None)) -> "Domain":
        """The part of the sample in `rows`. Its size is random, which its variance allows for."""
        queries, member = np.unique(self.query[rows], return_inverse=True)
        strata, first, stratum = np.unique(self.stratum[rows], return_index=True, return_inverse=True)
        weight, repeats = self.weight[rows], self.repeats[rows]
        return Domain(
            queries=queries,
            member=member,
            stratum=stratum,
            weight=weight / (weight @ repeats),
            repeats=repeats,
            # Part of one stratum is a simple random sample of its own, whatever size it turned out to have.
            stratum_draws=self.stratum_draws[rows][first] if len(strata) > 1 else repeats.sum(keepdims=True),
            stratum_cv=self.weight_cv[rows][first],
            stratum_unsampled=1 - self.sampled_share[rows][first],
        )


@dataclass(frozen=True)
class Domain:
    queries: Indices  # the distinct ones
    member: Indices  # each row's place in `queries`
    stratum: Indices
    weight: Floats  # sums to 1 over all draws
    repeats: Floats
    stratum_draws: Floats  # in the whole sample, not only here
    stratum_cv: Floats
    stratum_unsampled: Floats

    def by_query(self, values: Floats) -> Floats:
        """Sum a value of each draw over the draws of each query."""
        return sum_by(self.member, values * self.repeats, len(self.queries))

    def by_stratum(self, values: Floats) -> Floats:
        return sum_by(self.stratum, values * self.repeats, len(self.stratum_draws))

    @cached_property
    def shares(self) -> Floats:
        return self.by_query(self.weight)
