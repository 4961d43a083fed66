import json
from itertools import permutations
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from judges.toys import paint
from scipy import stats
from sklearn.metrics import cohen_kappa_score, confusion_matrix

import relgauge
from relgauge import InputError
from relgauge.cli import main
from relgauge.judges.protocol import JudgeSpec
from relgauge.judges.validation import find_validation
from relgauge.stats import agreement


def world(queries=40, seed=0):
    """People's labels of eight items a query, and two arms that show five of them each."""
    rng = np.random.default_rng(seed)
    human = pl.DataFrame({"query": [f"thing {n // 8}" for n in range(8 * queries)]})
    human = human.with_columns(item_id=pl.format("i{}", pl.int_range(pl.len())), label=rng.integers(1, 6, human.height))
    ranked = (human.with_columns(rank=pl.int_range(1, 9).shuffle(seed + n).over("query")) for n in range(2))
    control, treatment = (arm.filter(pl.col("rank") <= 5).drop("label") for arm in ranked)
    return human, {"control": control, "treatment": treatment, "k": 5}


class Shrinking:
    """Reads the true label off the title, and gives it a chance of 0.7, with the rest on grade 3."""

    batch_pairs = 1000

    def grade(self, cases):
        grades = [len(case.fields["title"][0]) - 1 for case in cases for _ in case.queries]
        return (0.7 * np.eye(5)[grades] + 0.3 * np.eye(5)[2]).astype(np.float32)


def test_figures_match_scikit_learn_and_scipy_on_trec(data):
    folder, runs = data / "trec-dl-2019", ("UNH_bm25", "idst_bert_p1")
    sets, arms = sorted((folder / "llm").iterdir()), [folder / f"runs/{name}.run" for name in runs]
    result = relgauge.validate(
        folder / "qrels.human.txt", judged=sets, scale="0-3", control=arms[0], treatment=arms[1], k=10
    )

    def rows(path):
        return [line.split() for line in path.read_text().splitlines()]

    def labels(path):
        return {(query, item): int(float(label)) for query, _, item, label in rows(path)}

    def sdcg(grades, arm):
        lists, weights = {}, 1 / np.log2(np.arange(2, 12))
        for query, _, item, _, _, _ in sorted(
            rows(arm), key=lambda row: (row[0], float(row[4]), -int(row[3])), reverse=True
        ):
            lists.setdefault(query, []).append(item)
        gains = [[1 + grades[query, item] * 4 / 3 for item in items[:10]] for query, items in lists.items()]
        return np.array(gains) @ weights / weights.sum() / 5

    human = labels(folder / "qrels.human.txt")
    for found, path in zip(result.judges, sets, strict=True):
        judged = labels(path)
        ours, theirs = np.array([(label, judged[pair]) for pair, label in human.items()]).T
        true, seen = (np.array([sdcg(grades, arm) for arm in arms]) for grades in (human, judged))
        paired, levels = np.diff(seen - true, axis=0), (true.ravel().round(12), seen.ravel().round(12))
        assert found.confusion == confusion_matrix(ours, theirs).tolist()
        assert (found.qwk, found.accuracy, found.kendall_tau, found.spearman_rho, found.slope) == pytest.approx(
            (
                cohen_kappa_score(ours, theirs, weights="quadratic"),
                (ours == theirs).mean(),
                stats.kendalltau(*levels).statistic,
                stats.spearmanr(*levels).statistic,
                stats.linregress(true[1] - true[0], seen[1] - seen[0]).slope,
            ),
            abs=1e-9,
        )
        for error, values in ((found.query_error, seen - true), (found.paired_error, paired)):
            assert (error.mean, error.p10, error.p90) == pytest.approx(
                (values.mean(), *np.quantile(values, [0.1, 0.9]))
            )


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5)), min_size=1))
def test_qwk_is_scikit_learns(pairs):
    human, judged = zip(*pairs, strict=True)
    if len(set(human)) == 1:
        assert agreement.qwk(human, judged) is None
    else:
        expected = cohen_kappa_score(human, judged, weights="quadratic", labels=range(1, 6))
        assert agreement.qwk(human, judged) == pytest.approx(expected, abs=1e-12)


