"""Small forms of the simulations in benchmarks/. With so few trials, the limits leave room for chance."""

import numpy as np
import pytest
from intervals import coverage, coverage_with_mde, false_discovery_rate
from label_errors import noise_verdicts
from sequential import simulated_verdicts, world_with_lift
from worlds import WORLDS, broad


@pytest.mark.parametrize("name", [name for name in WORLDS if name != "harm under 3 in n"])
def test_intervals_hold_the_truth(name):
    rng = np.random.default_rng(1)
    shares = coverage(WORLDS[name](rng), 100, rng)
    assert shares[:, :2].min() >= 0.9
    assert "no effect" not in name or shares[:, 2].max() <= 0.1


def test_false_discoveries_among_segments_are_few():
    (false, true), (false_with_budget, _) = false_discovery_rate(60, np.random.default_rng(1))
    assert max(false, false_with_budget) <= 0.08
    assert true > 0.2


def test_the_interval_of_an_mde_run_holds_the_truth():
    """With 500 trials, a true coverage of 90% clears this bar one time in 30."""
    rng = np.random.default_rng(1)
    assert coverage_with_mde(broad(rng, 150), 0.03, 500, rng) >= 0.925


def test_pure_noise_under_a_log_gives_no_verdict():
    assert noise_verdicts(60, "labels", np.random.default_rng(1), queries=50)["inconclusive"] >= 55


def test_repeated_looks_find_no_effect_where_there_is_none():
    rng = np.random.default_rng(1)
    verdicts = simulated_verdicts(world_with_lift(0, rng, draws=150), 150, rng)
    assert verdicts["improved"] + verdicts["harmed"] <= 11
