import numpy as np
import polars as pl
import pytest
from experiments import catalogue, judge, shop

import relgauge
from relgauge import InputError

CONTROL, TREATMENT, LABELS = shop(600)
SEGMENTS = (
    CONTROL.select("query")
    .unique()
    .with_columns(changed=pl.col("query").str.contains("[0-1]$"), unrelated=pl.col("query").str.contains(" [1-3]"))
)


def test_size_and_mde_are_each_others_inverse():
    run = relgauge.compare(CONTROL, TREATMENT, items=catalogue(LABELS), judge=judge(), k=10, judge_error=0, out="run")
    fourfold = relgauge.power("run", size=2400, rate=10, human_price=0.5, machine_price=3.6)
    assert (fourfold.mde, fourfold.labels) == pytest.approx((run.mde / 2, 4 * run.pairs))
    assert fourfold.minutes == pytest.approx(fourfold.labels / 600)
    assert [cost.per_label for cost in fourfold.costs] == pytest.approx([0.5, 0.0001])
    assert relgauge.power(run, mde=fourfold.mde).size == pytest.approx(2400, abs=1)
    assert relgauge.power("run").minutes > 0
    assert 0.02 < fourfold.aa_false_alarms < 0.07

    row, sigma = fourfold.sensitivity[0], run.per_query["control"].std()
    assert (row.sigma, row.mde) == pytest.approx((sigma, run.mde))
    assert row.two_sample_mde == pytest.approx(2.801585 * np.sqrt(2 * sigma**2 / 600) / run.control)


def test_design_effects_show_the_way_to_stratify():
    changed = pl.col("query").str.contains("[0-1]$")
    treatment = pl.concat([TREATMENT.filter(changed), CONTROL.filter(~changed)])
    relgauge.compare(CONTROL, treatment, labels=LABELS, k=10, out="run")
    result = relgauge.power("run", segments=SEGMENTS)
    effects = {tuple(effect.by): effect.paired_neyman for effect in result.design_effects}
    assert effects["changed",] == pytest.approx(0.2, abs=0.02)
    assert effects["unrelated",] == pytest.approx(1, abs=0.05)
    assert "changed x unrelated" in result.summary()


def test_a_logs_run_predicts_the_error_and_the_labels_of_a_sample():
    log = SEGMENTS.select(pl.col("query").sort(), count=pl.Series(np.ceil(3000 / np.arange(1, 601))))
    relgauge.compare(CONTROL, TREATMENT, labels=LABELS, k=10, log=log, out="run")
    plan = relgauge.power("run", size=1000)
    drawn = relgauge.compare(CONTROL, TREATMENT, labels=LABELS, k=10, sample=relgauge.sample(log, size=1000).table)
    assert (plan.labels, plan.mde) == pytest.approx((drawn.labels_used, drawn.mde), rel=0.12)


def test_budgeted_and_unchanged_runs():
    run = relgauge.compare(CONTROL, TREATMENT, labels=LABELS, k=10, budget=1000, out="run")
    assert f"--budget {4 * run.labels_used}" in " ".join(relgauge.power("run", size=2400).summary().split())
    relgauge.compare(CONTROL, CONTROL, labels=LABELS, out="same")
    with pytest.raises(InputError, match="do not vary"):
        relgauge.power("same")


def test_a_sparse_change_needs_a_sample_that_meets_it():
    treatment = pl.concat([TREATMENT.head(300), CONTROL.slice(300)])
    run = relgauge.compare(CONTROL, treatment, labels=LABELS, k=10, out="run")
    assert relgauge.power(run, size=60).mde > 1.3 * run.mde * 10**0.5
    for options in ({"mde": "1e-200%"}, {"rate": float("nan")}, {"human_price": float("inf")}):
        with pytest.raises(InputError):
            relgauge.power(run, **options)


@pytest.mark.parametrize(
    ("cause", "options"),
    [
        ("judge_error", {"judged": LABELS}),
        ("label_noise", {"labels": LABELS, "log": SEGMENTS.select("query", count=pl.int_range(600, 0, -1) ** 2)}),
        ("unmeasured", {"labels": LABELS.filter(pl.int_range(pl.len()) % 30 > 0)}),
    ],
)
def test_power_does_not_promise_what_more_queries_cannot_give(cause, options):
    run = relgauge.compare(CONTROL, TREATMENT, k=10, out="run", **options)
    assert relgauge.power(run, size=run.draws).mde == pytest.approx(run.mde)
    plan = relgauge.power(run, mde="0.25%")
    assert (plan.limit.cause, plan.mde) == (cause, pytest.approx(1.1 * plan.limit.mde, rel=0.01))
    assert 0.0025 < plan.limit.mde < relgauge.power(run, size=10**9).mde
    assert plan.summary().startswith("No number of queries can detect a lift of 0.25%")
    assert relgauge.power(run, mde=2 * plan.limit.mde).mde <= 2 * plan.limit.mde
