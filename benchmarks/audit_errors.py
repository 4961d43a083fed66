"""The error rates of `correct` against a known truth: coverage, pure noise under a log, and stopping early."""

import argparse
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl
from audit_verdicts import labelled_so_far, run_in_memory
from label_errors import K, table

from relgauge.analysis.run import Run
from relgauge.auditing.plan import AuditPlan
from relgauge.labelling.budget import Graded
from relgauge.stats.arrays import sum_by

MARGIN = 0.005


def simulated_run(queries: int, rng: np.random.Generator, *, log: bool = False) -> Run:
    """The treatment replaces a third of the results. The judge's grades are set anew in each trial."""
    control = np.tile(np.arange(K), (queries, 1))
    treatment = control + K * (rng.random(control.shape) < 1 / 3)
    counts = pl.DataFrame({"query": np.arange(queries).astype(str), "count": 100_000 // np.arange(1, queries + 1)})
    judged = table("label", rng.integers(1, 6, (queries, 2 * K)))
    return run_in_memory(table("item_id", control), table("item_id", treatment), judged, log=counts if log else None)


def trials_of(run: Run, worse: float, trials: int, rng: np.random.Generator) -> Iterator[tuple[AuditPlan, np.ndarray]]:
    """A new audit, and people's grades. A share `worse` of new results is a grade worse, and the judge favours them."""
    rankings = run.experiment.rankings
    is_new = sum_by(rankings.pair, rankings.moves, rankings.pairs) > 0
    for seed in range(trials):
        people = rng.normal(3.5, 0.6, rankings.queries)[rankings.pair_query] + rng.normal(size=rankings.pairs)
        people = np.clip(np.rint(people), 2, 5) - is_new * (rng.random(rankings.pairs) < worse)
        judge = np.clip(people + 0.5 * is_new + rng.normal(0, 0.8, rankings.pairs), 1, 5)
        yield AuditPlan.new(replace(run, graded=Graded(run.experiment, judge)), seed), people


def moved_discount(run: Run) -> float:
    return float(run.experiment.rankings.moves.clip(0).sum() / run.experiment.rankings.queries)


def coverage(trials: int, alphas: list[float], rng: np.random.Generator, queries: int = 150) -> list[float]:
    """For each alpha, how often the interval after 300 labels holds people's delta."""
    run, worse, held = simulated_run(queries, rng), 0.2, []
    truth = -worse * moved_discount(run)
    for plan, people in trials_of(run, worse, trials, rng):
        evidence = labelled_so_far(plan.extended(300), people, 300).evidence
        held.append([found.ci_low <= truth <= found.ci_high for found in map(evidence.effect, alphas)])
    return np.mean(held, axis=0).tolist()


def noise_verdicts(trials: int, size: int, rng: np.random.Generator, queries: int = 200) -> Counter[str]:
    """The new results are as good as the old, and a Zipf log counts the noise of a few labels many times."""
    audits = trials_of(simulated_run(queries, rng, log=True), 0, trials, rng)
    analyses = (labelled_so_far(plan.extended(size), people, size) for plan, people in audits)
    return Counter(analysis.evidence.effect(0.05).verdict(MARGIN) for analysis in analyses)


def stopped_verdicts(run: Run, worse: float, trials: int, rng: np.random.Generator) -> tuple[Counter[str], float]:
    """The verdicts of audits of up to 1,000 labels that stop when they are told to, and their median size."""
    verdicts, sizes = Counter[str](), []
    for plan, people in trials_of(run, worse, trials, rng):
        plan = replace(plan.extended(1000), sequential=True)
        analyses = (labelled_so_far(plan, people, labels) for labels in (*range(50, 1000, 50), 1000))
        last = next(analysis for analysis in analyses if analysis.can_stop)
        verdicts[last.evidence.effect(0.05).verdict(MARGIN)] += 1
        sizes.append(last.people.count)
    return verdicts, float(np.median(sizes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials, rng = parser.parse_args().trials, np.random.default_rng(0)
    print(f"The 95% interval holds people's delta in {coverage(2 * trials, [0.05], rng)[0]:.1%}", flush=True)
    for size in (300, 3000):
        print(f"Noise under a log, {size} labels: {dict(noise_verdicts(trials, size, rng))}", flush=True)
    run = simulated_run(300, rng)
    past_margin = 1.01 * MARGIN * 0.7 / moved_discount(run)  # people give control an sDCG of 0.7
    for name, worse in (("no effect", 0), ("a drop just past the margin", past_margin), ("a drop of 5%", 0.52)):
        print(f"--until verdict, {name}: {stopped_verdicts(run, worse, trials, rng)}", flush=True)


if __name__ == "__main__":
    main()