def test_intervals_hold_the_truth(monkeypatch):
    monkeypatch.setattr(agreement, "_RESAMPLES", (100, 100))
    rng = np.random.default_rng(0)

    def draw(queries):  # queries differ in their difficulty, and in the judge's bias
        query = np.repeat(np.arange(queries), 10)
        truth = rng.normal(size=queries)[query] + rng.normal(size=len(query))
        seen = truth + 0.6 * rng.normal(size=queries)[query] + rng.normal(size=len(query))
        return agreement.confusions(query, *(np.digitize(side, [-1, 0, 1.5]) for side in (truth, seen)), 4)

    truth, held = agreement.pair_figures(draw(100_000).sum(axis=0))["qwk"], []
    for cells in (draw(25) for _ in range(400)):
        whole = agreement.pair_figures(cells.sum(0))
        found = agreement.resample(lambda drawn, c=cells: agreement.pair_figures(c[drawn].sum(0)), whole, 25, rng)
        held.append(found["qwk"][0] <= truth <= found["qwk"][1])
    assert np.mean(held) >= 0.94


def test_intervals_over_many_queries_are_as_wide_as_the_figures_vary():
    rng = np.random.default_rng(0)

    def draw(queries=4000):
        human = rng.normal(size=(queries, 1)) + 0.3 * rng.normal(size=(queries, 2))
        judged = 0.7 * human + rng.normal(size=(queries, 1)) + 0.2 * rng.normal(size=(queries, 2))
        human[rng.random(human.shape) < 0.05] = np.nan
        return agreement.QueryScores(*(np.c_[side, np.diff(side)] for side in (human.round(1), judged)))

    figures, intervals = [agreement.query_figures(draw()) for _ in range(300)], agreement.query_intervals(draw(), rng)
    assert intervals.keys() == figures[0].keys()
    for name, (low, high) in intervals.items():
        assert 0.85 < (high - low) / (2 * 1.96 * np.std([one[name] for one in figures])) < 1.3, name


def test_a_judge_that_shrinks_effects_tightens_the_margin_of_compare():
    human, arms = world()
    items = human.select("item_id", title=pl.lit("xxxxx").str.head(pl.col("label")))
    spec = JudgeSpec("shrinking", {"kind": "shrinking"}, Shrinking)
    (alone,) = relgauge.validate(human, judge=spec, items=items).judges
    assert (alone.qwk, alone.fit_to_gate, find_validation(spec.fingerprint).slope) == (1, False, None)
    assert "--control and --treatment" in alone.statement
    (found,) = relgauge.validate(human, judge=spec, items=items, **arms).judges
    assert (found.slope, found.fit_to_gate) == (pytest.approx(0.7), True)
    relgauge.validate(human, judge=spec, items=items)
    relgauge.validate(human.head(8), judge=spec, items=items)
    kept = find_validation(spec.fingerprint)
    assert (kept.slope, kept.pairs, kept.fit_to_gate) == (pytest.approx(0.7), 320, True)
    result = relgauge.compare(arms["control"], arms["treatment"], items=items, judge=spec, k=5, margin="1%")
    assert result.margin == pytest.approx(0.007)


def test_a_constant_judge_is_not_fit_whatever_its_paired_error():
    human, arms = world()
    (found,) = relgauge.validate(human, judged=human.with_columns(label=4), **arms).judges
    assert abs(found.paired_error.mean) < 0.03
    assert (found.qwk, found.slope, found.kendall_tau) == (pytest.approx(0), pytest.approx(0), None)
    assert found.statement.startswith("Not fit to gate on")


