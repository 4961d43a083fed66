"""How often a leaderboard's best group holds the true best arm, and its size against Holm-corrected t-tests."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.stats import ttest_rel

import relgauge
from relgauge.analysis.evaluation.ranking import rank_arms
from relgauge.stats.design import Design
from relgauge.stats.estimator import Measure, mean
from relgauge.stats.leaderboard import lead_p_value

QUERIES = 4000
TIE = 1e-6  # how far the true best is ahead in a near tie, where it is likeliest to be ruled out


def normal(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    return rng.normal(0, 0.1, shape)


def sparse(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Each arm changes a tenth of the queries."""
    return rng.normal(0, 0.2, shape) * (rng.random(shape) < 0.1)


def skewed(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Each arm but the best loses much on 3% of the queries, and makes up for it on the rest."""
    return rng.normal(0, 0.03, shape) - 0.4 * (rng.random(shape) < 0.03) * (np.arange(shape[0]) > 0)[:, None]


# How far each arm is behind the best, the arms' deviations by query, the draws, and the exponent of a Zipf log.
SCENARIOS: dict[str, tuple[np.ndarray, Callable[..., np.ndarray], int, float]] = {
    "2 nearly tied": (np.array([0, TIE]), normal, 50, 0),
    "20 nearly tied": (np.array([0, *[TIE] * 19]), normal, 50, 0),
    "5 nearly tied, 15 poor": (np.array([0, *[TIE] * 4, *[0.1] * 15]), normal, 50, 0),
    "20 evenly spread": (np.linspace(0, 0.2, 20), normal, 50, 0),
    "20 nearly tied, sparse": (np.array([0, *[TIE] * 19]), sparse, 200, 0),
    "5 nearly tied, skewed": (np.array([0, *[TIE] * 4]), skewed, 200, 0),
    "20 nearly tied, log": (np.array([0, *[TIE] * 19]), normal, 500, 1.2),
    "5 nearly tied, skewed, log": (np.array([0, *[TIE] * 4]), skewed, 500, 1.2),
}


def best_group(scores: np.ndarray, repeats: np.ndarray) -> set[int]:
    domain = Design.of(np.arange(scores.shape[1]), repeats=repeats).domain()

    def p_value(leader: int, other: int) -> float:
        return lead_p_value(domain, Measure(scores[leader] - scores[other]))

    standings = rank_arms([*map(str, range(len(scores)))], [mean(domain, Measure(own)) for own in scores], p_value)
    return {arm for arm, standing in standings.items() if standing.in_best_group}


def holm_group(scores: np.ndarray) -> set[int]:
    leader, *others = np.argsort(-scores.mean(axis=1)).tolist()
    p_values = np.nan_to_num(ttest_rel(scores[[leader]], scores[others], axis=1).pvalue, nan=1)
    order = np.argsort(p_values)
    ruled_out = np.logical_and.accumulate(p_values[order] < 0.05 / np.arange(len(others), 0, -1))
    return {leader, *np.array(others)[order[~ruled_out]].tolist()}


def simulate(name: str, trials: int, rng: np.random.Generator) -> np.ndarray:
    """Means of: the best is in the group, the group's size, the same two for Holm's, and the group is the larger."""
    behind, deviations, draws, zipf = SCENARIOS[name]
    volume, found = np.arange(1.0, QUERIES + 1) ** -zipf, []
    population = deviations((len(behind), QUERIES), rng)
    population -= (np.average(population, axis=1, weights=volume) + behind)[:, None]
    for _ in range(trials):
        searches = rng.choice(QUERIES, draws, p=volume / volume.sum(), replace=bool(zipf))
        queries, repeats = np.unique(searches, return_counts=True)
        ours, holm = best_group(population[:, queries], repeats.astype(float)), holm_group(population[:, searches])
        found.append((0 in ours, len(ours), 0 in holm, len(holm), len(ours) > len(holm)))
    return np.mean(found, axis=0)


def against_people(runs: Path, people: Path, judged: Path, boards: int, rng: np.random.Generator) -> None:
    """Leaderboards of five runs by a model's labels. Each should star the run that people would put first."""
    shared = {"scale": "0-3", "metrics": "sDCG@10", "unlabelled": "lowest"}
    truth = {arm.name: arm.metrics[0].value for arm in relgauge.evaluate(runs, labels=people, **shared).arms}
    files = {file.stem: file for file in sorted(runs.iterdir())}
    chosen = [rng.choice(list(files), 5, replace=False).tolist() for _ in range(boards)]
    for judge_error in (None, 0):
        held, sizes = [], []
        for names in chosen:
            board = relgauge.evaluate([files[name] for name in names], judged=judged, judge_error=judge_error, **shared)
            group = [arm.name for arm in board.arms if arm.in_best_group]
            held.append(max(map(truth.get, group)) == max(map(truth.get, names)))
            sizes.append(len(group))
        setting = "--judge-error 0" if judge_error == 0 else "default"
        print(
            f"{judged.name:28}{setting:18}people's best starred {np.mean(held):6.1%}, {np.mean(sizes):.2f} of 5 starred"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--trec", type=Path, help="the trec-dl-2021 folder, to rank real runs by models' labels")
    parser.add_argument("--boards", type=int, default=100)
    options = parser.parse_args()
    print(f"{'':28}{'best in group':>14}{'size':>7}{'Holm: best':>12}{'size':>7}{'larger than Holm':>18}")
    for number, name in enumerate(SCENARIOS if options.trials else ()):
        held, size, holm_held, holm_size, larger = simulate(name, options.trials, np.random.default_rng(number))
        print(f"{name:28}{held:14.1%}{size:7.2f}{holm_held:12.1%}{holm_size:7.2f}{larger:18.1%}", flush=True)
    for judged in sorted(options.trec.glob("llm-*.parquet")) if options.trec else ():
        rng = np.random.default_rng(0)
        against_people(options.trec / "runs", options.trec / "human.parquet", judged, options.boards, rng)


if __name__ == "__main__":
    main()
