"""Leaderboards, from `evaluate` and from `compare`, and the folders of runs that they read."""

from pathlib import Path

import polars as pl
import pytest
from experiments import catalogue, judge, shop
from scipy.stats import ttest_rel
from statsmodels.stats.multitest import multipletests

import relgauge

NOISE = {"best": 0.5, "close": 0.52, "fair": 0.8, "poor": 2.0, "control": 1.0}


@pytest.fixture
def labels():
    *arms, labels = shop(queries=80, k=5, noise=NOISE.values())
    Path("runs").mkdir()
    Path("runs/README.md").write_text("Five rankers.")
    for name, lists in zip(NOISE, arms, strict=True):
        lists.write_csv(f"runs/{name}.csv")
    return labels


def group(standings):
    return {standing.name for standing in standings if standing.in_best_group}


@pytest.mark.parametrize("metric", ["sDCG@5", "nDCG@3", "Irrelevant@5"])
def test_the_marks_are_holm_corrected_paired_tests_against_the_leader(labels, metric):
    board = relgauge.evaluate("runs", labels=labels, metrics=metric)
    leader, *others = (board.per_query.filter(arm=standing.name)[metric] for standing in board.arms)
    expected = multipletests([ttest_rel(leader, other).pvalue for other in others], method="holm")[1]
    assert [standing.p_value for standing in board.arms[1:]] == pytest.approx(expected)
    assert [standing.in_best_group for standing in board.arms] == [True, *(expected >= 0.05)]
    assert board.arms[-1].name == "poor" and "best" in group(board.arms)


@pytest.mark.parametrize("source", ["labels", "judged"])
def test_compare_ranks_its_treatments_as_evaluate_does(labels, source):
    board = relgauge.evaluate("runs", **{source: labels})
    compared = relgauge.compare("runs/control.csv", "runs", **{source: labels}, out="run")
    assert [(s.name, s.p_value, s.sdcg) for s in compared.leaderboard] == [
        (s.name, pytest.approx(s.p_value), pytest.approx(s.metrics[0].value)) for s in board.arms
    ]
    assert pl.read_csv("run/leaderboard.csv")["arm"].to_list() == [standing.name for standing in board.arms]
    assert len(compared.summary().splitlines()) < 22
    assert relgauge.compare("runs", **{source: labels}).leaderboard == compared.leaderboard


def test_a_models_labels_rule_out_fewer_arms(labels):
    exact = relgauge.evaluate("runs", judged=labels, judge_error=0)
    allowing = relgauge.evaluate("runs", judged=labels, judge_error=0.6)
    assert group(exact.arms) == group(relgauge.evaluate("runs", labels=labels).arms)
    assert group(exact.arms) < group(allowing.arms)


def test_a_blind_judge_rules_out_no_arm(labels):
    blind = {"items": catalogue(labels), "judge": judge("blind", lambda grade: 5 if grade < 5 else 4)}
    board, compared = relgauge.evaluate("runs", **blind), relgauge.compare("runs", **blind)
    assert group(board.arms) == group(compared.leaderboard) == {*NOISE}
    assert "may be blind" in board.headline and "may be blind" in compared.headline


def test_an_arm_is_not_ruled_out_for_results_that_have_no_label(labels):
    new = pl.read_csv("runs/poor.csv").with_columns(item_id=pl.format("unseen-{}", pl.int_range(pl.len())))
    new.write_csv("runs/new.csv")
    board, compared = relgauge.evaluate("runs", labels=labels), relgauge.compare("runs", labels=labels)
    assert "new" in group(board.arms) & group(compared.leaderboard) and board.arms[0].name != "new"
    assert not next(standing for standing in compared.leaderboard if standing.name == "new").exact


def test_an_arm_is_not_ruled_out_for_queries_that_it_lacks(labels):
    pl.read_csv("runs/poor.csv").head(100).write_csv("runs/poor.csv")
    assert "poor" in group(relgauge.evaluate("runs", labels=labels).arms)
    assert "poor" in group(relgauge.compare("runs", labels=labels).leaderboard)
    assert "poor" not in group(relgauge.evaluate("runs", labels=labels, absent="empty").arms)


