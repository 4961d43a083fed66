"""The items whose moves cost most over all queries. One promoted or lost item often explains many losses."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from relgauge.experiment.experiment import Experiment
from relgauge.report.lists import ListReader, Slot, grades_by_pair
from relgauge.stats.arrays import ZERO, sum_by
from relgauge.stats.metric import LOWEST_GRADE

_MOST_ITEMS = 6
_FEWEST_QUERIES = 3


@dataclass(frozen=True)
class CostlyItem:
    slot: Slot  # the item as one of those queries shows it
    rose: bool  # the treatment moved it up or added it; otherwise it moved it down or dropped it
    queries: int
    grade: float  # its mean grade for those queries, on 1 to 5
    cost: float  # its contribution to the overall change in sDCG, which is negative


def costly_items(experiment: Experiment, reader: ListReader) -> list[CostlyItem]:
    """The items that lowered sDCG most, summed over the queries in which they moved in one direction.

    A move contributes its change in rank discount, times its grade minus the mean grade of the query's moved results.
    For fully labelled lists of equal length, these sum to the query's change. Unlabelled pairs contribute nothing.
    """
    rankings, grades = experiment.rankings, grades_by_pair(experiment, reader.labels)
    query, known = rankings.pair_query, ~np.isnan(grades)
    moves = sum_by(rankings.pair, rankings.moves, rankings.pairs) * known * ~rankings.absent[query]
    grades = np.where(known, grades, LOWEST_GRADE)
    sizes = sum_by(query, np.abs(moves), rankings.queries)
    typical = sum_by(query, np.abs(moves) * grades, rankings.queries) / np.maximum(sizes, ZERO)
    effects = moves * (grades - typical[query]) * (experiment.shares / rankings.query_matches)[query]
    pairs = np.flatnonzero(np.abs(moves) > ZERO)
    # One integer for an item and a direction, which is several times faster to group by than the two.
    key = experiment.pairs["item_id"].hash().to_numpy()[pairs] ^ (moves[pairs] > 0)
    _, first, group = np.unique(key, return_index=True, return_inverse=True)
    counts, costs = np.bincount(group), np.bincount(group, effects[pairs])
    common = np.flatnonzero((counts >= _FEWEST_QUERIES) & (costs < -ZERO))
    order = np.lexsort((first[common], costs[common].round(12)))
    worst = [pairs[group == number] for number in common[order[:_MOST_ITEMS]]]
    slots = reader.unranked(pl.Series([own[0] for own in worst], dtype=pl.Int64))
    return [
        CostlyItem(slot, bool(moves[slot.pair] > 0), len(own), float(grades[own].mean()), float(effects[own].sum()))
        for slot, own in zip(slots, worst, strict=True)
    ]
