import json
import shutil
from itertools import permutations
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from judges.toys import paint
from scipy import stats
from sklearn.metrics import cohen_kappa_score, confusion_matrix

import relgauge
from relgauge import InputError
from relgauge.cli import main
from relgauge.judges.choose import choose_judge
from relgauge.judges.protocol import JudgeSpec
from relgauge.judges.validation import read_validation
from relgauge.stats import agreement


def world(queries=40, seed=0):
    """People's labels of eight items a query, and two arms that show five of them each."""
    rng = np.random.default_rng(seed)
    human = pl.DataFrame({"query": [f"thing {n // 8}" for n in range(8 * queries)]})
    human = human.with_columns(item_id=pl.format("i{}", pl.int_range(pl.len())), label=rng.integers(1, 6, human.height))
    ranked = (human.with_columns(rank=1 + rng.random((queries, 8)).argsort(axis=1).ravel()) for _ in range(2))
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


def noisy(human, sd, seed=1):
    noise = sd * np.random.default_rng(seed).normal(size=human.height)
    return human.with_columns(label=(pl.col("label") + noise).round().clip(1, 5))


def test_intervals_hold_the_truth(monkeypatch):
    monkeypatch.setattr(agreement, "_RESAMPLES", 200)
    rng = np.random.default_rng(0)

    def draw(queries):  # queries differ in their difficulty, and in the judge's bias
        query = np.repeat(np.arange(queries), 10)
        truth = rng.normal(size=queries)[query] + rng.normal(size=len(query))
        seen = truth + 0.6 * rng.normal(size=queries)[query] + rng.normal(size=len(query))
        levels = (np.digitize(side, [-1, 0, 1.5]) for side in (truth, seen))
        return agreement.pair_sums(query, *(agreement.Ratings(1.0 + level, level) for level in levels), 4, queries)

    truth = agreement.pair_statistics(draw(100_000).sum(axis=0))
    intervals = [agreement.bootstrap(agreement.pair_statistics, draw(25), rng)[1] for _ in range(800)]
    for name in ("qwk", "within_correlation", "within_slope", "rmse"):
        assert np.mean([found[name][0] <= truth[name] <= found[name][1] for found in intervals]) >= 0.94, name


def test_intervals_over_many_queries_are_as_wide_as_the_figures_vary():
    rng = np.random.default_rng(0)

    def draw(queries=2000):
        human = rng.normal(size=(queries, 1)) + 0.3 * rng.normal(size=(queries, 2))
        judged = 0.7 * human + rng.normal(size=(queries, 1)) + 0.2 * rng.normal(size=(queries, 2))
        human[rng.random(human.shape) < 0.05] = np.nan
        return [np.c_[side, np.diff(side)] for side in (human.round(1), judged)]

    def figures(human, judged):
        known = np.isfinite(human[:, :2])
        lists = human[:, :2][known], judged[:, :2][known]
        ranks = {"kendall_tau": stats.kendalltau(*lists)[0], "spearman_rho": stats.spearmanr(*lists)[0]}
        return ranks | agreement.list_statistics(agreement.list_sums(human, judged).sum(axis=0))

    repeats, (human, judged) = [figures(*draw()) for _ in range(200)], draw()
    intervals = agreement.bootstrap(agreement.list_statistics, agreement.list_sums(human, judged), rng)[1]
    intervals |= agreement.bootstrap_ranks(human[:, :2], judged[:, :2], rng)[1]
    assert intervals.keys() == repeats[0].keys()
    for name, (low, high) in intervals.items():
        assert 0.85 < (high - low) / (2 * 1.96 * np.std([one[name] for one in repeats])) < 1.3, name


