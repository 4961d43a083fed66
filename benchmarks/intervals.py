"""How often the intervals hold a known truth, and whether the false discovery rate and the MDE are as stated."""

import argparse

import numpy as np
from worlds import QUERIES, WORLDS, World, broad, shifted, spender, two_harmed_segments

from relgauge.analysis.estimates import Evidence
from relgauge.stats.effect import benjamini_hochberg

ALPHA = 0.05
SLACK = 1e-12


def coverage(world: World, trials: int, rng: np.random.Generator) -> np.ndarray:
    """Rows: every label, and a fifth of the moved pairs up to 400. Columns: delta held, lift held, an effect found."""
    (delta, lift), counts = world.truth(), np.zeros((2, 3))
    for _ in range(trials):
        experiment, grades = world.experiment(rng)
        labels = spender(experiment, grades, rng)
        budget = min(max(int(experiment.rankings.moved_pairs.sum()) // 5, 1), 400)
        for row, graded in zip(counts, (labels.budget(budget), labels.everything())[::-1], strict=True):
            found = graded.effect(ALPHA)
            row += (
                found.ci_low - SLACK <= delta <= found.ci_high + SLACK,
                found.lift_low - SLACK <= lift <= found.lift_high + SLACK,
                found.verdict(0) in ("harmed", "improved"),
            )
    return counts / trials


def coverage_with_mde(world: World, mde: float, trials: int, rng: np.random.Generator) -> float:
    """`--mde` looks at the labels to decide when to stop, which could make its interval too narrow."""
    delta = world.truth()[0]
    runs = (spender(*world.experiment(rng), rng).until_mde(mde, ALPHA).effect(ALPHA) for _ in range(trials))
    return float(np.mean([found.ci_low <= delta <= found.ci_high for found in runs]))


def false_discovery_rate(trials: int, rng: np.random.Generator) -> np.ndarray:
    """Rows as above. Columns: the share of discoveries that are false, and the share of true effects that are found."""
    world, sums = two_harmed_segments(rng), np.zeros((2, 2))
    for _ in range(trials):
        experiment, grades = world.experiment(rng, segments=True)
        labels = spender(experiment, grades, rng)
        for row, graded in zip(sums, (labels.budget(1000), labels.everything())[::-1], strict=True):
            segments = Evidence(experiment, graded.rankings, graded.measures).segments()
            found = benjamini_hochberg(np.array([segment.p_value for segment in segments])) < ALPHA
            row += found[2:].sum() / max(found.sum(), 1), found[:2].mean()
    return sums / trials


def power_at_the_mde(trials: int, rng: np.random.Generator) -> float:
    world = shifted(broad(rng, 2000), np.ones(QUERIES, bool), 0)
    stated = [spender(*world.experiment(rng), rng).everything().effect(ALPHA) for _ in range(20)]
    shifted(world, np.ones(QUERIES, bool), -np.mean([found.mde * found.control for found in stated]))
    runs = (spender(*world.experiment(rng), rng).everything().effect(ALPHA) for _ in range(trials))
    return float(np.mean([found.verdict(0) == "harmed" for found in runs]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", default=[*WORLDS, "mde", "segments", "power"])
    options = parser.parse_args()
    print(f"{'':32}{'every label':^24}{'a budget':^24}\n{'':32}" + "   delta    lift   found" * 2)
    for name in filter(WORLDS.get, options.only):
        rng = np.random.default_rng([options.seed, list(WORLDS).index(name)])
        shares = coverage(WORLDS[name](rng), options.trials, rng)
        print(f"{name:32}" + "".join(f"{share:8.1%}" for share in shares.ravel()), flush=True)
    if "mde" in options.only:
        rng = np.random.default_rng(options.seed)
        print(
            f"With --mde 3%, delta is held {coverage_with_mde(broad(rng), 0.03, options.trials, rng):.1%} of the time"
        )
    if "segments" in options.only:
        rates = false_discovery_rate(options.trials, np.random.default_rng(options.seed))
        for name, (false, true) in zip(("every label", "a budget"), rates, strict=True):
            print(f"Segments, {name}: false discovery rate {false:.1%}; {true:.1%} of true effects found", flush=True)
    if "power" in options.only:
        found = power_at_the_mde(options.trials, np.random.default_rng(options.seed))
        print(f"An effect of the stated MDE is found {found:.1%} of the time")


if __name__ == "__main__":
    main()
