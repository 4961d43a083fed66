"""Chooses the lists that are compared where a query has several, and numbers their (query, item) pairs."""

from itertools import pairwise

import numpy as np
import polars as pl

from relgauge.experiment.experiment import indices
from relgauge.stats.arrays import Floats, Indices

_SLOTS_AT_ONCE = 100_000
_MOST_MATCHES = 30  # enough to measure the spread of a query's lists; further lists are averaged into these


def is_personalised(arm: pl.DataFrame) -> bool:
    return "search_id" in arm.columns and arm.n_unique(["query_no", "search_id"]) > arm["query_no"].n_unique()


def fixed_slots(arms: list[pl.DataFrame]) -> list[pl.DataFrame]:
    return [arm.with_columns(match="query_no", list=pl.lit(0, pl.UInt32), share=1.0) for arm in arms]


def drawn_slots(
    arms: list[pl.DataFrame], draws: Floats, rng: np.random.Generator
) -> tuple[list[pl.DataFrame], pl.DataFrame]:
    """Sample one list from each arm for each draw of a query, without replacement, until the arm has no more.

    Also returns each query's number of matches, and how many lists each arm gave it (0 if the arm is not personalised).
    """
    taken = [_take_lists(arm, draws, rng) if "search_id" in arm.columns else None for arm in arms]
    counts = [np.bincount([] if lists is None else indices(lists["query_no"]), minlength=len(draws)) for lists in taken]
    fewest = np.min([np.where(count > 0, count, np.iinfo(np.int64).max) for count in counts], axis=0)
    matches = np.where(np.any(counts, axis=0), np.minimum(fewest, _MOST_MATCHES), 1)
    first_match = np.cumsum(matches) - matches

    slots = []
    for arm, lists in zip(arms, taken, strict=True):
        if lists is None:  # its one list stands in every match
            query = np.repeat(np.arange(len(draws)), matches)
            lists = pl.DataFrame({"query_no": query, "list": np.arange(len(query)) - first_match[query]})
        query = indices(lists["query_no"])
        lists = lists.with_columns(match=first_match[query] + indices(lists["list"]) % matches[query])
        lists = lists.with_columns(
            pl.col("query_no", "list", "match").cast(pl.UInt32), share=1 / pl.len().over("match")
        )
        slots.append(arm.join(lists, on=[key for key in ("query_no", "search_id") if key in arm.columns]))
    return slots, pl.DataFrame({"matches": matches, "lists": np.column_stack(counts)})


def _take_lists(arm: pl.DataFrame, draws: Floats, rng: np.random.Generator) -> pl.DataFrame:
    lists = arm.select("query_no", "search_id").unique().sort("query_no", "search_id")
    lists = lists[rng.permutation(lists.height)].with_columns(list=pl.int_range(pl.len()).over("query_no"))
    return lists.filter(indices(lists["list"]) < draws[indices(lists["query_no"])])


def pairs_and_slots(arms: list[pl.DataFrame], k: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The distinct pairs of the top K, in an order that does not depend on the order of the files' rows."""
    slots = pl.concat(
        arm.filter(pl.col("rank") <= k).select(
            "query_no", "item_id", "match", "list", "share", pl.col("rank").cast(pl.UInt32), arm=pl.lit(n, pl.UInt32)
        )
        for n, arm in enumerate(arms)
    )
    query, arm, place, rank = (indices(slots[name]) for name in ("query_no", "arm", "list", "rank"))
    list_order = (len(arms) * query + arm) * (place.max(initial=0) + 1) + place
    slots = slots[np.argsort(list_order * rank.max(initial=0) + rank, kind="stable")]
    if len(arms) == 1 and not place.any():  # a list holds an item once
        first = np.arange(slots.height)
    else:
        first = np.concatenate([_first_rows(part) for part in _whole_queries(slots.with_row_index())])
    is_first = first == np.arange(len(first))
    pair = pl.Series("pair", np.cumsum(is_first)[first] - 1, pl.UInt32)
    return slots.select("query_no", "item_id").filter(is_first), slots.drop("query_no", "item_id").with_columns(pair)


def _whole_queries(slots: pl.DataFrame) -> list[pl.DataFrame]:
    """Slices whose tables of distinct pairs fit in the processor's cache."""
    query = slots["query_no"].to_numpy()
    edges = [0, *np.searchsorted(query, query[_SLOTS_AT_ONCE::_SLOTS_AT_ONCE]).tolist(), len(query)]
    return [slots[start:stop] for start, stop in pairwise(edges)]


def _first_rows(slots: pl.DataFrame) -> Indices:
    return indices(slots.select(pl.min("index").over("query_no", "item_id")).to_series())
