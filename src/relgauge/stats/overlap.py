"""How much two rankers' lists have in common. It needs no label."""

import numpy as np

from relgauge.stats.arrays import Floats, Indices, sum_by

PERSISTENCE = 0.9
"""Rank-biased overlap's p. At 0.9, the top ten ranks have 86% of the weight."""


def jaccard(shared: Indices, lengths: Indices, other_lengths: Indices) -> Floats:
    """The Jaccard index of each pair of lists. It is 1 for two empty lists."""
    either = lengths + other_lengths - shared
    return np.divide(shared, either, out=np.ones(len(shared)), where=either > 0)


def rank_biased_overlap(shared_list: Indices, shared_from: Indices, depths: Indices) -> Floats:
    """Extrapolated RBO (Webber, Moffat and Zobel 2010, equation 23) of each two lists, to the longer one's depth.

    `shared_list` and `shared_from` have an entry for each item in both lists: which two lists, and the later of its
    two positions. A list that was cut short thus differs from the whole one.
    """
    p, depth = PERSISTENCE, np.arange(1, depths.max(initial=0) + 1)
    weight_down_to = np.concatenate([[0], np.cumsum((1 - p) * p ** (depth - 1) / depth)])
    shared = np.bincount(shared_list, minlength=len(depths))
    if_all_shared_from_the_top = shared * (weight_down_to[depths] + p**depths / np.maximum(depths, 1))
    overlap = if_all_shared_from_the_top - sum_by(shared_list, weight_down_to[shared_from - 1], len(depths))
    return np.where(depths > 0, np.clip(overlap, 0, 1), 1.0)
