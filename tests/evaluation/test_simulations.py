"""Small forms of benchmarks/evaluate_intervals.py and leaderboard.py. The limits leave room for so few trials."""

import numpy as np
import pytest
from evaluate_intervals import SCENARIOS, coverage
from leaderboard import simulate


@pytest.mark.parametrize("name", ["log, noisy labels", "sample of tiny strata"])
def test_intervals_hold_the_truth(name):
    shares = coverage(SCENARIOS[name], 50, np.random.default_rng(1), raters=20)
    assert shares.mean() >= 0.94 and shares.min() >= 0.86


def test_the_best_group_holds_the_best_and_is_no_larger_than_holms():
    held, size, _, _, larger = simulate("5 nearly tied, 15 poor", 100, np.random.default_rng(1))
    assert held >= 0.94 and size < 6 and not larger
