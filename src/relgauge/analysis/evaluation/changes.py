"""How many queries a treatment won and lost, and how much its lists differ from the control's."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from relgauge.experiment.experiment import Experiment
from relgauge.stats.arrays import ZERO, Floats, Indices, Mask, sum_by
from relgauge.stats.metrics.lists import Lists, positions
from relgauge.stats.overlap import jaccard, rank_biased_overlap


@dataclass(frozen=True)
class Outcomes:
    """The numbers of queries whose sDCG rose, stayed and fell, and their shares of the traffic."""

    wins: int
    ties: int
    losses: int
    undecided: int  # a missing label or list leaves the direction open
    win_share: float
    tie_share: float
    loss_share: float
    undecided_share: float


@dataclass(frozen=True)
class Overlap:
    """Means over the traffic that both arms have, for the top K. Identical lists have an overlap of 1."""

    jaccard: float
    rbo: float  # rank-biased overlap
    changed_share: float  # of the traffic, whose list changed at all


def count_outcomes(per_query: pl.DataFrame) -> Outcomes:
    """From a comparison's table of queries, with its share, delta_low and delta_high."""
    low, high, share = (per_query[name].to_numpy() for name in ("delta_low", "delta_high", "share"))
    won, tied, lost = low > ZERO, (low >= -ZERO) & (high <= ZERO), high < -ZERO
    kinds = won, tied, lost, ~(won | tied | lost)
    wins, ties, losses, undecided = (int(kind.sum()) for kind in kinds)
    return Outcomes(wins, ties, losses, undecided, *(float(share[kind].sum()) for kind in kinds))


def measure_overlap(experiment: Experiment) -> tuple[Overlap | None, pl.DataFrame]:
    """Also gives each query's jaccard and rbo, which are null where an arm lacks the query.

    Where a query has many lists, the nth list of one arm is set against the nth of the other.
    """
    counts = np.ones((2, experiment.queries.height), np.int64)
    if experiment.list_counts is not None:
        counts = np.maximum(experiment.list_counts, 1)
    compared = counts.min(axis=0)
    control, treatment = (_first_lists(experiment.lists(arm), counts[arm], compared) for arm in (0, 1))
    in_control, in_treatment = _shared_results(control, treatment, experiment.pairs.height)
    shared_list = control.list[in_control]
    shared_from = np.maximum(positions(control.lengths)[in_control], positions(treatment.lengths)[in_treatment])
    depths = np.maximum(control.lengths, treatment.lengths)
    unmoved = np.bincount(shared_list, control.rank[in_control] == treatment.rank[in_treatment], len(depths))

    def by_query(values: Floats | Mask) -> Floats:
        return sum_by(control.list_query, np.asarray(values, np.float64), len(compared)) / compared

    shared = np.bincount(shared_list, minlength=len(depths))
    jaccards = by_query(jaccard(shared, control.lengths, treatment.lengths))
    rbos = by_query(rank_biased_overlap(shared_list, shared_from, depths))
    present = ~experiment.lacks.any(axis=0)
    table = pl.DataFrame({"jaccard": jaccards, "rbo": rbos}).select(pl.when(pl.Series(present)).then(pl.all()))
    if not present.any():
        return None, table
    means = np.average([jaccards, rbos, by_query(unmoved < depths)], axis=1, weights=experiment.shares * present)
    return Overlap(*means.tolist()), table


def _first_lists(lists: Lists, counts: Indices, wanted: Indices) -> Lists:
    """Keep the first `wanted` of each query's `counts` lists."""
    kept = positions(counts) <= wanted[lists.list_query]
    if kept.all():
        return lists
    rows = kept[lists.list]
    return Lists((np.cumsum(kept) - 1)[lists.list[rows]], lists.rank[rows], lists.pair[rows], lists.list_query[kept])


def _shared_results(one: Lists, other: Lists, pairs: int) -> tuple[Indices, Indices]:
    """The rows, in each, of the results that the same-numbered lists of both hold."""
    if len(one) > one.list_query[-1] + 1:  # some query has several lists, so a pair may be in several
        ours, theirs = (lists.list * pairs + lists.pair for lists in (one, other))
        return np.intersect1d(ours, theirs, assume_unique=True, return_indices=True)[1:]
    row_in_other = np.full(pairs, -1)
    row_in_other[other.pair] = np.arange(len(other.pair))
    rows = row_in_other[one.pair]
    return np.flatnonzero(rows >= 0), rows[rows >= 0]
