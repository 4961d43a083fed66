import numpy as np
import pytest
from experiments import arm
from hypothesis import given
from hypothesis import strategies as st
from worlds import assemble

from relgauge.stats.budget import Draw, queue
from relgauge.stats.measures import measure_all, measure_draw
from relgauge.stats.swaps import find_swaps

lists = st.lists(st.sampled_from("abcdefgh"), max_size=6, unique=True)


def experiment_of(rows, rng):
    return assemble(*(arm({f"q{n}": row[side] for n, row in enumerate(rows)}) for side in (0, 1)), 6, rng)


@given(st.lists(st.tuples(lists, lists), min_size=1, max_size=5), st.integers(0, 100))
def test_couples_add_up_to_the_level_and_the_difference(rows, seed):
    rng = np.random.default_rng(seed)
    experiment = experiment_of(rows, rng)
    rankings, grades = experiment.rankings, rng.uniform(1, 5, experiment.pairs.height)
    whole = measure_all(rankings, experiment.shares, grades)
    paired = measure_draw(rankings, experiment.shares, Draw.everything(find_swaps(rankings)), grades)
    assert paired.delta.point.value == pytest.approx(whole.delta.point.value, abs=1e-11)
    assert paired.level.point.value == pytest.approx(whole.level.point.value, abs=1e-11)


def test_a_draw_is_unbiased_and_knows_its_own_variance():
    rng = np.random.default_rng(0)
    experiment = experiment_of(
        [[list(rng.permutation(list("abcdefgh"))[:n]) for n in rng.integers(3, 7, 2)] for _ in range(80)], rng
    )
    rankings, shares, grades = experiment.rankings, experiment.shares, rng.uniform(1, 5, experiment.pairs.height)
    among, found = Draw.everything(find_swaps(rankings)), []
    for _ in range(1000):
        delta = measure_draw(rankings, shares, queue(among, rankings, shares, rng).take(120), grades).delta.point
        found.append((shares @ delta.value, shares**2 @ delta.noise.variance))
    estimates, variances = np.transpose(found)
    truth = shares @ measure_all(rankings, shares, grades).delta.point.value
    assert abs(estimates.mean() - truth) < 3 * estimates.std() / 1000**0.5
    assert variances.mean() == pytest.approx(estimates.var(), rel=0.15)
