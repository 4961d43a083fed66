import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.weightstats import DescrStatsW

from relgauge.stats.design import Design
from relgauge.stats.effect import benjamini_hochberg
from relgauge.stats.estimator import Measure, estimate

seeds = st.integers(0, 2**32)


def test_a_domain_of_a_published_survey(data):
    survey = pl.read_csv(data / "survey/fpc.csv")
    x, stratum = survey["x"].to_numpy(), survey["stratid"].cast(pl.Int64).to_numpy()
    design = Design.of(np.arange(len(x)), stratum=stratum, weight=survey["weight"].to_numpy())
    found = estimate(design.domain(x > 4), Measure(x))
    assert (found.value, found.se) == pytest.approx((6.195, 0.7555129), abs=1e-6)


@given(seeds)
def test_repeated_draws_agree_with_statsmodels(seed):
    rng = np.random.default_rng(seed)
    values, repeats = rng.normal(0.1, 1, 15), rng.integers(1, 30, 15).astype(float)
    found, peer = (
        estimate(Design.of(np.arange(15), repeats=repeats).domain(), Measure(values)),
        DescrStatsW(values, repeats),
    )
    assert (found.value, found.se, found.p_value) == pytest.approx((peer.mean, peer.std_mean, peer.ttest_mean()[1]))


@given(seeds)
def test_strata_follow_the_textbook_formula(seed):
    rng = np.random.default_rng(seed)
    sizes, totals = rng.integers(2, 9, 4), rng.uniform(1, 100, 4)
    stratum = np.repeat(np.arange(4), sizes)
    values, shares = rng.normal(stratum), totals / totals.sum()
    design = Design.of(np.arange(len(values)), stratum=stratum, weight=(totals / sizes)[stratum])
    found, parts = estimate(design.domain(), Measure(values)), [values[stratum == h] for h in range(4)]
    assert found.value == pytest.approx(shares @ [part.mean() for part in parts])
    assert found.se**2 == pytest.approx(shares**2 @ [part.var(ddof=1) / len(part) for part in parts])


@given(seeds)
def test_the_guarded_p_value_is_where_the_interval_meets_zero(seed):
    rng = np.random.default_rng(seed)
    values = (rng.exponential(0.1, 40) - 0.07) * (rng.random(40) < rng.random())
    found = estimate(Design.of(np.arange(40)).domain(), Measure(values))
    for alpha in (0.01, 0.05, 0.3):
        low, high = found.interval(alpha)
        assert (found.conservative_p_value < alpha) == (low > 0 or high < 0)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=20))
def test_benjamini_hochberg_agrees_with_statsmodels(p_values):
    assert benjamini_hochberg(np.array(p_values)) == pytest.approx(multipletests(p_values, method="fdr_bh")[1])
