"""`compare --until verdict`: the labels that it saves on real experiments, and its error rates in simulation."""

import argparse
import contextlib
import io
from collections import Counter
from pathlib import Path

import numpy as np
from public import grades_of, read_grades, redrawn, trec_run_pairs
from worlds import QUERIES, World, assemble, broad, shifted, spender

import relgauge
from relgauge.stats.estimator import ALPHA

MARGIN = 0.005


def world_with_lift(lift: float, rng: np.random.Generator, draws: int = 500) -> World:
    world = broad(rng, draws)
    for _ in range(3):  # Shifting the volumes changes control's level a little.
        level = np.average(world.scores(world.control), weights=world.volume)
        shifted(world, np.ones(QUERIES, bool), lift * level)
    return world


def simulated_verdicts(world: World, trials: int, rng: np.random.Generator) -> Counter[str]:
    verdicts: Counter[str] = Counter()
    for _ in range(trials):
        graded, alpha, _ = spender(*world.experiment(rng), rng).until_verdict(MARGIN, ALPHA, None)
        verdicts[graded.effect(alpha).verdict(MARGIN)] += 1
    return verdicts


def trec_savings(data: Path, pairs: int, rng: np.random.Generator) -> tuple[list[float], int]:
    """For pairs of runs whose lift is over 5%: all pairs over the labels used, and how many verdicts differed."""
    runs, labels = trec_run_pairs(data), read_grades(data / "trec-dl-2019/qrels.human.txt", "0-3")
    savings, differed = [], 0
    for chosen in rng.permutation(len(runs)):
        experiment = assemble(*runs[chosen], 10, rng)
        clones, copied = redrawn(experiment, np.arange(2000) % experiment.queries.height)
        grades = grades_of(experiment, labels)[copied]
        full = spender(clones, grades, rng).everything().effect(ALPHA)
        if abs(full.lift) > 0.05:
            graded, alpha, _ = spender(clones, grades, rng).until_verdict(MARGIN, ALPHA, None)
            savings.append(len(grades) / np.count_nonzero(~np.isnan(graded.grades)))
            differed += graded.effect(alpha).verdict(MARGIN) != full.verdict(MARGIN)
        if len(savings) == pairs:
            break
    return savings, differed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--only", nargs="+", default=["flickr", "trec", "errors"])
    options, rng = parser.parse_args(), np.random.default_rng(0)
    with contextlib.redirect_stderr(io.StringIO()):
        if "flickr" in options.only:
            control, treatment, items = (options.data / f"flickr/{n}.csv" for n in ("control", "treatment", "items"))
            runs = [relgauge.compare(control, treatment, items=items, until="verdict", seed=s) for s in range(20)]
            used = [run.labels_used for run in runs]
            print(f"flickr: {dict(Counter(run.verdict for run in runs))}, labels {np.percentile(used, [0, 50, 100])}")
        if "trec" in options.only:
            savings, differed = trec_savings(options.data, 171, rng)
            quartiles = np.percentile(savings, [25, 50, 75]).round()
            print(f"TREC: {len(savings)} pairs, {quartiles} times fewer labels, {differed} verdicts differ", flush=True)
        for lift in (0, -1.01 * MARGIN) if "errors" in options.only else ():
            verdicts = simulated_verdicts(world_with_lift(lift, rng), options.trials, rng)
            print(f"A true lift of {lift:+.3%}: {dict(verdicts)}", flush=True)


if __name__ == "__main__":
    main()
