"""The variance of a budget's delta, against full lists of as many random queries as the same labels pay for."""

import argparse
from pathlib import Path

import numpy as np
from public import cloned, grades_of, read_grades, trec_run_pairs
from worlds import assemble, spender

from relgauge.experiment.experiment import Experiment
from relgauge.labelling.budget import Graded
from relgauge.tables.arms import read_arm

K = 25
LABELS = 4000


def gain(experiment: Experiment, grades: np.ndarray, trials: int, rng: np.random.Generator) -> float:
    deltas = Graded(experiment, grades).measures.delta.point.value
    paid_for = LABELS / (experiment.pairs.height / len(deltas))
    full_lists = deltas.var(ddof=1) / paid_for * (1 - paid_for / len(deltas))
    drawn = [spender(experiment, grades, rng).budget(LABELS).measures.delta.point.value.mean() for _ in range(trials)]
    return full_lists / np.mean((np.array(drawn) - deltas.mean()) ** 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--pairs", type=int, default=40, help="of TREC runs, drawn from all 171")
    parser.add_argument("--trials", type=int, default=40)
    options, rng = parser.parse_args(), np.random.default_rng(0)

    runs, labels = trec_run_pairs(options.data), read_grades(options.data / "trec-dl-2019/qrels.human.txt", "0-3")
    gains = []
    for chosen in rng.permutation(len(runs))[: options.pairs]:
        experiment = assemble(*runs[chosen], K, rng)
        clones, copied = cloned(experiment)
        gains.append(gain(clones, grades_of(experiment, labels)[copied], options.trials, rng))
    print(
        "TREC DL 2019, quartiles over pairs of runs: "
        + ", ".join(f"{q:.1f}x" for q in np.percentile(gains, [25, 50, 75]))
    )

    for name, file, scale in (("flickr", "crowd-labels.csv", "0-1"), ("shop", "rule-labels.csv", "1-5")):
        experiment = assemble(
            *(read_arm(options.data / name / f"{arm}.csv") for arm in ("control", "treatment")), K, rng
        )
        grades = grades_of(experiment, read_grades(options.data / name / file, scale))
        print(f"{name}: {gain(experiment, grades, 10 * options.trials, rng):.1f}x")


if __name__ == "__main__":
    main()
