"""Whether an audit's interval holds what people would have said, and how many human labels it saves."""

import argparse
from pathlib import Path

import numpy as np
from public import cloned, grades_of, read_grades, redrawn, trec_run_pairs
from scipy import optimize, stats
from worlds import assemble

from relgauge.experiment.experiment import Experiment
from relgauge.labelling.budget import Graded
from relgauge.stats.budget import Draw, queue
from relgauge.stats.correction import Audit, audit_order
from relgauge.stats.effect import Effect, effect
from relgauge.stats.swaps import find_swaps

K = 10
LABELS = 300
ALPHA = 0.05

Case = tuple[Experiment, np.ndarray, dict[str, np.ndarray]]  # with people's grades, and each judge's


def corrected(
    experiment: Experiment, people: np.ndarray, judges: dict[str, np.ndarray], rng: np.random.Generator
) -> dict[str, Effect]:
    rankings, shares = experiment.rankings, experiment.shares
    judged = Draw.everything(find_swaps(rankings))
    audited = audit_order(queue(judged, rankings, shares, rng)).take(LABELS)
    human = np.full(len(people), np.nan)
    human[audited.pairs()] = people[audited.pairs()]
    return {
        name: effect(experiment.design, rankings, Audit(rankings, shares, judged, grades, audited, human).corrected)
        for name, grades in judges.items()
    }


def coverage(cases: list[Case], queries: int, trials: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """For each judge, the share of trials whose interval holds people's delta: corrected, and the judge's own."""
    held = {name: np.zeros(2) for name in cases[0][2]}
    for trial in range(trials):
        population, people, judges = cases[trial % len(cases)]
        truth = Graded(population, people).measures.delta.point.value.mean()
        experiment, copied = redrawn(population, rng.integers(population.queries.height, size=queries))
        judges = {name: grades[copied] for name, grades in judges.items()}
        for name, found in corrected(experiment, people[copied], judges, rng).items():
            own = Graded(experiment, judges[name]).effect(ALPHA)
            held[name] += [interval.ci_low <= truth <= interval.ci_high for interval in (found, own)]
    return {name: counts / trials for name, counts in held.items()}


def ppi_width(experiment: Experiment, people: np.ndarray, judge: np.ndarray, rng: np.random.Generator) -> float:
    """PPI++ on a uniform draw of the pairs that moved."""
    from ppi_py import ppi_mean_ci

    moved = rng.permutation(np.flatnonzero(experiment.rankings.moves))
    weight = experiment.rankings.moves[moved] * len(moved) / experiment.queries.height
    # A query's moves sum to 0, so centring the grades leaves delta as it is, and spares the peer much variance.
    human, judged = (weight * (grades[moved] - judge[moved].mean()) for grades in (people, judge))
    low, high = ppi_mean_ci(human[:LABELS], judged[:LABELS], judged[LABELS:], alpha=ALPHA)
    return float((high - low)[0])


def savings(case: Case, repeats: int, rng: np.random.Generator) -> dict[str, tuple[float, float, float]]:
    """For each judge: labels saved over full lists, the width over that with no judge, and PPI's width over ours."""
    population, people, judges = case
    experiment, copied = cloned(population)
    people, judges = people[copied], {name: grades[copied] for name, grades in judges.items()}
    judges |= {"useless (random)": rng.uniform(1, 5, len(people)), "no judge": np.full(len(people), 3.0)}
    draws = [corrected(experiment, people, judges, rng) for _ in range(repeats)]
    widths = {name: np.mean([draw[name].ci_high - draw[name].ci_low for draw in draws]) for name in judges}
    spread = Graded(experiment, people).measures.delta.point.value.std()

    def full_list_labels(width: float) -> float:
        queries = optimize.brentq(lambda n: 2 * stats.t.ppf(1 - ALPHA / 2, n - 1) * spread / n**0.5 - width, 1.5, 1e9)
        return queries * experiment.pairs.height / experiment.queries.height

    return {
        name: (
            full_list_labels(width) / LABELS,
            width / widths["no judge"],
            np.mean([ppi_width(experiment, people, judges[name], rng) for _ in range(repeats)]) / width
            if name != "no judge"
            else np.nan,
        )
        for name, width in widths.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--trials", type=int, nargs=2, default=[3420, 1026], help="with 43 queries, and with 4,000")
    parser.add_argument("--pairs", type=int, default=171, help="of runs, for the savings")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    trec = options.data / "trec-dl-2019"
    nist = read_grades(trec / "qrels.human.txt", "0-3")
    models = {file.stem: read_grades(file, "0-3") for file in sorted((trec / "llm").iterdir())}
    experiments = [assemble(*runs, K, rng) for runs in trec_run_pairs(options.data)]
    cases = [
        (e, grades_of(e, nist), {name: grades_of(e, labels) for name, labels in models.items()}) for e in experiments
    ]
    cases = [cases[place] for place in rng.permutation(len(cases))]

    for queries, trials in zip((43, 4000), options.trials, strict=True):
        for name, (ours, own) in coverage(cases, queries, trials, rng).items() if trials else ():
            print(f"{queries:5} queries, {name:34} corrected {ours:.1%}, judge alone {own:.1%}", flush=True)
    found = [savings(case, 2, rng) for case in cases[: options.pairs]]
    for name in found[0] if found else ():
        saved, width, ppi = np.median([row[name] for row in found], axis=0)
        print(
            f"{name:34} {saved:.1f}x fewer labels than full lists; {width**-2:.2f}x fewer than with no judge "
            f"({width - 1:+.1%} of width)" + ("" if np.isnan(ppi) else f"; ppi_py needs {ppi**2:.1f}x as many")
        )


if __name__ == "__main__":
    main()
