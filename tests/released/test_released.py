"""What users stored with a release still opens. Release 0.2 wrote the folder 0.2, from labels made by rule."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import relgauge

ARMS = "control.csv", "treatment.csv"
JUDGE = {"items": "items.csv", "judge": "judge", "precision": "float32", "k": 3}


@pytest.fixture(autouse=True)
def released(tmp_path):
    shutil.copytree(Path(__file__).parent / "0.2", tmp_path, dirs_exist_ok=True)


def stored(name):
    return json.loads(Path(name).read_text())


def test_the_stored_labels_of_a_trained_judge_are_reused():
    result = relgauge.compare(*ARMS, **JUDGE)
    assert (result.labels_used, result.labels_new) == (107, 0)
    assert result.delta == pytest.approx(stored("run/result.json")["delta"], abs=1e-12)


def test_a_trained_judge_gives_the_same_scores():
    shutil.rmtree("home")
    before = pl.read_csv("run/labels.csv").head(12)
    now = relgauge.label(before.select("query", "item_id"), items="items.csv", judge="judge", precision="float32")
    both = now.labels.join(before, on=["query", "item_id"])
    assert now.labels_new == both.height == 12
    assert both["score"].to_list() == pytest.approx(both["score_right"].to_list(), abs=1e-3)


def test_a_run_is_corrected_by_its_audit_and_answers():
    before, result = stored("run/corrected.json"), relgauge.correct("run")
    assert (result.verdict, result.human_labels) == ("harmed", 40)
    assert result.delta == pytest.approx(before["delta"], abs=1e-9)


def test_an_audit_is_extended_and_survives_a_rerun():
    sent = pl.read_csv("run/audit.csv")["pair"].to_list()
    relgauge.compare(*ARMS, **JUDGE, out="run")
    assert relgauge.audit("run", size=60).added == 20
    assert pl.read_csv("run/audit.csv")["pair"].to_list()[:40] == sent
    assert relgauge.correct("run").human_labels == 40


def test_a_trained_judges_labels_read_back_as_they_were_judged():
    first = relgauge.compare(*ARMS, **JUDGE, out="again")
    again = relgauge.compare(*ARMS, labels="again/labels.csv")
    assert "as_judged" in pl.read_csv("again/labels.csv").columns
    assert (again.lift, again.notices) == (pytest.approx(first.lift), [])


@pytest.mark.parametrize("pattern", ["validated/validation.json", "home/validations-v1/*.json"])
def test_a_validation_gives_fitness_and_leaves_the_allowance(pattern):
    result = relgauge.compare(*ARMS, **JUDGE, validation=next(Path().glob(pattern)))
    assert (result.validation.fit_to_gate, result.label_error.basis, result.margin) == (True, "default", 0.005)
