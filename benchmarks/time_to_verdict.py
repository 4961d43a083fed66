"""Time to a verdict of equal precision, against the paper's procedure on tuned transformers.

    python benchmarks/time_to_verdict.py DATA --rates 1.2 0.5

The times are computed, not clocked. Label counts and interval widths come from each experiment's known labels, and
`--rates` are the pairs a second that vlm_speed.py measured for relgauge and for transformers, with one query an item.

relgauge's time is its labels over its rate, plus the measured time of `compare` and of a process that loads the judge.
The paper's is every slot of both arms over transformers' rate, for as many queries as make a paired t interval as
narrow. That interval has no allowance for the judge's error, so ours has none here either.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from public import CLONES, trec_run_pairs
from scipy.stats import t
from speed.timing import timed

import relgauge
from relgauge.tables.arms import read_arm
from relgauge.tables.labels import read_labels

K, SEEDS = 25, 8


class Experiment(NamedTuple):
    arms: list[pl.DataFrame]
    options: dict[str, Any]


def with_labels(folder: Path, labels: str, scale: str) -> Iterator[Experiment]:
    arms = [read_arm(folder / f"{arm}.csv") for arm in ("control", "treatment")]
    return iter([Experiment(arms, {"labels": folder / labels, "scale": scale})] * SEEDS)


def trec(data: Path) -> Iterator[Experiment]:
    """A random pair of runs for each seed, with each query cloned."""

    def cloned(table: pl.DataFrame) -> pl.DataFrame:
        copies = table.join(pl.DataFrame({"copy": range(CLONES)}), how="cross")
        return copies.with_columns(query=pl.format("{}-{}", "query", "copy")).drop("copy")

    runs = trec_run_pairs(data)
    labels = cloned(read_labels(data / "trec-dl-2019/qrels.human.txt", "0-3").select("query", "item_id", "label"))
    for chosen in np.random.default_rng(0).permutation(len(runs))[:SEEDS]:
        yield Experiment(list(map(cloned, runs[chosen])), {"labels": labels, "scale": "0-3", "unlabelled": "lowest"})


def costs(experiment: Experiment, budget: int, seed: int) -> tuple[int, float, float]:
    """Our labels, our seconds apart from the judge, and the slots that the paper's procedure labels."""
    arms = [arm.select("query", "rank", "item_id") for arm in experiment.arms]
    options = experiment.options | {"k": K, "judge_error": 0}
    full = relgauge.compare(*arms, **options)
    started = time.perf_counter()
    ours = relgauge.compare(*arms, **options, budget=budget, seed=seed)
    seconds = time.perf_counter() - started
    counts = np.arange(2, full.queries + 1)
    half_widths = t.ppf(0.975, counts - 1) * full.per_query["delta"].std() / counts**0.5
    queries = min(2 + np.sum(half_widths > (ours.ci_high - ours.ci_low) / 2), full.queries)
    slots = sum(arm.filter(pl.col("rank") <= K).height for arm in arms)
    return ours.labels_used, seconds, queries * slots / full.queries


def start_up(flickr: Path, model: str, precision: str) -> float:
    """The seconds that a whole process takes to label one pair."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RELGAUGE_HOME"], pairs = scratch, Path(scratch, "pairs.csv")
        pl.read_csv(flickr / "control.csv").head(1).write_csv(pairs)
        command = ["label", pairs, "--items", flickr / "items.csv", "--judge", model, "--precision", precision]
        return timed([sys.executable, "-m", "relgauge", *command, "--out", Path(scratch, "labels.csv")])[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rates", type=float, nargs=2, required=True, metavar=("RELGAUGE", "TRANSFORMERS"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--precision", default="int8")
    parser.add_argument("--budget", type=int, default=800)
    options = parser.parse_args()
    experiments = {
        "flickr": with_labels(options.data / "flickr", "crowd-labels.csv", "0-1"),
        "TREC DL 2019": trec(options.data),
        "shop": with_labels(options.data / "shop", "rule-labels.csv", "1-5"),
    }
    loading = start_up(options.data / "flickr", options.model, options.precision)
    print(f"start-up: {loading:.1f} s. Medians of {SEEDS} seeds:")
    for name, each_seed in experiments.items():
        labels, seconds, slots = np.array([costs(one, options.budget, seed) for seed, one in enumerate(each_seed)]).T
        ours, papers = loading + seconds + labels / options.rates[0], slots / options.rates[1]
        gains = papers / ours
        print(
            f"{name}: {np.median(labels):,.0f} labels in {np.median(ours):,.0f} s, against {np.median(slots):,.0f} in "
            f"{np.median(papers):,.0f} s: {np.median(gains):.1f}x ({gains.min():.1f} to {gains.max():.1f})",
            flush=True,
        )


if __name__ == "__main__":
    main()
