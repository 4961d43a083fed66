import json
import os
import shutil
from pathlib import Path

import polars as pl
import pytest
from experiments import shop

import relgauge
from relgauge import InputError
from relgauge.cli import main

RELEASED = Path(__file__).parents[1] / "released/0.2"


@pytest.fixture
def runs():
    """A corrected run of version 0.2, then new ones on other queries."""
    shutil.copytree(RELEASED / "run", "runs/old")
    os.utime("runs/old/state/run.json", (1_700_000_000, 1_700_000_000))
    control, treatment, labels = shop(noise=(1, 2))
    relgauge.compare(control, treatment, labels=labels, k=10, out="runs/z <b>first")
    relgauge.compare(treatment.reverse(), control.reverse(), labels=labels, k=10, out="runs/a/second")
    fewer = [arm.filter(pl.col("query") != arm["query"][0]) for arm in (control, treatment, control)]
    relgauge.compare(*fewer, labels=labels, k=10, out="runs/third")


def test_runs_are_listed_by_date_with_their_changes_and_audits(runs, capsys):
    found = relgauge.history("runs")
    assert [(run.name.split("-")[0], run.final.verdict, run.changed) for run in found.runs] == [
        ("old", "harmed", []),
        ("z <b>first", "harmed", ["judge", "queries", "k"]),
        ("a/second", "improved", []),
        ("third/1", "harmed", ["queries"]),
        ("third/2", "no_harm", []),
    ]
    corrected = json.loads((RELEASED / "run/corrected.json").read_bytes())
    assert found.runs[0].date.startswith("2023-11-14")
    assert found.table.row(0, named=True)["lift"] == corrected["lift"]
    assert found.table.row(0, named=True)["judge_lift"] == corrected["uncorrected"]["lift"]
    (record,) = found.judges
    assert (record.audits, record.mean_bias, record.verdicts_changed) == (1, corrected["bias"]["delta"], 0)
    assert [run.changed for run in relgauge.history("runs", last=2).runs] == [["queries"], []]

    assert main(["history", "runs", "--out", "pages/history.html"]) == 0
    printed, page = capsys.readouterr().out, Path("pages/history.html").read_text()
    assert "harmed *" in printed and "Changed here: queries (now 199)" in printed and "0.006 too high" in printed
    assert "<b>first" not in page and 'href="../runs/z%20%3Cb%3Efirst/report.html"' in page
    assert page.count("<circle") == 6  # the corrected run has the judge's point too
    assert main(["history", "runs", "--out", "history.csv", "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["runs"]) == pl.read_csv("history.csv").height == 5


def test_the_same_queries_in_an_old_and_a_new_run_are_no_change():
    shutil.copytree(RELEASED / "run", "runs/old")
    arms = (RELEASED / f"{name}.csv" for name in ("control", "treatment"))
    relgauge.compare(*arms, labels=RELEASED / "run/labels.csv", k=3, out="runs/new")
    assert relgauge.history("runs").runs[1].changed == ["judge", "judge_error"]


def test_evaluations_are_followed_by_metric_with_whose_scores_they_are():
    control, treatment, labels = shop(noise=(1, 2))
    texts = labels.select(id="query", text="the text of " + pl.col("query")).unique()
    first = relgauge.evaluate(control, labels=labels, metrics=["nDCG@10", "P@5"], out="runs/1")
    relgauge.evaluate(control, treatment, labels=labels, queries=texts, metrics=["nDCG@10"], out="runs/2")
    relgauge.evaluate(control, judged=labels, metrics=["P@5"], out="runs/3")
    relgauge.evaluate(control, labels=labels.head(2000), judged=labels, metrics=["P@5"], out="runs/4")
    relgauge.evaluate(control, labels=labels.sample(fraction=0.9, seed=0), metrics=["P@5"], out="runs/5")
    found = relgauge.history("runs", out="history.html")
    assert [(run.metric, run.arms, run.by_model, run.score_exact, run.changed) for run in found.runs] == [
        ("nDCG@10", 1, False, True, []),
        ("nDCG@10", 2, False, True, []),
        ("P@5", 1, True, True, []),
        ("P@5", 1, True, True, ["judge"]),
        ("P@5", 1, False, False, ["judge"]),
    ]
    assert all(text in str(found) for text in ("best of 2", "^ a model's score", "~ an estimate"))
    assert Path("history.html").read_text().count("<svg") == 2
    precision = relgauge.history("runs", metric="P@5").runs
    assert [run.name for run in precision] == ["1", "3", "4", "5"]
    assert precision[0].score.value == first.metrics[1].value


@pytest.mark.parametrize("damage", ["", "[]", '{"verdict": 1}'])
def test_a_damaged_run_is_named_and_the_rest_are_shown(damage):
    for name in ("good", "bad"):
        shutil.copytree(RELEASED / "run", f"runs/{name}")
    Path("runs/bad/result.json").write_text(damage)
    assert "could not be read: bad." in str(relgauge.history("runs"))
    assert [run.name for run in relgauge.history("runs/good").runs] == ["good"]
    with pytest.raises(InputError, match="no run that can be read"):
        relgauge.history("runs/bad")
