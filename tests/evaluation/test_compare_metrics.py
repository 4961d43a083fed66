"""`compare --metrics`, and what else a comparison reports beside its verdict."""

from pathlib import Path

import polars as pl
import pytest
from experiments import arm, catalogue, judge, shop

import relgauge

METRICS = "sDCG nDCG@3 P@2 RR AP R@5 Irrelevant Judged NoResults"


@pytest.fixture(scope="module")
def files():
    return shop(queries=80, k=5, noise=(0.7, 2.0))


def test_metrics_are_those_of_evaluate_and_leave_the_verdict_alone(files):
    control, treatment, labels = files
    result = relgauge.compare(control, treatment, labels=labels, k=3, metrics=METRICS, out="run")
    plain = relgauge.compare(control, treatment, labels=labels, k=3)
    assert (result.delta, result.ci_low, result.pairs) == (plain.delta, plain.ci_low, plain.pairs)
    for role, lists in {"control": control, "treatment": treatment}.items():
        alone = relgauge.evaluate(lists, labels=labels, k=3, metrics=METRICS)
        assert [getattr(m, role) for m in result.metrics] == pytest.approx([m.value for m in alone.metrics])
        assert pl.read_csv("run/queries.csv")[f"AP {role}"].to_list() == pytest.approx(alone.per_query["AP"].to_list())
    sdcg = result.metrics[0]
    assert (sdcg.delta, sdcg.ci_low, sdcg.ci_high) == pytest.approx((result.delta, result.ci_low, result.ci_high))
    assert f"| nDCG@3 | {result.metrics[1].control:.4f} |" in Path("run/summary.md").read_text()


def test_a_models_labels_widen_each_metrics_interval(files):
    control, treatment, labels = files
    exact, allowing = (
        relgauge.compare(control, treatment, judged=labels, judge_error=error, metrics="sDCG nDCG P RR AP")
        for error in (0, None)
    )
    assert allowing.metrics[0].ci_low == pytest.approx(allowing.ci_low)
    assert all(wide.ci_low < narrow.ci_low for wide, narrow in zip(allowing.metrics, exact.metrics, strict=True))


def test_under_a_budget_a_metric_is_a_range_that_holds_its_value(files):
    control, treatment, labels = files
    whole, result = (
        relgauge.compare(control, treatment, labels=labels, metrics="nDCG@5 P RR AP R", budget=budget)
        for budget in (None, 200)
    )
    assert result.labels_used <= 200
    for true, found in zip(whole.metrics, result.metrics, strict=True):
        assert true.exact and not found.exact and f"{found.control:.4f}" not in result.summary()
        for name in ("control", "treatment", "delta"):
            low, high = getattr(found, f"{name}_bounds")
            assert low <= getattr(true, name) <= high
    with pytest.raises(relgauge.InputError, match="label only the top 3"):
        relgauge.compare(control, treatment, labels=labels, k=3, metrics="AP", budget=200)


def test_a_judge_grades_the_deeper_results_and_a_dry_run_counts_them(files):
    control, treatment, labels = files
    options = {"items": catalogue(labels), "judge": judge(), "k": 2, "metrics": "P@5"}
    planned = relgauge.compare(control, treatment, **options, dry_run=True)
    result = relgauge.compare(control, treatment, **options)
    assert result.metrics[0].exact
    assert planned.pairs == result.labels_new == pl.concat([control, treatment]).n_unique("item_id")


def test_all_treatments_share_one_ideal_list():
    control, first, second, labels = shop(queries=40, k=3, noise=(2, 1, 0.1))
    results = relgauge.compare(control, first, second, items=catalogue(labels), judge=judge(), metrics="nDCG@3")
    one, other = (result.metrics[0].control for result in results.treatments)
    assert one == pytest.approx(other)


def test_wins_and_overlap_are_reported_without_being_asked_for():
    control, treatment = arm({"won": "ba", "same": "ab", "lost": "ab"}), arm({"won": "ab", "same": "ab", "lost": "bc"})
    grades = pl.DataFrame({"item_id": ["a", "b", "c"], "label": [5, 2, 1]})
    result = relgauge.compare(control, treatment, labels=control.select("query").unique().join(grades, how="cross"))
    assert "Won, tied, lost  1 / 1 / 1" in result.summary() and "Jaccard 0.78" in result.markdown()
    assert result.per_query["jaccard"].to_list() == pytest.approx([1 / 3, 1, 1])


def test_tied_scores_can_be_ordered_as_by_trec_eval():
    tied = pl.DataFrame({"query": "q", "item_id": ["a", "b"], "score": 1.0})
    labels = pl.DataFrame({"query": "q", "item_id": ["a", "b"], "label": [5, 1]})
    for ties, best_first in {"file": 1, "trec_eval": 0}.items():
        assert relgauge.compare(tied, tied, labels=labels, metrics="P@1", ties=ties).metrics[0].control == best_first
        assert relgauge.evaluate(tied, labels=labels, metrics="P@1", ties=ties).metrics[0].value == best_first
