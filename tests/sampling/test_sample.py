import numpy as np
import polars as pl
import pytest
from experiments import shop
from hypothesis import given, settings
from hypothesis import strategies as st

import relgauge
from relgauge import InputError
from relgauge.sampling.drawing import draw
from relgauge.sampling.population import screen
from relgauge.sampling.strata import Strata
from relgauge.stats.allocation import allocate
from relgauge.stats.design import Design
from relgauge.stats.estimator import Measure, estimate
from relgauge.stats.popularity import CLASSES, Cuts

LOG = pl.DataFrame({"query": [f"query {n}" for n in range(400)], "count": np.ceil(300 / np.arange(1, 401))})
SEGMENTS = LOG.select("query", interest=pl.Series(["toys", "food", "food", "tools"] * 100))


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(1, 5000), st.sampled_from("abc"), st.sampled_from("xyz")), min_size=1, max_size=40),
    st.integers(2, 300),
)
def test_weights_add_up_to_the_log_and_no_stratum_is_thin(rows, size):
    log = pl.DataFrame(rows, schema=["count", "market", "interest"], orient="row").with_row_index("query")
    result = relgauge.sample(log, size=size)
    assert result.table.height == sum(stratum.draws for stratum in result.strata) == size
    assert result.table["weight"].sum() == pytest.approx(log["count"].sum())
    assert result.table["stratum"].n_unique() == len(result.strata)
    assert min(stratum.draws for stratum in result.strata) >= min(size, 5)
    assert result.stratified_by == ["market", "popularity", "interest"]


def test_searches_are_drawn_by_volume_whatever_the_logs_form():
    result = relgauge.sample(LOG, size=20_000, segments=SEGMENTS, seed=3)
    drawn = result.table.group_by("query").agg(pl.sum("weight")).join(LOG.head(10), on="query")
    assert drawn["weight"].to_numpy() == pytest.approx(drawn["count"].to_numpy(), rel=0.2)
    one_row_a_search = LOG.select(pl.col("query").repeat_by(pl.col("count").cast(pl.Int64)).explode().shuffle(0))
    assert relgauge.sample(one_row_a_search, size=20_000, segments=SEGMENTS, seed=3).table.equals(result.table)


@pytest.mark.parametrize(
    ("cuts", "expected"),
    [("33%,67%", "head torso tail tail tail single"), ("20,5", "head head torso torso tail single")],
)
def test_popularity(cuts, expected):
    classes = Cuts.parse(cuts).classify(np.array([40.0, 25, 15, 15, 4, 1]))
    assert [CLASSES[number] for number in classes] == expected.split()


def test_neyman_allocation_has_a_floor():
    assert allocate(100, np.array([0.5, 0.25, 0.25]), np.array([1.0, 2, 4])).tolist() == [25, 25, 50]
    assert allocate(100, np.array([0.8, 0.2]), np.array([0.0, 1])).tolist() == [40, 60]


def test_a_prior_run_sends_draws_where_changes_varied():
    control, treatment, labels = shop(400)
    toys = pl.col("query").is_in(SEGMENTS.filter(interest="toys")["query"].implode())
    prior = relgauge.compare(
        control, pl.concat([treatment.filter(toys), control.filter(~toys)]), labels=labels, out="run"
    )
    plain, neyman = (
        relgauge.sample(LOG, size=500, segments=SEGMENTS, stratify=["interest"], prior=run).strata
        for run in (None, prior)
    )
    assert neyman[2].name == "toys"
    assert neyman[2].draws > 1.5 * plain[2].draws
    assert all(ours.draws >= theirs.draws // 2 for ours, theirs in zip(neyman, plain, strict=True))


def test_the_error_of_estimated_weights_is_in_the_interval():
    """The value depends on the interest alone, so all of the error comes from the weights."""
    rng = np.random.default_rng(0)
    population = pl.DataFrame(
        {"query": range(30_000), "count": rng.integers(2, 9, 30_000).astype(float), "popularity": "tail"}
    )
    truth, errors = np.average(population["query"] % 3 == 0, weights=population["count"]), []
    for _ in range(400):
        screened = screen(population, 200, rng).with_columns(interest=(pl.col("query") % 3 == 0).cast(pl.String))
        rows, _ = draw(screened, Strata.of(screened, ["interest"], 200), 200, None, rng)
        stratum = (rows["interest"] == "true").cast(pl.Int64).to_numpy()
        design = Design.of(
            np.arange(200), stratum=stratum, weight=rows["weight"].to_numpy(), weight_cv=rows["weight_cv"].to_numpy()
        )
        found = estimate(design.domain(), Measure(stratum.astype(float)))
        errors.append((found.value - truth) / found.se)
    assert screened.height == 10_000
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(1, abs=0.12)


def test_bad_input(tmp_path):
    LOG.write_csv("log.csv")
    with pytest.raises(InputError, match="would replace"):
        relgauge.sample("log.csv", size=10, out=tmp_path / "log.csv")
    with pytest.raises(InputError, match="no dimension 'device'"):
        relgauge.sample(LOG, size=10, stratify=["device"])
    with pytest.raises(InputError, match="--cuts takes"):
        relgauge.sample(LOG, size=10, cuts="5,50")
    with pytest.raises(InputError, match="would match the table of segments but for the suffix"):
        relgauge.sample(LOG, size=10, segments=SEGMENTS.with_columns(pl.col("query") + "?"))
