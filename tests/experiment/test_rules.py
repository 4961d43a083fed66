"""The rules of measurement, through `compare`."""

import itertools

import numpy as np
import polars as pl
import pytest
from experiments import arm, catalogue, judge, sdcg, shop
from hypothesis import given
from hypothesis import strategies as st

import relgauge
from relgauge import InputError


def labels_of(grades):
    rows = [(query, item, label) for (query, item), label in grades.items()]
    return pl.DataFrame(rows, schema=["query", "item_id", "label"], orient="row")


def without_a_tenth(table):
    return table.filter(~pl.col("query").str.ends_with("7"))


def test_a_repeat_leaves_its_slot_empty_and_counts_as_the_lowest_grade():
    control, treatment = arm({"x": ["a", "a", "b"], "y": ["a"]}), arm({"x": ["a", "b", "c", "d"], "y": []})
    labels = labels_of({("x", "a"): 5, ("x", "b"): 3, ("x", "c"): 2, ("y", "a"): 4})
    result = relgauge.compare(control, treatment, labels=labels, k=3)
    assert result.per_query["control"].to_list() == pytest.approx([sdcg([5, 1, 3], 3), sdcg([4], 3)])
    assert result.per_query["treatment"].to_list() == pytest.approx([sdcg([5, 3, 2], 3), 0.2])
    assert (result.queries, result.labels_used, result.gaps.pairs) == (2, 4, 0)


def test_raters_count_as_their_mean():
    labels = pl.DataFrame({"query": "x", "item_id": ["a", "a", "b"], "label": [5, 2, 1], "rater": ["r", "s", "r"]})
    result = relgauge.compare(arm({"x": ["a"]}), arm({"x": ["b"]}), labels=labels, k=1)
    assert (result.control, result.se, result.verdict) == (pytest.approx(0.7), None, "inconclusive")
    assert "null" in result.to_json()


@pytest.mark.parametrize(
    ("noise", "margin", "verdict"),
    [
        ((2, 1), "0.5%", "improved"),
        ((1, 2), "0.5%", "harmed"),
        ((1, 2), "30%", "no_harm"),
        ((1, 1), "0.1%", "inconclusive"),
    ],
)
def test_verdicts(noise, margin, verdict):
    control, treatment, labels = shop(noise=noise)
    result = relgauge.compare(control, treatment, labels=labels, k=10, margin=margin)
    assert (result.verdict, result.passed) == (verdict, verdict in ("improved", "no_harm"))
    assert ("a real drop" in result.headline) == (verdict == "no_harm")


def test_identical_arms_do_no_harm():
    control, _, labels = shop(20)
    result = relgauge.compare(control, control, labels=labels)
    assert (result.verdict, result.delta, result.ci_low, result.ci_high, result.p_value) == ("no_harm", 0, 0, 0, 1)


@pytest.mark.parametrize("lacking", [0, 1])
@pytest.mark.parametrize("budget", [None, 200])
def test_an_arm_that_lacks_a_tenth_neither_passes_nor_is_harmed(lacking, budget):
    control, _, labels = shop()
    arms = [control, control]
    arms[lacking] = without_a_tenth(control)
    result = relgauge.compare(*arms, labels=labels, k=10, budget=budget)
    assert (result.verdict, result.queries, result.coverage.absent_share) == ("inconclusive", 200, pytest.approx(0.1))
    assert all(way_on in " ".join(result.notes) for way_on in ("collect", "--absent empty", "--absent skip"))


def test_the_ways_on_from_absent_queries():
    control, treatment, labels = shop()
    empty = relgauge.compare(control, without_a_tenth(control), labels=labels, k=10, absent="empty")
    assert empty.verdict == "harmed"
    skipped = relgauge.compare(control, without_a_tenth(treatment), labels=labels, k=10, absent="skip")
    alone = relgauge.compare(without_a_tenth(control), without_a_tenth(treatment), labels=labels, k=10)
    assert (skipped.delta, skipped.se, skipped.ci_low) == pytest.approx((alone.delta, alone.se, alone.ci_low))
    assert "90.0%" in skipped.headline


