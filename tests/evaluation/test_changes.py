"""Wins, ties and losses, and the overlap of two arms' lists."""

import numpy as np
import polars as pl
import pytest
from experiments import arm
from hypothesis import given
from hypothesis import strategies as st

from relgauge.analysis.evaluation.changes import Outcomes, count_outcomes, measure_overlap
from relgauge.experiment.build import build_experiment
from relgauge.experiment.traffic import Traffic
from relgauge.stats.popularity import THIRDS, Cuts

a_list = st.lists(st.sampled_from("abcdefgh"), unique=True, max_size=7)


def overlap(control, treatment, k=5, traffic=None):
    settings = {"segments": None, "texts": None, "absent": "bound", "rng": np.random.default_rng(0)}
    return measure_overlap(build_experiment(control, treatment, k=k, traffic=traffic, **settings)[0])


def plain_rbo(one, other, p=0.9):
    depth = max(len(one), len(other))
    agreement = [len({*one[:d]} & {*other[:d]}) / d for d in range(1, depth + 1)]
    return agreement[-1] * p**depth + (1 - p) * sum(a * p**d for d, a in enumerate(agreement)) if depth else 1


@given(st.lists(st.tuples(a_list, a_list), min_size=1, max_size=4))
def test_overlap_follows_its_definitions(lists):
    found, table = overlap(*(arm({f"q{n}": both[side] for n, both in enumerate(lists)}) for side in (0, 1)))
    tops = [(one[:5], other[:5]) for one, other in lists]
    assert table["rbo"].to_list() == pytest.approx([plain_rbo(*both) for both in tops])
    assert table["jaccard"].to_list() == pytest.approx(
        [len({*a} & {*b}) / len({*a, *b}) if a + b else 1 for a, b in tops]
    )
    assert found.changed_share == pytest.approx(np.mean([one != other for one, other in tops]))


def test_overlap_is_weighted_by_traffic_and_leaves_out_absent_queries():
    log = pl.DataFrame({"query": ["same", "new", "absent"], "count": [3.0, 1.0, 6.0]})
    control, treatment = arm({"same": "ab", "new": "ab", "absent": "a"}), arm({"same": "ab", "new": "cd"})
    found, table = overlap(control, treatment, traffic=Traffic.of_log(log, Cuts.parse(THIRDS)))
    assert (found.jaccard, found.rbo, found.changed_share) == pytest.approx((0.75, 0.75, 0.25))
    assert table["rbo"].to_list() == [None, 0, pytest.approx(1)]


def test_personalised_lists_are_compared_one_against_one():
    def logged(lists):
        return arm(dict(enumerate(lists))).with_columns(search_id="query", query=pl.lit("q"))

    found, _ = overlap(logged(["ab"] * 5), logged(["ab", "ac", "xy"]))
    assert found.jaccard == pytest.approx((1 + 1 / 3 + 0) / 3)


def test_a_query_whose_direction_is_open_is_neither_won_nor_tied():
    bounds = [(0.1, 0.3), (0, 0), (0, 0), (-0.2, -0.2), (-0.1, 0.1), (0, 0.1)]
    table = pl.DataFrame(bounds, ["delta_low", "delta_high"], orient="row").with_columns(share=0.125)
    assert count_outcomes(table) == Outcomes(1, 2, 1, 2, 0.125, 0.25, 0.125, 0.25)
