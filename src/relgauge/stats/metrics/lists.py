"""What a metric reads: the top K of many ranked lists, and the labels of their queries."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from relgauge.stats.arrays import Floats, Indices, Mask, sum_by
from relgauge.stats.metric import LOWEST_GRADE, TOP_GRADE, log_discounts


@dataclass(frozen=True)
class Lists:
    """One ranker's lists. `list`, `rank` and `pair` have an entry for each result, in order of list and rank."""

    list: Indices
    rank: Indices  # from 1
    pair: Indices  # the number of the (query, item) pair
    list_query: Indices  # every query has at least one list, which may be empty

    def __len__(self) -> int:
        return len(self.list_query)

    @cached_property
    def depth(self) -> int:
        return int(self.rank.max(initial=0))

    @cached_property
    def lengths(self) -> Indices:
        return np.bincount(self.list, minlength=len(self))

    def top(self, k: int) -> "Lists":
        if k >= self.depth:
            return self
        kept = np.flatnonzero(self.rank <= k)
        return replace(self, list=self.list[kept], rank=self.rank[kept], pair=self.pair[kept])

    def sum(self, values: Floats | Mask) -> Floats:
        """Each list's sum of a value of its results."""
        return sum_by(self.list, np.asarray(values, np.float64), len(self))


@dataclass(frozen=True)
class Labels:
    """Grades on 1 to 5.

    The pool is every labelled pair of the queries, whether or not a ranker returned it. The ideal list and the number
    of relevant items are taken from it.
    """

    grades: Floats  # for each pair; NaN where it is unknown
    labelled: Mask  # for each pair. Under `--unlabelled lowest`, a pair has a grade without being labelled
    pool_query: Indices
    pool_grades: Floats
    pending: Floats  # for each query, the pairs that belong in its pool but have no label yet, as under a budget

    @property
    def queries(self) -> int:
        return len(self.pending)

    @cached_property
    def ideal(self) -> tuple[Indices, Indices, Floats]:
        """Each query's ideal list, without the items of zero gain, as arrays of query, rank and gain."""
        gaining = np.flatnonzero(self.pool_grades > LOWEST_GRADE)
        query, gain = self.pool_query[gaining], self.pool_grades[gaining] - LOWEST_GRADE
        # Sorting one array of whole numbers is several times quicker than finding the order of two.
        gains = np.unique(gain)
        keys, sizes = np.sort(query * len(gains) - np.searchsorted(gains, gain)), np.bincount(query)
        query = np.repeat(np.arange(len(sizes)), sizes)
        return query, positions(sizes), gains[query * len(gains) - keys]


@dataclass(frozen=True)
class TopK:
    """The top K of each list, with a grade assumed for every result that has none.

    A metric is computed twice where labels are missing. In the worst case such results have the lowest grade, yet
    count as top-grade items in the ideal list. In the best case it is the other way round.
    """

    lists: Lists
    labels: Labels
    k: int
    threshold: float  # the lowest grade that is relevant
    grade: Floats  # for each result
    unknown: Mask  # for each result, whether its grade is assumed
    worst_case: bool

    def sum(self, values: Floats | Mask) -> Floats:
        return self.lists.sum(values)

    @property
    def rank(self) -> Indices:
        return self.lists.rank

    @property
    def gain(self) -> Floats:
        return self.grade - LOWEST_GRADE

    @property
    def labelled(self) -> Mask:
        return self.labels.labelled[self.lists.pair]

    @cached_property
    def relevant(self) -> Mask:
        return self.grade >= self.threshold

    @cached_property
    def relevant_so_far(self) -> Indices:
        """For each result, the number of relevant results at its rank or above."""
        running = np.concatenate([[0], np.cumsum(self.relevant)])
        starts = np.cumsum(self.lists.lengths) - self.lists.lengths
        return running[1:] - running[starts][self.lists.list]

    @property
    def relevant_not_returned(self) -> Floats:
        """For each list, the relevant items of its query that are not in its top K."""
        unknown_elsewhere = np.maximum(self.labels.pending[self.lists.list_query] - self.sum(self.unknown), 0)
        returned = self.sum(self.relevant & ~self.unknown)
        return np.maximum(self._relevant_in_pool - returned, 0) + self.worst_case * unknown_elsewhere

    @property
    def relevant_in_all(self) -> Floats:
        """For each list, the relevant items of its query."""
        return self._relevant_in_pool + self._assumed_top_grade[self.lists.list_query]

    @property
    def ideal_dcg(self) -> Floats:
        """For each list, the DCG@K of its query's best items in their best order."""
        query, rank, gain = self.labels.ideal
        joining = np.minimum(self._assumed_top_grade, self.k)
        discount = log_discounts(min(self.k, int(rank.max(initial=0) + joining.max(initial=0))))
        shifted = np.minimum(rank + joining[query], len(discount) + 1)
        pooled = sum_by(query, gain * np.append(discount, 0)[shifted - 1], self.labels.queries)
        joined = (TOP_GRADE - LOWEST_GRADE) * np.concatenate([[0], np.cumsum(discount)])[joining]
        return (pooled + joined)[self.lists.list_query]

    @property
    def _relevant_in_pool(self) -> Floats:
        labels = self.labels
        counts = np.bincount(labels.pool_query, labels.pool_grades >= self.threshold, labels.queries)
        return counts[self.lists.list_query]

    @cached_property
    def _assumed_top_grade(self) -> Indices:
        """For each query, how many unlabelled items count as top-grade members of its pool."""
        if not self.worst_case:
            return np.zeros(self.labels.queries, np.int64)
        joining = self.labels.pending.astype(np.float64)
        np.maximum.at(joining, self.lists.list_query, self.sum(self.unknown))
        return joining.astype(np.int64)


def positions(sizes: Indices) -> Indices:
    """1 to n for each of several groups that lie end to end."""
    return np.arange(1, sizes.sum() + 1) - np.repeat(np.cumsum(sizes) - sizes, sizes)