def test_a_logged_query_that_neither_arm_has_is_unmeasured():
    control, treatment, labels = shop(noise=(2, 1))
    log = pl.DataFrame({"query": [*control["query"].unique(), "unseen"], "count": [1] * 200 + [100]})
    result = relgauge.compare(control, treatment, labels=labels, k=10, log=log)
    assert (result.verdict, result.coverage.absent_share) == ("inconclusive", pytest.approx(1 / 3))
    assert result.heaviest.query == "unseen"
    assert relgauge.compare(control, treatment, labels=labels, k=10, log=log, absent="skip").verdict == "improved"


def test_the_interval_covers_every_grade_that_missing_labels_could_have():
    control, treatment, labels = shop(40, k=3)
    known, missing = labels.slice(3), labels.head(3)
    result = relgauge.compare(control, treatment, labels=known, k=3)
    assert result.gaps.pairs
    assert result.ci_high - result.ci_low > result.measured_high - result.measured_low
    for grades in itertools.product((1, 5), repeat=3):
        filled = relgauge.compare(
            control, treatment, labels=known.vstack(missing.with_columns(label=pl.Series(grades))), k=3
        )
        assert result.ci_low <= filled.ci_low + 1e-3
        assert result.ci_high >= filled.ci_high - 1e-3
    lowest = relgauge.compare(control, treatment, labels=known, k=3, unlabelled="lowest")
    ones = relgauge.compare(
        control, treatment, labels=known.vstack(missing.with_columns(label=pl.lit(1, pl.Int64))), k=3
    )
    assert (lowest.delta, lowest.ci_low) == pytest.approx((ones.delta, ones.ci_low))


@given(st.integers(0, 10**6), st.sets(st.sampled_from(["control", "treatment", "labels"])), st.booleans())
def test_whatever_is_taken_away_the_interval_holds_the_whole_answer(seed, damaged, budgeted):
    """What is lost is what would mislead most: the best or the worst of each table."""
    tables = dict(zip(("control", "treatment", "labels"), shop(60, k=4, seed=seed), strict=True))
    whole = relgauge.compare(**tables, k=4)
    extremes = whole.per_query.sort("delta", descending=seed % 2 == 0)["query"].head(15)
    for name in damaged:
        lost = pl.col("label") == 1 + seed % 5 if name == "labels" else pl.col("query").is_in(extremes.implode())
        tables[name] = tables[name].filter(~lost)
    log = whole.per_query.select("query")
    result = relgauge.compare(**tables, scale="1-5", k=4, log=log, budget=whole.pairs_moved if budgeted else None)
    assert result.ci_low <= whole.delta <= result.ci_high
    assert result.lift_low <= whole.lift <= result.lift_high


def test_a_segment_that_an_arm_lacks_shows_no_finding():
    control, treatment, labels = shop()
    segments = control.select("query", lacking=pl.col("query").str.ends_with("7"))
    lacking = relgauge.compare(control, without_a_tenth(treatment), labels=labels, k=10, segments=segments).segments[1]
    assert (lacking.delta, lacking.lift, lacking.p_value, lacking.harmed) == (0, None, 1, False)


def test_a_judge_that_fails_on_the_worst_results_passes_nothing():
    control, treatment, labels = shop(noise=(1, 5))
    failing = judge(change=lambda grade: grade if grade > 2 else None)
    result = relgauge.compare(control, treatment, items=catalogue(labels), judge=failing, k=10)
    assert not result.passed
    assert result.labels_used + result.gaps.pairs == result.pairs


def test_files_that_match_in_almost_no_id_are_an_error():
    control, treatment, labels = shop(20)
    cut = pl.col("item_id").str.slice(2)
    with pytest.raises(InputError, match=r"only 0 pairs in common.*'ery 0/0'"):
        relgauge.compare(control, treatment, labels=labels.with_columns(cut))
    with pytest.raises(InputError, match="treatment and the table of labels"):
        relgauge.compare(control, treatment.with_columns(cut), labels=labels, unlabelled="lowest")
    with pytest.raises(InputError, match="letter case"):
        relgauge.compare(control, treatment.with_columns(pl.col("query").str.to_uppercase()), labels=labels)
    with pytest.raises(InputError, match="only 0 queries in common"):
        relgauge.compare(control, treatment, labels=labels, log=pl.DataFrame({"query": ["other"]}))


