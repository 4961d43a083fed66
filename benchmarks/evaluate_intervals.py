"""How often the intervals of `evaluate` and of `compare --metrics` hold a known truth."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from worlds import K, World, broad, ceiling, heavy_head, personalised, tiny_strata

from relgauge.analysis.evaluation.scoreboard import Scoreboard, label_arms
from relgauge.analysis.evaluation.treatments import compare_metrics
from relgauge.experiment.build import align_arms
from relgauge.experiment.traffic import Traffic
from relgauge.labelling.sources import LabelOptions, LabelSource, LabelTable
from relgauge.stats.metrics.lists import Labels, Lists
from relgauge.stats.metrics.names import parse_metrics
from relgauge.stats.metrics.scores import score_lists
from relgauge.stats.popularity import THIRDS, Cuts
from relgauge.tables.labels import GRADES

METRICS = parse_metrics(f"sDCG@{K} nDCG@{K} P@5 RR@{K} AP@{K} R@{K} Success@1 Irrelevant@{K}")
RATERS = 40  # where labels are noisy, the truth is the mean score over this many independent raters
SLACK = 1e-9


@dataclass(frozen=True)
class Scenario:
    world: Callable[[np.random.Generator], World]
    weighting: str
    label_noise: float = 0.0  # the standard deviation of a label, in grades


SCENARIOS = {
    "50 queries": Scenario(lambda rng: broad(rng, 50), "equal"),
    "nearly all 5s": Scenario(ceiling, "equal"),
    "log": Scenario(heavy_head, "log"),
    "log, noisy labels": Scenario(heavy_head, "log", 0.7),
    "log, personalised": Scenario(personalised, "log"),
    "sample of tiny strata": Scenario(tiny_strata, "sample"),
    "sample, noisy labels": Scenario(heavy_head, "sample", 0.7),
}


def rated(grades: np.ndarray, noise: float, rng: np.random.Generator) -> np.ndarray:
    return np.clip(np.rint(grades + noise * rng.normal(size=grades.shape)), 1, 5)


def true_means(world: World, lists: np.ndarray, grades: np.ndarray) -> np.ndarray:
    queries, versions, _ = lists.shape
    number, rank = np.nonzero(lists.reshape(-1, K) >= 0)
    pair = number // versions * grades.shape[1] + lists.reshape(-1, K)[number, rank]
    ranked = Lists(number, rank + 1, pair, np.arange(queries).repeat(versions))
    query, flat = np.arange(queries).repeat(grades.shape[1]), grades.ravel()
    labels = Labels(flat, np.ones(len(flat), bool), query, flat, np.zeros(queries))
    scores = (score_lists(metric, ranked, labels)[1].reshape(queries, -1).mean(axis=1) for metric in METRICS)
    return np.array([np.average(own, weights=world.volume) for own in scores])


def draw_traffic(world: World, weighting: str, rng: np.random.Generator) -> Traffic:
    if weighting == "equal":
        return Traffic.equal(pl.DataFrame({"query": rng.choice(len(world.volume), world.draws[0], replace=False)}))
    strata = []
    for stratum, draws in enumerate(world.draws):
        volume = world.volume * (world.stratum == stratum)
        strata.append((rng.choice(len(volume), draws, p=volume / volume.sum()), np.full(draws, volume.sum() / draws)))
    query, weight = map(np.concatenate, zip(*strata, strict=True))
    sample = pl.DataFrame({"query": query, "stratum": world.stratum[query], "weight": weight})
    if weighting == "sample":
        return Traffic.of_sample(sample)
    log = sample.group_by("query", maintain_order=True).agg(count=pl.len().cast(pl.Float64))
    return Traffic.of_log(log, Cuts.parse(THIRDS))


def intervals(world: World, scenario: Scenario, rng: np.random.Generator) -> np.ndarray:
    """For the treatment's level and for its change: each metric's lower and upper end."""
    traffic = draw_traffic(world, scenario.weighting, rng)
    drawn = traffic.draws.group_by("query").agg(pl.sum("repeats")).sort("query")
    queries, times = drawn["query"].to_numpy(), drawn["repeats"].to_numpy()
    lists = {
        "control": world._arm(world.control, queries, 0.9 * times, rng),
        "treatment": world._arm(world.treatment, queries, 0.1 * times, rng),
    }
    arms, *_ = align_arms(lists, k=K, traffic=traffic, segments=None, texts=None, absent="bound", rng=rng)
    grades = rated(world.grades[queries], scenario.label_noise, rng)
    row, item = np.indices(grades.shape).reshape(2, -1)
    table = pl.DataFrame({"query": queries[row], "item_id": item, "label": grades.ravel()})
    # Exact labels are declared so, which leaves sampling error as the only term that could hold the truth.
    options = LabelOptions(labels=table, judge_error=None if scenario.label_noise else 0)
    source = LabelSource(LabelTable("labels", table, GRADES), None, None, None, options)
    scorer = label_arms(arms, source, METRICS, 0).scorer
    both = Scoreboard(scorer, METRICS).overall(1), compare_metrics(scorer, METRICS, 0.05)
    return np.array([[(metric.ci_low, metric.ci_high) for metric in found] for found in both])


def coverage(scenario: Scenario, trials: int, rng: np.random.Generator, raters: int = RATERS) -> np.ndarray:
    """Rows: the level, and the change. A column for each metric."""
    world = scenario.world(rng)
    ratings = [rated(world.grades, scenario.label_noise, rng) for _ in range(raters if scenario.label_noise else 1)]
    control, treatment = (
        np.mean([true_means(world, lists, grades) for grades in ratings], axis=0)
        for lists in (world.control, world.treatment)
    )
    truth = np.array([treatment, treatment - control])
    ends = np.array([intervals(world, scenario, rng) for _ in range(trials)])
    return ((ends[..., 0] - SLACK <= truth) & (truth <= ends[..., 1] + SLACK)).mean(axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", default=list(SCENARIOS))
    options = parser.parse_args()
    print(f"{'':32}" + "".join(f"{metric.family:>11}" for metric in METRICS))
    for name in options.only:
        rng = np.random.default_rng([options.seed, list(SCENARIOS).index(name)])
        for kind, shares in zip(("level", "change"), coverage(SCENARIOS[name], options.trials, rng), strict=True):
            print(f"{name:24}{kind:8}" + "".join(f"{share:11.1%}" for share in shares), flush=True)


if __name__ == "__main__":
    main()