def test_a_budget_keeps_the_best_in_the_group_and_shows_no_exact_level(labels):
    compared = relgauge.compare("runs", labels=labels, budget=150)
    assert "best" in group(compared.leaderboard) and not any(standing.exact for standing in compared.leaderboard)
    assert pl.Series([standing.sdcg for standing in compared.leaderboard]).is_sorted(descending=True)


def test_tied_arms_share_a_rank_and_names_stay_distinct(labels):
    for folder in ("old", "new"):
        Path(folder).mkdir()
        pl.read_csv("runs/fair.csv").write_csv(f"{folder}/run.csv")
    board = relgauge.evaluate("old/run.csv", "new/run.csv", "runs/poor.csv", labels=labels)
    assert [(s.rank, s.name) for s in board.arms] == [(1, "new/run"), (1, "old/run"), (3, "runs/poor")]


def test_a_folder_of_parts_is_one_arm_and_a_table_may_hold_many(labels):
    lists = pl.read_csv("runs/fair.csv")
    Path("parts").mkdir()
    for number in (0, 1):
        lists.gather_every(2, number).write_parquet(f"parts/part-{number}.parquet")
    assert relgauge.evaluate("parts", labels=labels).metrics == relgauge.evaluate(lists, labels=labels).metrics
    table = pl.concat(pl.read_csv(f"runs/{name}.csv").with_columns(arm=pl.lit(name)) for name in NOISE)
    chosen = relgauge.evaluate(table, labels=labels, arms=["poor", "best"])
    assert [standing.name for standing in chosen.arms] == ["best", "poor"]


def test_compare_needs_to_know_a_folders_control(labels):
    Path("runs/control.csv").rename("runs/live.csv")
    with pytest.raises(relgauge.InputError, match="Say which is the control"):
        relgauge.compare("runs", labels=labels)
    result = relgauge.compare("runs", arms=["live", "poor"], labels=labels)
    assert (result.control_name, result.name, result.verdict) == ("live", "poor", "harmed")


def test_twenty_trec_runs_fit_one_screen(data):
    runs, labels = data / "trec-dl-2021/runs", {"labels": data / "trec-dl-2021/human.parquet", "scale": "0-3"}
    board, compared = relgauge.evaluate(runs, **labels), relgauge.compare(runs / "p_bm25.parquet", runs, **labels)
    assert group(board.arms) == group(compared.leaderboard) == {"pash_f1", "pash_f3"}
    assert max(len(result.summary().splitlines()) for result in (board, compared)) < 35


def test_no_run_of_a_folder_is_merged_or_dropped_unseen(labels):
    Path("runs/failed.csv").touch()
    with pytest.raises(relgauge.InputError, match=r"failed\.csv is empty"):
        relgauge.evaluate("runs", labels=labels)
    for folder, names in {"logs": ("old", "new"), "days": ("day-1", "day-2")}.items():
        Path(folder).mkdir()
        for name, run in zip(names, ("poor", "best"), strict=True):
            pl.read_csv(f"runs/{run}.csv").with_columns(search_id=pl.lit(name)).write_csv(f"{folder}/{name}.csv")
    assert [standing.name for standing in relgauge.evaluate("logs", labels=labels).arms] == ["new", "old"]
    assert "one arm in 2 parts" in " ".join(relgauge.evaluate("days", labels=labels).notes)


def test_the_leaderboard_of_a_comparison_names_a_harmed_segment(labels):
    control, poor = pl.read_csv("runs/control.csv"), pl.read_csv("runs/poor.csv")
    segments = control.select(pl.col("query").unique(maintain_order=True)).with_columns(shelf=pl.int_range(80) // 40)
    pl.concat([poor.head(200), control.tail(200)]).write_csv("half.csv")
    summary = relgauge.compare(
        "runs/control.csv", "half.csv", "runs/best.csv", labels=labels, segments=segments
    ).summary()
    assert "1 segment harmed" in summary and "harmed shelf '0'" in " ".join(summary.split())
