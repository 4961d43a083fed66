"""Small forms of benchmarks/intervals.py. With so few trials, the limits leave room for probability."""

import numpy as np
import pytest
from intervals import coverage, false_discovery_rate
from worlds import WORLDS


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