def test_figures_within_queries_are_those_of_a_regression_with_a_term_for_each_query():
    human, _ = world()
    judged = noisy(human, 1.0)
    (found,) = relgauge.validate(human, judged=judged).judges
    y, x = (table["label"].to_numpy() for table in (human, judged))
    (slope, *_), (squares,), rank, _ = np.linalg.lstsq(np.c_[x, np.eye(40).repeat(8, axis=0)], y)
    centred = [(side.reshape(40, 8) - side.reshape(40, 8).mean(axis=1, keepdims=True)).ravel() for side in (x, y)]
    assert (found.within_slope, found.residual_sd) == pytest.approx((slope, np.sqrt(squares / (320 - rank))))
    assert (found.within_correlation, found.rmse) == pytest.approx(
        (stats.pearsonr(*centred).statistic, np.sqrt(np.mean((x - y) ** 2)))
    )
    assert (found.irrelevant_recall, found.irrelevant_precision) == pytest.approx(
        ((x[y == 1] == 1).mean(), (y[x == 1] == 1).mean())
    )
    from_zero = (table.with_columns(pl.col("label") * 2 - 2) for table in (human, judged))
    (rescaled,) = relgauge.validate(next(from_zero), judged=next(from_zero), scale="0-8").judges
    assert (rescaled.rmse, rescaled.judge_error) == pytest.approx((2 * found.rmse, found.judge_error))


def test_fitness_needs_no_arms_and_rests_on_agreement_within_queries():
    human, _ = world()
    by_query = pl.col("query").rle_id() % 2 * 3
    split = human.with_columns(label=1 + by_query + pl.col("label") % 2)
    knows_only_the_query = split.with_columns(label=1 + by_query + pl.int_range(pl.len()) % 2)
    (found,) = relgauge.validate(split, judged=knows_only_the_query).judges
    assert (found.qwk > 0.85, found.fitness) == (True, "not_fit")
    (generous,) = relgauge.validate(human, judged=human.with_columns(pl.col("label") / 4 + 3.75)).judges
    assert (generous.qwk < 0.3, generous.fitness, generous.within_slope) == (True, "fit", pytest.approx(4))


def test_the_gate_passes_only_judges_that_are_shown_fit(capsys):
    human, _ = world()
    for name, table in {"human": human, "good": noisy(human, 0.5), "bad": noisy(human, 9), "few": human[:40]}.items():
        table.write_csv(f"{name}.csv")
    statuses = [
        main(["validate", "human.csv", "--gate", "--judged", *tables])
        for tables in (["good.csv"], ["good.csv", "bad.csv"], ["few.csv"])
    ]
    assert statuses == [0, 3, 3]
    assert "bad.csv: Not fit" in capsys.readouterr().out


def test_a_paired_test_separates_judges_whose_own_intervals_overlap():
    human, _ = world(60)
    good = noisy(human, 1.0)
    worse = good.with_columns(
        label=pl.when(pl.int_range(pl.len()) % 37 == 0).then(6 - pl.col("label")).otherwise("label")
    )
    result = relgauge.validate(human, judged=[worse, good[8:]])
    first, second = (judge.intervals["within_correlation"] for judge in result.judges)
    assert first[1] > second[0]
    (separated,) = result.paired_tests
    assert (separated.pairs, separated.better) == (472, "table 2")
    assert separated.within_correlation.ci_high < 0 < separated.rmse.ci_low
    equals = relgauge.validate(human, judged=[noisy(human, 1.0, seed) for seed in range(1, 17)]).paired_tests
    assert np.mean([test.better is not None for test in equals]) < 0.1


def test_fractional_labels_are_rounded_only_where_a_note_says_so():
    human, _ = world()
    thirds = human.with_columns(label=(pl.col("label") + pl.int_range(pl.len()) % 2 / 3).clip(1, 5))
    result = relgauge.validate(thirds, judged=human)
    (found,) = result.judges
    assert (found.accuracy, found.rmse) == pytest.approx((1, ((thirds["label"] - human["label"]) ** 2).mean() ** 0.5))
    assert found.pair_spearman == pytest.approx(stats.spearmanr(thirds["label"], human["label"]).statistic)
    assert f"{(thirds['label'] != human['label']).sum()} labels between the 5 levels" in result.notes[0]
    assert not relgauge.validate(human, judged=human).notes


def test_a_weaker_judge_and_one_that_overstates_the_arms_get_a_larger_allowance():
    human, arms = world(200)
    good, weak = relgauge.validate(human, judged=[noisy(human, 0.7), noisy(human, 3)], **arms).judges
    assert (good.judge_error / good.residual_sd, weak.judge_error / weak.residual_sd) == pytest.approx((0.15, 0.3))
    favoured = pl.col("item_id").is_in(arms["treatment"].filter(pl.col("rank") <= 2)["item_id"].implode())
    biased = human.with_columns(label=0.8 * pl.col("label") + 0.2 + 0.8 * favoured)
    alone, with_arms = (relgauge.validate(human, judged=biased, **given).judges[0] for given in ({}, arms))
    assert alone.judge_error < 0.1 < 0.5 < with_arms.judge_error


