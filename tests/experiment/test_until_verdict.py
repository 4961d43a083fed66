import polars as pl
import pytest
from experiments import catalogue, judge, shop
from hypothesis import given
from hypothesis import strategies as st

import relgauge
from relgauge.stats.sequential import plan_looks


@given(st.integers(1, 10**8), st.floats(0.001, 0.05))
def test_the_looks_spend_exactly_alpha(labels, alpha):
    looks = plan_looks(labels, alpha)
    assert sum(look.alpha for look in looks) == pytest.approx(alpha)
    assert [look.labels for look in looks] == sorted({look.labels for look in looks})
    assert looks[-1].labels == labels


def test_a_clear_effect_stops_early_for_each_treatment(capsys):
    control, worse, better, labels = shop(400, noise=(1.5, 6, 0.1))
    both = relgauge.compare(control, worse, better, items=catalogue(labels), judge=judge(), until="verdict")
    assert [result.verdict for result in both.treatments] == ["harmed", "improved"]
    for result, treatment in zip(both.treatments, (worse, better), strict=True):
        assert result.stopped_early
        assert result.labels_used < result.pairs / 4
        assert result.ci_low < relgauge.compare(control, treatment, labels=labels).delta < result.ci_high
    assert "150 labels: lift" in capsys.readouterr().err


def test_it_stops_when_more_labels_cannot_settle_the_verdict():
    control, treatment, labels = shop(2000)
    result = relgauge.compare(control, treatment, judged=labels, until="verdict")
    assert (result.verdict, result.advice.cause) == ("inconclusive", "judge_error")
    assert result.labels_used < result.pairs / 3


def test_a_budget_caps_it():
    control, treatment, labels = shop(400)
    result = relgauge.compare(control, treatment, labels=labels, until="verdict", budget=700)
    assert (result.labels_used, result.stopped_early) == (pytest.approx(700, abs=1), False)


@pytest.mark.parametrize("seed", range(4))
def test_a_gain_overall_does_not_hide_a_harmed_segment(seed):
    control, better, worse, labels = shop(600, noise=(2, 0.1, 5))
    rare = pl.col("query").str.ends_with("7")
    treatment = pl.concat([better.filter(~rare), worse.filter(rare)])
    options = {"labels": labels, "until": "verdict", "seed": seed}
    alone = relgauge.compare(control, treatment, **options)
    result = relgauge.compare(control, treatment, segments=control.select("query", rare=rare), **options)
    assert (alone.passed, result.verdict, result.passed) == (True, "improved", False)
    assert result.labels_used > alone.labels_used
