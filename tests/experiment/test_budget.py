from pathlib import Path

import polars as pl
import pytest
from experiments import TitleReader, catalogue, judge, shop

import relgauge
from relgauge.judges.protocol import JudgeSpec


@pytest.mark.parametrize("budget", [1, 2, 7, 300])
def test_a_budget_is_kept_and_its_interval_holds_the_full_answer(budget):
    control, treatment, labels = shop(noise=(1, 2))
    full = relgauge.compare(control, treatment, labels=labels, k=10)
    result = relgauge.compare(control, treatment, labels=labels, k=10, budget=budget)
    assert budget - 1 <= result.labels_used <= budget
    assert result.ci_low < full.delta < result.ci_high
    assert not result.passed
    assert result.to_json()


def test_a_budget_that_covers_every_moved_pair_is_exact():
    control, treatment, labels = shop()
    treatment = pl.concat([control.head(1500), treatment.slice(1500)])
    full = relgauge.compare(control, treatment, labels=labels, k=10)
    for budget in (full.pairs_moved, full.pairs_moved + 50, 10**9):
        result = relgauge.compare(control, treatment, labels=labels, k=10, budget=budget)
        assert (result.delta, result.se) == pytest.approx((full.delta, full.se), abs=1e-12)
        assert result.lift_low <= full.lift <= result.lift_high
        assert ("are guesses" in " ".join(result.notes)) == (budget == full.pairs_moved)


@pytest.mark.parametrize("spending", [{"budget": 500}, {"mde": "1%"}])
def test_identical_arms_need_no_label(spending):
    control, _, labels = shop()
    result = relgauge.compare(control, control, items=catalogue(labels), judge=judge(), **spending)
    assert (result.verdict, result.labels_used, result.delta, result.control) == ("no_harm", 0, 0, None)


def test_more_budget_extends_the_draw_and_row_order_does_not_matter(capsys):
    control, treatment, labels = shop()
    options = {"items": catalogue(labels), "judge": judge(), "k": 10}
    small = relgauge.compare(control, treatment, budget=300, **options)
    assert "labels are needed" in capsys.readouterr().err
    large = relgauge.compare(control, treatment, budget=600, **options)
    assert small.labels.join(large.labels, on=["query", "item_id"], how="anti").is_empty()
    shuffled = [table.sample(fraction=1, shuffle=True, seed=0) for table in (control, treatment)]
    assert relgauge.compare(*shuffled, budget=600, **options).delta == large.delta
    assert relgauge.compare(control, treatment, budget=600, seed=1, **options).delta != large.delta


def test_an_mde_spends_what_it_needs():
    control, treatment, labels = shop(1500)
    loose, tight, hopeless = (
        relgauge.compare(control, treatment, labels=labels, k=10, mde=mde) for mde in ("3%", "1.2%", "0.01%")
    )
    assert 0.015 < loose.mde <= 0.03
    assert 0.009 < tight.mde <= 0.012
    assert loose.labels_used < tight.labels_used < tight.pairs_moved / 2
    assert hopeless.labels_used >= hopeless.pairs_moved
    assert "cannot bring" in " ".join(hopeless.notes)


def test_a_small_segment_gets_its_floor():
    control, treatment, labels = shop(400)
    queries = control.select("query").unique().with_columns(rare=pl.col("query").str.ends_with("0"))
    log = queries.select("query", count=pl.when("rare").then(2).otherwise(1000))
    result = relgauge.compare(control, treatment, labels=labels, k=10, log=log, segments=queries, budget=1000)
    assert result.labels["query"].str.ends_with("0").sum() > 30


@pytest.mark.parametrize("options", [{}, {"budget": 200}, {"until": "verdict"}])
def test_a_dry_run_counts_the_labels_and_buys_none(options):
    control, treatment, labels = shop(60, noise=(1, 4))
    options |= {"items": catalogue(labels), "judge": judge(), "out": "run"}
    planned = relgauge.compare(control, treatment, **options, dry_run=True)
    assert not Path("run").exists()
    result = relgauge.compare(control, treatment, **options)
    assert result.labels_new == result.labels_used
    assert (planned.pairs > result.labels_used) if "until" in options else (planned.pairs == result.labels_used)


def test_reasons_are_asked_only_for_the_pairs_that_the_report_shows():
    class Explaining(TitleReader):
        def reasons(self, cases, grades):
            return [f"It is worth {grade} stars to this shopper." for grade in grades]

    control, treatment, labels = shop(60, noise=(1, 4))
    spec = JudgeSpec("explaining", {"kind": "explaining"}, lambda: Explaining(int), gives_reasons=True)
    options = {"items": catalogue(labels), "judge": spec}
    explained = relgauge.compare(control, treatment, **options, reasons=True, out="run").labels.drop_nulls("reason")
    assert 0 < explained["query"].n_unique() <= 10
    assert explained["reason"].str.extract(r"(\d)").cast(int).to_list() == explained["label"].to_list()
    assert "stars to this shopper" in Path("run/report.html").read_text()
    assert relgauge.compare(control, treatment, **options).labels["reason"].count() == explained.height