def test_a_log_is_a_sample_of_searches():
    control, treatment, labels = shop(30)
    log = control.select("query").unique().sort("query").with_columns(count=pl.int_range(1, 31) ** 2)
    result = relgauge.compare(control, treatment, labels=labels, k=10, log=log)
    searches = np.repeat(result.per_query["delta"].to_numpy(), log["count"])
    assert (result.delta, result.se) == pytest.approx((searches.mean(), searches.std(ddof=1) / len(searches) ** 0.5))
    with pytest.raises(InputError, match="whole number"):
        relgauge.compare(control, treatment, labels=labels, log=log.with_columns(pl.col("count") / 7))


def test_the_same_words_in_two_markets_are_two_queries():
    both = [pl.concat([table.with_columns(market=pl.lit(market)) for market in ("de", "fr")]) for table in shop(50)]
    both[2] = both[2].with_columns(label=pl.when(market="fr").then(6 - pl.col("label")).otherwise("label"))
    result = relgauge.compare(*both[:2], labels=both[2], k=10)
    de, fr = result.segments
    assert (result.queries, de.name, de.delta) == (100, "de", pytest.approx(-fr.delta))
    with pytest.raises(InputError, match="several markets"):
        relgauge.compare(both[0], shop(50)[1], labels=both[2])
    with pytest.raises(InputError, match="several markets"):
        relgauge.compare(*shop(50)[:2], labels=both[2])


def test_ids_and_words_name_the_same_queries():
    control, treatment, labels = shop(30)
    ids = pl.col("query").str.strip_prefix("query ")
    queries = control.select(id=ids, text="query").unique()
    expected = relgauge.compare(control, treatment, labels=labels).delta
    for tables in itertools.product(*((table, table.with_columns(ids)) for table in (control, treatment, labels))):
        assert relgauge.compare(*tables[:2], labels=tables[2], queries=queries).delta == pytest.approx(expected)
    by_id, options = (
        [table.with_columns(ids) for table in (control, treatment)],
        {"items": catalogue(labels), "judge": judge()},
    )
    assert relgauge.compare(*by_id, queries=queries, **options).delta == pytest.approx(expected)
    with pytest.raises(InputError, match="look like ids"):
        relgauge.compare(*by_id, **options)
    with pytest.raises(InputError, match="no text for the query ids '7'"):
        relgauge.compare(*by_id, queries=queries.filter(pl.col("id") != "7"), **options)


def test_the_spread_of_personalised_lists_is_in_the_interval():
    rng = np.random.default_rng(0)
    control, treatment = (
        pl.DataFrame({"query": "x", "search_id": range(n), "rank": 1, "item_id": rng.choice(["good", "bad"], n)})
        for n in (900, 100)
    )
    labels, log = labels_of({("x", "good"): 5, ("x", "bad"): 1}), pl.DataFrame({"query": ["x"], "count": [1000]})
    result = relgauge.compare(control, treatment, labels=labels, log=log, k=1)
    assert result.se == pytest.approx(0.4 * (1 / 900 + 1 / 100) ** 0.5, rel=0.3)
    assert result.verdict == "inconclusive"
    against_fixed = relgauge.compare(arm({"x": ["good"]}), treatment, labels=labels, log=log, k=1)
    assert (against_fixed.se, against_fixed.observations) == (pytest.approx(0.04, rel=0.3), 100)


def test_without_volumes_every_personalised_list_counts():
    control = pl.DataFrame({"query": list("uvwxyz") * 90, "search_id": range(540), "rank": 1, "item_id": "good"})
    treatment = control.with_columns(item_id=pl.when(pl.col("search_id") < 18).then(pl.lit("bad")).otherwise("item_id"))
    labels = labels_of({(query, item): label for query in "uvwxyz" for item, label in (("good", 5), ("bad", 1))})
    assert relgauge.compare(control, treatment, labels=labels, k=1).delta == pytest.approx(-0.8 / 30)


