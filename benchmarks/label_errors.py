"""Simulations of the allowance for label error: pure noise must give no verdict, and a harmless change must pass."""

import argparse
from collections import Counter

import numpy as np
import polars as pl

import relgauge

K = 10


def table(name: str, values: np.ndarray) -> pl.DataFrame:
    """From an array of [query, place]. For `label`, a place is an item; for `item_id`, it is a rank."""
    query, place = np.indices(values.shape).reshape(2, -1)
    other = {"item_id": place} if name == "label" else {"rank": place + 1}
    return pl.DataFrame({"query": query, **other, name: values.ravel()}).cast(
        {"query": pl.String, "item_id": pl.String}
    )


def noise_verdicts(trials: int, source: str, rng: np.random.Generator, queries: int = 200) -> Counter[str]:
    """Labels drawn at random, a treatment that shuffles each list, and a Zipf log. `source` is labels or judged."""
    lists = np.tile(np.arange(K), (queries, 1))
    log = pl.DataFrame({"query": np.arange(queries).astype(str), "count": 100_000 // np.arange(1, queries + 1)})
    return Counter(
        relgauge.compare(
            table("item_id", lists),
            table("item_id", rng.permuted(lists, axis=1)),
            log=log,
            **{source: table("label", rng.integers(1, 6, lists.shape))},
        ).verdict
        for _ in range(trials)
    )


def harmless_change(
    moved: float, rng: np.random.Generator, queries: int = 5000
) -> tuple[pl.DataFrame, pl.DataFrame, np.ndarray]:
    """Control, treatment and people's grades. Results that hold `moved` of the discount give way to others as good."""
    grades = np.clip(np.rint(rng.normal(3.6, 0.6, (queries, 1)) + rng.normal(0, 1, (queries, 2 * K))), 1, 5)
    control = np.tile(np.arange(K), (queries, 1))
    return table("item_id", control), table("item_id", control + K * (rng.random(control.shape) < moved)), grades


def passes(moved: float, trials: int, rng: np.random.Generator, folder: str) -> tuple[float, float]:
    """How often `--gate` passes by default, and with a validation of 1,000 labels. The judge is off by 0.6 a label."""
    outcomes = []
    for _ in range(trials):
        control, treatment, grades = harmless_change(moved, rng)
        other = harmless_change(0, rng, queries=50)[2]
        judged, judged_other = (table("label", np.clip(np.rint(rng.normal(g, 0.6)), 1, 5)) for g in (grades, other))
        relgauge.validate(table("label", other), judged=judged_other, out=folder)
        outcomes.append(
            [relgauge.compare(control, treatment, judged=judged, validation=v).passed for v in (None, folder)]
        )
    return tuple(np.mean(outcomes, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch")
    parser.add_argument("--noise-trials", type=int, default=1000)
    parser.add_argument("--trials", type=int, default=100)
    options = parser.parse_args()
    for source in ("labels", "judged") if options.noise_trials else ():
        print(f"Noise as --{source}: {dict(noise_verdicts(options.noise_trials, source, np.random.default_rng(0)))}")
    for moved in (0.02, 0.1, 0.5) if options.trials else ():
        default, validated = passes(moved, options.trials, np.random.default_rng(0), f"{options.scratch}/validation")
        print(
            f"{moved:.0%} of the discount moves: {default:.0%} pass by default, {validated:.0%} validated", flush=True
        )


if __name__ == "__main__":
    main()
