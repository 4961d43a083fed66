"""Each metric against ir_measures, and its bounds against every way of filling in the missing labels."""

from itertools import product

import ir_measures
import numpy as np
import polars as pl
import pytest
from experiments import arm, sdcg
from hypothesis import given, settings
from hypothesis import strategies as st

import relgauge
from relgauge.stats.metrics.lists import Labels, Lists
from relgauge.stats.metrics.names import parse_metrics
from relgauge.stats.metrics.scores import bound_difference, score_lists
from relgauge.stats.metrics.standard import DEFINITIONS

STANDARD = "nDCG@3 nDCG@10 nDCG P(rel=2)@5 P(rel=1)@20 RR(rel=2) AP(rel=2) AP(rel=3)@4 R(rel=2)@5 Success(rel=2)@2"
AS_TREC_EVAL = {"scale": "0-3", "unlabelled": "lowest", "short_lists": True}
a_list = st.lists(st.sampled_from("abcdefgh"), unique=True, max_size=7)


def labels_of(qrels):
    rows = [(query, item, label) for query, own in qrels.items() for item, label in own.items()]
    return pl.DataFrame(rows, ["query", "item_id", "label"], orient="row")


def assert_equal_per_query(ours, names, qrels, run):
    rows = {row["query"]: row for row in ours.iter_rows(named=True)}
    for name in names:
        measure = eval(name, {**vars(ir_measures)})  # its parse_measure fails on Python 3.14
        theirs = {found.query_id: found.value for found in measure.iter_calc(qrels, run)}
        assert {query: row[name] for query, row in rows.items()} == pytest.approx(theirs, abs=1e-9), name


@settings(max_examples=25)
@given(st.lists(st.tuples(a_list, st.dictionaries(st.sampled_from("abcdefghij"), st.integers(0, 3))), max_size=4))
def test_metrics_equal_those_of_ir_measures(queries):
    queries = {f"q{number}": query for number, query in enumerate([(["a", "b"], {"a": 1}), *queries])}
    qrels = {query: {"z": 0} | labels for query, (_, labels) in queries.items()}
    run = {query: {item: -float(rank) for rank, item in enumerate(items)} for query, (items, _) in queries.items()}
    lists = arm({query: items for query, (items, _) in queries.items()})
    names = [*STANDARD.split(), "RR(rel=2)@3"]
    result = relgauge.evaluate(lists, labels=labels_of(qrels), metrics=names, **AS_TREC_EVAL)
    assert_equal_per_query(result.per_query, names, qrels, run)


@pytest.mark.parametrize("year", [2019, 2021])
def test_the_trec_runs_score_as_in_ir_measures(data, year):
    folder = data / f"trec-dl-{year}"
    labels = folder / ("qrels.human.txt" if year == 2019 else "human.parquet")
    names = STANDARD.split()
    result = relgauge.evaluate(folder / "runs", labels=labels, metrics=names, ties="trec_eval", **AS_TREC_EVAL)
    # ir_measures computes these two itself, and keeps the file's order for tied scores.
    own = ["RR(rel=2)@10", "Judged@10", "Judged@25"]
    in_file_order = relgauge.evaluate(folder / "runs", labels=labels, metrics=own, **AS_TREC_EVAL)
    files = sorted((folder / "runs").iterdir())
    assert len(result.arms) == len(files)
    for file in files:
        if year == 2019:
            qrels, run = list(ir_measures.read_trec_qrels(str(labels))), list(ir_measures.read_trec_run(str(file)))
        else:
            qrels = [ir_measures.Qrel(*row) for row in pl.read_parquet(labels)["query", "item_id", "label"].rows()]
            rows = pl.read_parquet(file)["query", "item_id", "rank"].rows()
            run = [ir_measures.ScoredDoc(query, item, -rank) for query, item, rank in rows]
        assert_equal_per_query(result.per_query.filter(arm=file.stem), names, qrels, run)
        assert_equal_per_query(in_file_order.per_query.filter(arm=file.stem), own, qrels, run)


def test_the_metrics_that_ir_measures_lacks():
    lists = arm({"full": "abcd", "short": "a", "none": []})
    labels = labels_of({"full": {"a": 5, "b": 3, "c": 1}, "short": {"a": 4}})
    result = relgauge.evaluate(lists, labels=labels, metrics="sDCG@3 Irrelevant@3 NoResults Judged")
    assert result.per_query.drop("arm", "share").rows() == [
        ("full", pytest.approx(sdcg([5, 3, 1], 3)), pytest.approx(2 / 3), 0, 0.75),
        ("none", pytest.approx(0.2), 0, 1, 0),
        ("short", pytest.approx(sdcg([4], 3)), 0, 0, 1),
    ]


def test_relevant_means_above_the_middle_unless_an_option_says_otherwise():
    lists, labels = arm({"q": "abcde"}), labels_of({"q": dict(zip("abcde", range(1, 6), strict=True))})

    def scores(metrics, **options):
        return {m.name: m.value for m in relgauge.evaluate(lists, labels=labels, metrics=metrics, **options).metrics}

    assert scores("p, mrr") == {"P@5": 0.4, "RR": 0.25}
    assert scores(["P@5", "P(rel=5)@5"], relevant=3) == {"P@5": 0.6, "P(rel=5)@5": 0.2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": "ERR@10"}, "no metric 'ERR@10'. It has sDCG, nDCG"),
        ({"metrics": "P@0"}, "the cutoff must be from 1"),
        ({"metrics": "nDCG(rel=2)@5"}, "takes no"),
        ({"metrics": "P(rel=6)"}, "above 1 and at most 5"),
        ({"relevant": 1}, "above 1 and at most 5"),
    ],
)
def test_a_metric_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(relgauge.InputError, match=message):
        relgauge.evaluate(arm({"q": "a"}), labels=labels_of({"q": {"a": 5}}), **options)


@given(
    st.lists(st.sampled_from([np.nan, np.nan, 1.0, 2.0, 4.0, 5.0]), min_size=4, max_size=4),
    st.tuples(*[st.lists(st.integers(0, 3), unique=True, max_size=4)] * 2),
    st.sampled_from([name for name in DEFINITIONS if name != "Judged"]),
    st.integers(1, 5),
)
@settings(max_examples=150)
def test_bounds_hold_whatever_the_missing_labels_are(grades, orders, family, cutoff):
    (metric,), grades = parse_metrics(f"{family}@{cutoff}"), np.array(grades)
    both = [Lists(np.zeros(len(o), int), np.arange(1, len(o) + 1), np.array(o, int), np.zeros(1, int)) for o in orders]

    def labelled(grades):
        known = ~np.isnan(grades)
        return Labels(grades, known, np.zeros(known.sum(), int), grades[known], np.array([(~known).sum()]))

    low, estimate, high = score_lists(metric, both[0], labelled(grades))
    least, most = bound_difference(metric, *both, labelled(grades))
    assert low <= estimate + 1e-12 <= high + 2e-12
    for filling in product([1, 3, 4, 5], repeat=np.isnan(grades).sum()):
        filled = grades.copy()
        filled[np.isnan(grades)] = filling
        first, second = (score_lists(metric, lists, labelled(filled))[1] for lists in both)
        assert low - 1e-12 <= first <= high + 1e-12
        assert least - 1e-12 <= first - second <= most + 1e-12
