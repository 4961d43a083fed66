"""The sampling design of the queries: their strata and weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from relgauge.stats.arrays import Floats, Indices, Mask, sum_by


@dataclass(frozen=True)
class Design:
    """A stratified sample with replacement. A row is `repeats` draws of one query, each for `weight` searches.

    A log is a single stratum whose repeats are its counts. Unweighted queries are a single stratum, each drawn once.
    """

    query: Indices
    stratum: Indices
    weight: Floats
    repeats: Floats
    weight_cv: Floats  # the coefficient of variation of the stratum's total weight, if that was estimated
    sampled_share: Floats  # the stratum's sampling fraction, if it was drawn without replacement
    stratum_draws: Floats  # the number of draws in the row's stratum, including any that were dropped later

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
        """The subpopulation in `rows`, for domain estimation: the variance allows for its random sample size."""
        queries, member = np.unique(self.query[rows], return_inverse=True)
        strata, first, stratum = np.unique(self.stratum[rows], return_index=True, return_inverse=True)
        weight, repeats = self.weight[rows], self.repeats[rows]
        return Domain(
            queries=queries,
            member=member,
            stratum=stratum,
            weight=weight / (weight @ repeats),
            repeats=repeats,
            # A domain within one stratum is a simple random sample, so we condition on its observed size.
            stratum_draws=self.stratum_draws[rows][first] if len(strata) > 1 else repeats.sum(keepdims=True),
            stratum_cv=self.weight_cv[rows][first],
            stratum_unsampled=1 - self.sampled_share[rows][first],
        )


@dataclass(frozen=True)
class Domain:
    """The rows of a `Design` that belong to a subpopulation, such as a segment."""

    queries: Indices  # the distinct queries
    member: Indices  # each row's index into `queries`
    stratum: Indices
    weight: Floats  # sums to 1 over all draws
    repeats: Floats
    stratum_draws: Floats  # each stratum's draws in the whole sample, including those outside this domain
    stratum_cv: Floats
    stratum_unsampled: Floats  # the finite population correction

    def by_query(self, values: Floats) -> Floats:
        """Sum a value of each draw over the draws of each query."""
        return sum_by(self.member, values * self.repeats, len(self.queries))

    def by_stratum(self, values: Floats) -> Floats:
        return sum_by(self.stratum, values * self.repeats, len(self.stratum_draws))

    @cached_property
    def shares(self) -> Floats:
        return self.by_query(self.weight)
