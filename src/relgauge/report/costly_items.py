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
    cost: float  # in the overall sDCG, so below zero


def costly_items(experiment: Experiment, reader: ListReader) -> list[CostlyItem]:
    """A move adds its change of discount, times how much better the result is than the others that moved.

    For lists of equal length and whole labels, that sums to the query's change. An item's moves in one direction are
    netted, the helpful ones included. Unlabelled pairs add nothing.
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
