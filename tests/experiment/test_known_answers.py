import ir_measures
import numpy as np
import polars as pl
import pytest
from experiments import arm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import relgauge


def figures(result):
    return result.control, result.treatment, result.delta, result.se


def test_flickr(data):
    arms = (data / "flickr/control.csv", data / "flickr/treatment.csv")
    result = relgauge.compare(*arms, labels=data / "flickr/crowd-labels.csv", scale="0-1")
    assert figures(result) == pytest.approx((0.331760821, 0.303004636, -0.028756185, 0.001978801), abs=1e-8)
    assert result.verdict == "harmed"


def compare_shop(data, **options):
    shop = data / "shop"
    return relgauge.compare(shop / "control.csv", shop / "treatment.csv", labels=shop / "rule-labels.csv", **options)


def test_shop(data):
    assert figures(compare_shop(data)) == pytest.approx((0.602379437, 0.589827019, -0.012552418, 0.001255821), abs=1e-8)


@pytest.mark.parametrize(("judge_error", "verdict"), [(0, "no_harm"), (None, "inconclusive")])
def test_shop_by_traffic_fails_the_gate_on_footwear(data, judge_error, verdict):
    traffic = {"log": data / "shop/log.csv", "segments": data / "shop/interests.csv"}
    with pytest.raises(relgauge.GateFailed) as failure:
        compare_shop(data, **traffic, judge_error=judge_error, gate=True)
    result = failure.value.result
    assert result.delta == pytest.approx(-0.002122681, abs=1e-8)
    assert result.se == pytest.approx(0.000077, abs=5e-7)
    (harmed,) = (segment for segment in result.segments if segment.dimension == "interest" and segment.harmed)
    assert (harmed.name, harmed.delta) == ("Footwear", pytest.approx(-0.054257, abs=1e-6))
    assert result.verdict == verdict
    assert "Footwear" in result.headline


def test_samples_of_the_shop_centre_on_its_log(data):
    per_query = compare_shop(data).per_query.select("query", "delta")
    samples = (
        relgauge.sample(data / "shop/log.csv", size=2000, segments=data / "shop/interests.csv", seed=seed).table
        for seed in range(60)
    )
    estimates = [
        np.average(rows["delta"], weights=rows["weight"]) for rows in (s.join(per_query, on="query") for s in samples)
    ]
    assert abs(np.mean(estimates) + 0.002122681) < 3 * stats.sem(estimates) < 0.0002


def test_a_stratified_sample_with_a_finite_population(data):
    schools = pl.read_csv(data / "survey/apistrat.csv", infer_schema=False).rename({"cds": "query"})
    labels = schools.select("query", item_id=pl.lit("a"), label="api00")
    labels = pl.concat([labels, labels.with_columns(item_id=pl.lit("b"), label=pl.lit("0"))])
    arms = [arm({query: [item] for query in schools["query"]}) for item in "ba"]
    sample = schools.select("query", "fpc", stratum="stype", weight="pw")
    result = relgauge.compare(*arms, labels=labels, scale="0-800000", k=1, sample=sample)
    assert (1e6 * result.delta, 1e6 * result.se) == pytest.approx((662.28736, 9.408941), abs=1e-5)
    with_replacement = relgauge.compare(*arms, labels=labels, scale="0-800000", k=1, sample=sample.drop("fpc"))
    assert 1e6 * with_replacement.se == pytest.approx(9.536132, abs=1e-5)  # as svy 0.35 gives


lists = st.lists(st.sampled_from("abcdefgh"), min_size=1, max_size=6, unique=True)


@settings(max_examples=25)
@given(
    st.lists(st.tuples(lists, lists, st.lists(st.integers(1, 5), min_size=8, max_size=8)), min_size=2, max_size=8),
    st.integers(1, 7),
)
def test_agrees_with_ir_measures_and_scipy(rows, k):
    """ir_measures gives an empty slot no gain, so its lists are padded with results of the lowest grade."""
    padding = dict.fromkeys("tuvwxyz", 1)
    qrels = {f"q{n}": dict(zip("abcdefgh", row[2], strict=True)) | padding for n, row in enumerate(rows)}
    arms = [{f"q{n}": row[side] for n, row in enumerate(rows)} for side in (0, 1)]
    runs = [
        {query: {item: -float(rank) for rank, item in enumerate([*items, *padding])} for query, items in one.items()}
        for one in arms
    ]
    control, treatment = (
        np.array(
            [found.value for found in sorted(ir_measures.iter_calc([ir_measures.SDCG(max_rel=5) @ k], qrels, run))]
        )
        for run in runs
    )
    labels = [
        {"query": query, "item_id": item, "label": label} for query in qrels for item, label in qrels[query].items()
    ]
    result = relgauge.compare(*map(arm, arms), labels=pl.DataFrame(labels), scale="1-5", k=k, short_lists=True)
    assert figures(result) == pytest.approx(
        (control.mean(), treatment.mean(), (treatment - control).mean(), stats.sem(treatment - control)), abs=1e-10
    )
    if result.se > 1e-9:
        test = stats.ttest_rel(treatment, control)
        low, high = np.clip(test.confidence_interval(), -1, 1)
        assert result.p_value == pytest.approx(test.pvalue, abs=1e-9)
        assert result.ci_low <= low + 1e-10
        assert result.ci_high >= high - 1e-10
