"""`evaluate` on one arm: what it reports, what it leaves open, and the files that it writes."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from experiments import arm, catalogue, judge, shop

import relgauge
from relgauge.analysis.evaluation.folder import open_evaluation
from relgauge.cli import main


@pytest.fixture(scope="module")
def files():
    return shop(queries=60, k=5)


def test_its_sdcg_is_that_of_compare_under_a_log_and_by_segment(files):
    control, treatment, labels = files
    log = pl.DataFrame({"query": [f"query {n}" for n in range(60)], "count": [600 // n for n in range(1, 61)]})
    result = relgauge.evaluate(control, labels=labels, log=log)
    compared = relgauge.compare(control, treatment, labels=labels, log=log)
    main_metric = result.metrics[0]
    assert (main_metric.name, main_metric.value) == ("sDCG@5", pytest.approx(compared.control))
    assert main_metric.ci_low < main_metric.value < main_metric.ci_high
    assert sum(s.share * s.metrics[0].value for s in result.segments) == pytest.approx(compared.control)
    losses = compared.per_query.sort(pl.col("share") * (pl.col("control") - 1))
    assert [query.query for query in result.worst_queries[:3]] == losses["query"][:3].to_list()


def test_a_score_that_needs_a_missing_label_is_a_range_everywhere(files):
    control, _, labels = files
    whole = relgauge.evaluate(control, labels=labels, metrics="sDCG P nDCG RR AP R")
    result = relgauge.evaluate(control, labels=labels.gather_every(2), metrics="sDCG P nDCG RR AP R Judged", out="run")
    *open_ones, judged = result.metrics
    assert judged.exact and not any(metric.exact for metric in open_ones)
    for metric, true in list(zip(open_ones, whole.metrics, strict=True))[:2]:
        assert metric.ci_low < metric.low < true.value < metric.high < metric.ci_high
    for text in (result.summary(), Path("run/summary.md").read_text(), Path("run/report.html").read_text()):
        assert f"{open_ones[1].low:.3f} to {open_ones[1].high:.3f}" in text
        assert f"{open_ones[1].value:.4f}" not in text
    assert pl.read_csv("run/metrics.csv")["P@5", "P@5 low"].row(0) == (None, open_ones[1].low)
    assert result.per_query["P@5"].has_nulls()


def test_a_query_that_the_arm_lacks_is_unmeasured_unless_an_option_says_what_it_means():
    lists = arm({"found": "a", "unlabelled": "a"})
    labels = pl.DataFrame({"query": ["found", "lost"], "item_id": "a", "label": 5})
    settings = {"labels": labels, "metrics": "P@1", "unlabelled": "lowest"}
    plain = relgauge.evaluate(lists, **settings)
    assert "1 query has no label at all" in plain.summary() and "No arm has 1 of the labelled" in plain.summary()
    for absent, bounds in {"bound": (0.5, 1), "empty": (0.5, 0.5), "skip": (1, 1)}.items():
        (found,) = relgauge.evaluate(lists, labelled_queries=True, absent=absent, **settings).metrics
        assert (found.low, found.high) == bounds


def test_a_judges_level_is_marked_as_the_judges(files):
    control, _, labels = files
    planned = relgauge.evaluate(control, items=catalogue(labels), judge=judge(), out="run", dry_run=True)
    assert planned.pairs == 300 and not Path("run").exists()
    result = relgauge.evaluate(control, items=catalogue(labels), judge=judge(), out="run")
    worst = control.filter(query=result.worst_queries[0].query)["item_id"]
    assert all(f"|{item}<" in Path("run/report.html").read_text() for item in worst)
    assert (result.whose, result.unreliable, result.labels_new) == ("judge", None, 300)
    assert result.metrics[0].value == relgauge.evaluate(control, labels=labels).metrics[0].value
    assert result.headline.startswith("By the judge's grades") and "only within one run" in " ".join(result.notes)
    assert pl.read_csv("run/metrics.csv")["graded_by"].to_list() == ["judge"]
    assert relgauge.evaluate(control, labels="run/labels.csv").whose == "judge"


def test_a_blind_judge_is_flagged(files):
    control, _, labels = files
    result = relgauge.evaluate(control, items=catalogue(labels), judge=judge("blind", lambda _: 5))
    assert result.headline.startswith("Do not rely on these scores. The judge may be blind")


def test_a_judge_fills_in_for_people_and_its_offset_is_removed(files):
    control, _, labels = files
    labels = labels.with_columns(pl.col("label").clip(2, 5))
    people, harsh = labels.gather_every(2), judge("harsh", lambda grade: max(grade - 1, 1))
    result = relgauge.evaluate(control, labels=people, items=catalogue(labels), judge=harsh, metrics="sDCG nDCG@5")
    assert result.whose == "judge" and all(metric.exact for metric in result.metrics)
    assert result.metrics[0].value == pytest.approx(relgauge.evaluate(control, labels=labels).metrics[0].value)


def test_several_raters_put_an_item_into_the_ideal_list_once():
    labels = pl.DataFrame({"query": "q", "item_id": ["a", "a", "b", "b"], "label": [5, 3, 5, 5], "rater": [1, 2, 1, 2]})
    found = relgauge.evaluate(arm({"q": "a"}), labels=labels, metrics="nDCG R").metrics
    assert [metric.value for metric in found] == pytest.approx([3 / (4 + 3 / np.log2(3)), 0.5])


def test_a_personalised_arm_scores_the_mean_of_each_querys_lists():
    lists = arm({"1": "a", "2": "a", "3": "b", "4": "b"}).with_columns(
        search_id="query", query=pl.Series(["q", "q", "q", "r"])
    )
    labels = pl.DataFrame({"query": ["q", "q", "r"], "item_id": ["a", "b", "b"], "label": [5, 1, 5]})
    assert relgauge.evaluate(lists, labels=labels, metrics="P@1").per_query["P@1"].to_list() == [
        pytest.approx(2 / 3),
        1,
    ]


def test_the_folder_opens_again_and_is_listed_by_history(files, capsys):
    control, treatment, labels = files
    for name, table in {"a": control, "b": treatment, "labels": labels}.items():
        table.write_csv(f"{name}.csv")
    Path("relgauge.toml").write_text('labels = "labels.csv"\nmetrics = ["nDCG@3", "P@3"]\n')
    assert main(["evaluate", "a.csv", "--out", "runs/one", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["config"]["options"]["metrics"] == [metric["name"] for metric in printed["metrics"]]
    stored = open_evaluation("runs/one")
    assert stored.result == printed
    assert stored.scores["nDCG@3"].mean() == pytest.approx(printed["metrics"][0]["value"])

    board = relgauge.evaluate("a.csv", "b.csv", out="runs/both")
    past = relgauge.history("runs").runs
    assert [(run.kind, run.ranker, run.score.value) for run in past] == [
        ("evaluation", "a", printed["metrics"][0]["value"]),
        ("leaderboard", board.arms[0].name, board.arms[0].metrics[0].value),
    ]


@pytest.mark.parametrize("name", ["scores.csv", "scores.md", "scores.html"])
def test_an_export_replaces_only_an_earlier_export(files, name):
    control, _, labels = files
    Path(name).write_text("query,item_id,label\nq,a,5\n")
    with pytest.raises(relgauge.InputError, match="is not replaced"):
        relgauge.evaluate(control, labels=labels, out=name)
    Path(name).unlink()
    for metric in ("P@1", "RR@2"):
        relgauge.evaluate(control, labels=labels, metrics=metric, out=name)
    assert "RR@2" in Path(name).read_text() and [file.name for file in Path().glob("scores*")] == [name]


def test_users_text_stays_text():
    query = "=1+1 <script>x</script> [a](b) @team | \x1b[2J"
    labels = pl.DataFrame({"query": [query, "other"], "item_id": "a", "label": [1, 5]})
    result = relgauge.evaluate(arm({query: "a", "other": "a"}), labels=labels, out="run")
    assert "\x1b" not in repr(result) and "<script" not in Path("run/report.html").read_text() + result._repr_html_()
    assert r"\<script\>x\</script\> \[a\](b) @&#8203;team \|" in result.markdown()
    assert ",'=1+1" in Path("run/queries.csv").read_text()