def test_a_logs_interests_are_segments_and_ids_are_not():
    control, treatment, labels = shop()
    log = control.select(
        "query", interest=pl.when(pl.col("rank") == 1).then(pl.lit("odd")).otherwise(pl.col("query").str.tail(1))
    )
    segments = control.select("query", number=pl.col("query").str.slice(6), long=pl.col("query").str.len_chars() > 7)
    result = relgauge.compare(control, treatment, labels=labels, log=log, segments=segments)
    assert {segment.dimension for segment in result.segments} == {"popularity", "interest", "long"}
    assert [segment.name for segment in result.segments if segment.dimension == "interest"] == list("0123456789")
    assert result.coverage.unused_dimensions == ["number"]
    assert relgauge.compare(control, treatment, labels=labels, sample=relgauge.sample(log, size=50)).draws == 50


def test_a_blind_judge_passes_nothing():
    control, treatment, labels = shop(noise=(1, 3))
    options = {"items": catalogue(labels), "k": 10}
    blind = relgauge.compare(control, treatment, judge=judge("fours", lambda _: 4), **options)
    assert (blind.verdict, blind.delta, blind.sight.pairs) == ("inconclusive", 0, 50)
    assert "blind" in blind.headline
    sighted = relgauge.compare(treatment, control, judge=judge(), **options)
    assert (sighted.verdict, sighted.labels_new) == ("improved", sighted.pairs)
    assert relgauge.compare(treatment, control, judge=judge(), **options).labels_new == 0
    assert (
        relgauge.compare(control, treatment, labels=labels.with_columns(label=4), scale="1-5", k=10).verdict
        == "inconclusive"
    )


def test_several_treatments_share_labels_and_widen_their_intervals():
    control, worse, better, labels = shop(noise=(1, 2, 0.5))
    options = {"items": catalogue(labels), "judge": judge(), "k": 10}
    both = relgauge.compare(control, worse, better, **options)
    first, second = both.treatments
    assert (first.verdict, second.verdict, both.passed) == ("harmed", "improved", False)
    assert second.labels_new < second.labels_used / 4
    assert first.ci_low < relgauge.compare(control, worse, **options).ci_low

    named = pl.concat(
        table.with_columns(arm=pl.lit(name)) for name, table in {"new": worse, "Control": control}.items()
    )
    assert relgauge.compare(named, labels=labels, k=10).delta == pytest.approx(first.delta)
    assert relgauge.compare(named, arms=["new", "Control"], labels=labels, k=10).delta == pytest.approx(-first.delta)
    with pytest.raises(InputError, match="which is the control"):
        relgauge.compare(named.with_columns(pl.col("arm").str.slice(0, 2)), labels=labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"margin": "0.5"}, "with its % sign"),
        ({"margin": "0.1"}, "with its % sign"),
        ({"margin": 0.5}, "with its % sign"),
        ({"margin": "-1%"}, "between 0% and 100%"),
        ({"k": 0}, "--k takes a whole number"),
        ({"budget": 10, "mde": "1%"}, "not both"),
        ({"absent": "drop"}, "--absent takes"),
        ({"use": "score"}, "needs a table that `relgauge label` wrote"),
        ({"labels": None}, "give --items"),
    ],
)
def test_bad_options(options, message):
    control, treatment, labels = shop(3)
    with pytest.raises(InputError, match=message):
        relgauge.compare(control, treatment, **{"labels": labels} | options)


def test_a_large_experiment_finds_each_pair_once():
    control = pl.DataFrame({"query": np.arange(120_000) // 30, "rank": np.arange(120_000) % 30 + 1})
    control, treatment = (control.with_columns(item_id=pl.col("rank") + shift) for shift in (0, 3))
    result = relgauge.compare(control, treatment, labels=control.select("query", "item_id", label=5), k=30)
    assert (result.pairs, result.gaps.pairs) == (4000 * 33, 4000 * 3)