def test_odd_labels_get_statements_and_no_nan(capsys):
    human, _ = world(12)
    human = human.with_columns(market=pl.when(pl.int_range(pl.len()) < 3).then(pl.lit("br")).otherwise(pl.lit("us")))
    human.write_csv("judged.csv")
    human.with_columns(label=5).write_csv("fives.csv")
    human.with_columns(label=pl.col("label") - 1).write_csv("zeros.csv")

    assert main(["validate", "fives.csv", "--judged", "judged.csv", "--json", "--out", "report"]) == 0
    (found,) = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)["judges"]
    assert found["qwk"] is None
    assert "every pair one label" in found["statement"]
    assert "nan" not in Path("report/validation.html").read_text().lower().split("</style>")[1]
    assert main(["validate", "judged.csv", "--judged", "judged.csv"]) == 0
    assert "market br: Only 3 pairs of 1 query" in capsys.readouterr().out
    assert main(["validate", "judged.csv", "--judged", "zeros.csv"]) == 2
    assert "outside the scale 1-5" in capsys.readouterr().err
    assert relgauge.validate("judged.csv", judged="zeros.csv", judged_scale="0-4").judges[0].qwk == 1


def test_a_missing_label_is_left_out_and_never_a_grade():
    human, arms = world()
    result = relgauge.validate(human.slice(8), judged=human.head(-8), **arms)
    (found,) = result.judges
    assert (found.pairs, found.paired_queries, found.left_out) == (304, 38, {"the table lacks them": 8})
    assert (found.qwk, found.slope, found.query_error.p90) == pytest.approx((1, 1, 0))
    assert "1 of the arms' 40 queries are left out" in result.notes[0]
    with pytest.raises(InputError, match="in common"):
        relgauge.validate(human, judged=human.with_columns(pl.col("item_id") + "x"))


def test_raters_are_held_against_each_other_and_the_judge_against_their_median():
    votes = np.random.default_rng(0).integers(1, 6, (30, 1)) + np.random.default_rng(1).integers(-1, 2, (30, 3))
    votes = votes.clip(1, 5)
    rows = [
        (f"thing {n}", "a", label, rater) for n, own in enumerate(votes.tolist()) for rater, label in enumerate(own)
    ]
    human = pl.DataFrame(rows, ["query", "item_id", "label", "rater"], orient="row")
    result = relgauge.validate(human, judged=human.group_by("query", "item_id").agg(pl.median("label")))
    one, other = np.concatenate([votes[:, order] for order in permutations(range(3), 2)]).T
    assert result.raters.qwk == pytest.approx(cohen_kappa_score(one, other, weights="quadratic"))
    assert result.judges[0].accuracy == 1


def test_segments_find_where_a_judge_fails_and_the_page_shows_it_as_text():
    human, arms = world(24)
    queries = human.select(pl.col("query").unique(maintain_order=True))
    log = queries.with_columns(count=pl.Series([50] * 12 + [1] * 12))
    judged = human.with_columns(label=pl.when(pl.int_range(pl.len()) < 96).then("label").otherwise(6 - pl.col("label")))
    items = human.select("item_id", title=pl.lit("<script>alert(1)</script>"), image=pl.lit(paint("a.png", "red")))
    (found,) = relgauge.validate(human, judged=judged, log=log, items=items, out="page.html", **arms).judges
    head, single = found.segments
    assert (head.name, head.qwk, head.slope) == ("head", 1, pytest.approx(1))
    assert (single.name, single.slope) == ("single", pytest.approx(-1))
    assert {abs(each.human - each.judged) for each in found.worst[:5]} == {4}
    page = Path("page.html").read_text()
    assert page.count("data:image/jpeg") == len(found.worst)
    assert "<script>" not in page


@given(st.integers(0, 99), st.sampled_from([6, 60, 200]))
def test_query_figures_match_scipy_with_ties(seed, queries):
    human, judged = np.random.default_rng(seed).integers(5, size=(2, queries, 3)) / 4
    found, lists = agreement.query_figures(agreement.QueryScores(human, judged)), (human[:, :2], judged[:, :2])
    assert found["kendall_tau"] == pytest.approx(stats.kendalltau(*map(np.ravel, lists)).statistic)
    assert found["spearman_rho"] == pytest.approx(stats.spearmanr(*map(np.ravel, lists)).statistic)
    assert found["slope"] == pytest.approx(stats.linregress(human[:, 2], judged[:, 2]).slope)
