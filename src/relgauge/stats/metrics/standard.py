"""The metrics. Each takes the top K of many lists, and gives each list a value from 0 to 1."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from relgauge.stats.arrays import Floats, Indices
from relgauge.stats.metric import LOWEST_SDCG, discounts, log_discounts
from relgauge.stats.metrics.lists import TopK


def sdcg(top: TopK) -> Floats:
    """DCG as a share of what K results of the top grade would score. An empty slot counts as the lowest grade."""
    return LOWEST_SDCG + top.sum(top.gain * discounts(top.k)[top.rank - 1])


def ndcg(top: TopK) -> Floats:
    return _share(top.sum(top.gain * log_discounts(top.lists.depth)[top.rank - 1]), top.ideal_dcg)


def precision(top: TopK) -> Floats:
    return top.sum(top.relevant) / top.k


def reciprocal_rank(top: TopK) -> Floats:
    first_relevant = top.relevant & (top.relevant_so_far == 1)
    return top.sum(first_relevant / top.rank)


def average_precision(top: TopK) -> Floats:
    return _share(top.sum(top.relevant * top.relevant_so_far / top.rank), top.relevant_in_all)


def recall(top: TopK) -> Floats:
    found = top.sum(top.relevant)
    return _share(found, found + top.relevant_not_returned)


def success(top: TopK) -> Floats:
    return np.minimum(top.sum(top.relevant), 1)


def irrelevant(top: TopK) -> Floats:
    """The share of the results that are not relevant. An empty slot is not a result."""
    return _share(top.sum(~top.relevant), top.lists.lengths)


def no_results(top: TopK) -> Floats:
    return (top.lists.lengths == 0).astype(np.float64)


def judged(top: TopK) -> Floats:
    return _share(top.sum(top.labelled), top.lists.lengths)


def _share(part: Floats, whole: Floats | Indices) -> Floats:
    """`part / whole`, capped at 1, and 0 where `part` is 0."""
    return np.divide(part, np.maximum(whole, part), out=np.zeros(len(part)), where=part > 0)


@dataclass(frozen=True)
class Definition:
    compute: Callable[[TopK], Floats]
    # Roughly how much each of the ranks 1 to K counts, to size the allowance for label errors. None: it reads no grade.
    rank_weights: Callable[[int], Floats] | None = log_discounts
    whole_list: bool = False  # without @K it covers the whole list, as in ir_measures, and not the run's K
    binary: bool = False  # it counts relevant results, and so takes (rel=N)
    uses_pool: bool = False  # it needs the ideal list, or the number of relevant items
    additive: bool = False  # a sum over ranks, in which a higher rank never counts for less
    lower_is_better: bool = False


def _reciprocals(k: int) -> Floats:
    return 1 / np.arange(1, k + 1)


DEFINITIONS = {
    "sDCG": Definition(sdcg, additive=True),
    "nDCG": Definition(ndcg, whole_list=True, uses_pool=True),
    "P": Definition(precision, np.ones, binary=True, additive=True),
    "RR": Definition(reciprocal_rank, _reciprocals, whole_list=True, binary=True),
    "AP": Definition(average_precision, whole_list=True, binary=True, uses_pool=True),
    "R": Definition(recall, np.ones, whole_list=True, binary=True, uses_pool=True),
    "Success": Definition(success, np.ones, binary=True),
    "Irrelevant": Definition(irrelevant, np.ones, binary=True, lower_is_better=True),
    "NoResults": Definition(no_results, None, whole_list=True, lower_is_better=True),
    "Judged": Definition(judged, None, whole_list=True),
}
