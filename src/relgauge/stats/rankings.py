"""Two arms' lists as weights on grades. Both sDCG and its difference are linear in the grades."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from relgauge.stats.arrays import Floats, Indices, Mask, without_rounding


@dataclass(frozen=True)
class Rankings:
    """A cell is one pair in one match, with its discount in each arm.

    A match sets control's list against treatment's for one query. A query has one match, or several where the arms
    are personalised logs; its matches share no list, so their spread measures the spread of its lists.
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
        """Without the list of a query that only one arm has, since labels for it could not measure a change."""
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