def test_the_file_gives_the_entry_of_the_runs_judge_and_no_other():
    human, _ = world()
    items = human.select("item_id", title=pl.lit("xxxxx").str.head(pl.col("label")))
    spec = JudgeSpec("shrinking", {"kind": "shrinking", "precision": "float32"}, Shrinking)
    human.with_columns(label=6 - pl.col("label")).write_csv("reversed.csv")
    relgauge.validate(human, judge=spec, judged="reversed.csv", items=items, out="both")
    assert not Path("home/validations-v1").exists()

    elsewhere = JudgeSpec("moved", {"kind": "shrinking", "precision": "bfloat16"}, Shrinking)
    found = read_validation("both/validation.json", judge=elsewhere, table=None)
    assert (found.fitness, found.slope, found.judge_error) == (
        "fit",
        pytest.approx(1 / 0.7),
        pytest.approx(0, abs=1e-5),
    )
    found = read_validation("both", judge=None, table="other-queries.csv")
    assert (found.name, found.fitness, found.slope) == ("reversed.csv", "not_fit", 0)
    with pytest.raises(InputError, match="another version of"):
        read_validation("both", judge=JudgeSpec("shrinking", {"kind": "retrained"}, Shrinking), table=None)

    relgauge.validate(human, judged=[human, "reversed.csv"], out="tables")
    assert read_validation("tables", judge=None, table="new/reversed.csv").fitness == "not_fit"
    relgauge.validate(human[:40], judge=spec, items=items, out="small")
    found = read_validation("small", judge=spec, table=None)
    assert (found.fitness, found.slope, found.judge_error) == ("unknown", None, None)
    Path("list.json").write_text("[1]")
    for path, message in {
        "tables": "several tables",
        "small": "validates the model",
        "absent": "cannot be read",
        "both/validation.html": "is not one",
        "list.json": "is not one",
    }.items():
        with pytest.raises(InputError, match=message):
            read_validation(path, judge=None, table="labels.csv")


def test_a_table_is_recognised_by_its_labels_whatever_its_name():
    human, arms = world()
    good, other = noisy(human, 0.5), noisy(human, 2, seed=5)
    relgauge.validate(human[:160], judged=[other, good], out="both")
    (validated,) = relgauge.validate(human[:160], judged=good, out="one").judges
    for folder in ("one", "both"):
        assert relgauge.compare(**arms, judged=good, validation=folder).label_error.slope == validated.within_slope
    with pytest.raises(InputError, match="another model's"):
        relgauge.compare(**arms, judged=other, validation="one")
    good[160:].write_csv("later.csv")
    assert "only if one model made both" in " ".join(
        relgauge.compare(**arms, judged="later.csv", validation="one").notes
    )


def test_files_of_release_0_2_give_fitness_alone():
    shutil.copytree(Path(__file__).parents[1] / "released/0.2", ".", dirs_exist_ok=True)
    for path in ("validated", *Path("home/validations-v1").iterdir()):
        found = read_validation(path, judge=choose_judge("judge", precision="bfloat16"), table=None)
        assert (found.pairs, found.fitness, found.slope, found.judge_error) == (72, "fit", None, None)
        with pytest.raises(InputError, match="this run's judge"):
            read_validation(path, judge=JudgeSpec("other", {}, Shrinking), table=None)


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
        relgauge.validate(human, judged=human.with_columns(item_id=pl.col("item_id").str.reverse()))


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


@settings(max_examples=20)
@given(st.integers(0, 99), st.sampled_from([6, 30, 210]))
def test_rank_figures_match_scipy_with_ties(seed, queries):
    rng = np.random.default_rng(seed)
    human, judged = rng.integers(rng.choice([3, 40], (2, 1, 1)), size=(2, queries, 2)) / 4
    found, _ = agreement.bootstrap_ranks(human, judged, rng)
    human, judged = human.ravel(), judged.ravel()
    assert found["kendall_tau"] == pytest.approx(stats.kendalltau(human, judged).statistic)
    assert found["spearman_rho"] == pytest.approx(stats.spearmanr(human, judged).statistic)
    assert agreement.tau_c(human, judged) == pytest.approx(stats.kendalltau(human, judged, variant="c").statistic)
