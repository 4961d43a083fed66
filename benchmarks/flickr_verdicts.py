"""The default judge against the crowd on flickr: label or score, a fooled judge, and a control variate."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from public import grades_of, read_grades
from worlds import assemble

import relgauge
from relgauge.analysis.results import Comparison
from relgauge.stats.swaps import find_swaps
from relgauge.tables.arms import read_arm


def shown(result: Comparison) -> str:
    return f"delta {result.delta:+.4f} ({result.ci_low:+.4f} to {result.ci_high:+.4f}), {result.verdict}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    flickr = parser.parse_args().data / "flickr"
    arms = (flickr / "control.csv", flickr / "treatment.csv")
    crowd = {"labels": flickr / "crowd-labels.csv", "scale": "0-1"}

    people = relgauge.compare(*arms, **crowd)
    print(f"crowd: {shown(people)}, t = {people.delta / people.se:.1f}")
    for use in ("label", "score"):
        judged = relgauge.compare(*arms, items=flickr / "items.csv", use=use)
        own, true = (result.per_query["delta"].to_numpy() for result in (judged, people))
        print(
            f"--use {use}: {shown(judged)}, t = {judged.delta / judged.se:.1f}; each query's delta: correlation "
            f"{np.corrcoef(own, true)[0, 1]:.3f}, error {np.sqrt(np.mean((own - true) ** 2)):.4f}"
        )

    by_score = judged.labels.select("query", "item_id", "score")
    with tempfile.TemporaryDirectory() as run:
        fooled = relgauge.compare(arms[0], by_score, items=flickr / "items.csv", out=run)
        relgauge.audit(run, size=300)
        corrected = relgauge.correct(run, human=crowd["labels"], scale="0-1")
    print(f"Ranked by the judge's score. Judge: {shown(fooled)}\n  corrected: {shown(corrected)}")
    print(f"  crowd: {shown(relgauge.compare(arms[0], by_score, **crowd))}")

    # As a control variate the judge removes this share of a budget's variance, but must label a larger draw first.
    experiment = assemble(*map(read_arm, arms), 25, np.random.default_rng(0))
    swaps = find_swaps(experiment.rankings)
    swaps = swaps[~swaps.level]
    tables = (read_grades(crowd["labels"], "0-1"), by_score.rename({"score": "label"}).cast({"label": pl.Float64}))
    covariance = np.cov([swaps.differences(grades_of(experiment, table)) for table in tables], aweights=swaps.mass)
    explained = covariance[0, 1] ** 2 / covariance[0, 0] / covariance[1, 1]
    print(f"The default judge explains {explained:.0%} of the variance within swaps. At best it would save")
    for cheaper in (5, 20, 100):
        print(f"  {(np.sqrt(1 - explained) + np.sqrt(explained / cheaper)) ** -2:.2f}x at 1/{cheaper} of the cost")


if __name__ == "__main__":
    main()
