"""Two arms' lists as weights on grades. Both sDCG and its difference are linear in the grades."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from relgauge.stats.arrays import Floats, Indices, Mask, without_rounding


@dataclass(frozen=True)
class Rankings:
    """The rank discounts of both arms. The first four arrays have an entry for each pair in each match.

    A match is one comparison of control's list with treatment's, for one query. A query normally has one match. With
    personalised arms it has several, which share no list, so their variance estimates the variance between its lists.
    """

    match: Indices
    pair: Indices
    control: Floats
    treatment: Floats
    match_query: Indices
    pair_query: Indices
    lacks_control: Mask  # for each query
    lacks_treatment: Mask
    lists: Indices | None = None  # if personalised: the lists that each arm (row) gave each query; 0 if fixed

    @property
    def queries(self) -> int:
        return len(self.lacks_control)

    @property
    def pairs(self) -> int:
        return len(self.pair_query)

    @cached_property
    def moves(self) -> Floats:
        """Each entry's discount in treatment minus its discount in control."""
        return without_rounding(self.treatment - self.control)

    @cached_property
    def absent(self) -> Mask:
        return self.lacks_control | self.lacks_treatment

    @cached_property
    def query_matches(self) -> Indices:
        return np.maximum(np.bincount(self.match_query, minlength=self.queries), 1)

    @cached_property
    def moved_pairs(self) -> Mask:
        return np.bincount(self.pair[self.moves != 0], minlength=self.pairs) > 0

    def without_half_absent(self) -> "Rankings":
        """Drop the lists of the queries that only one arm has, since labels for them could not measure a change."""
        kept = ~self.absent[self.match_query[self.match]]
        return replace(
            self,
            match=self.match[kept],
            pair=self.pair[kept],
            control=self.control[kept],
            treatment=self.treatment[kept],
            lacks_control=self.absent,
            lacks_treatment=self.absent,
        )
