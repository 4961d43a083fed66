"""A judge's agreement with people on the dev files, and on the hard cases: python benchmarks/judge_quality.py DATA

A verdict depends on differences within a query, so the correlation and the slope of people's grade on the judge's are
also given with each query's mean taken out. `Error/spread` is the squared error over the variance that p1 to p5 claim.
The hard cases are model-written. Each is right if the better of its two titles gets the higher score.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import spearmanr

import relgauge
from relgauge.stats.agreement import qwk
from relgauge.tables.labels import Scale, read_labels

SCALES = {"esci": (1, 4), "products": (1, 4), "home-depot": (1, 3), "kuake": (0, 3), "flickr": (1, 4)}
HARD_CASES = Path(__file__).with_name("hard_cases.psv")


def agreement(folder: Path, **judge: str | None) -> dict[str, object]:
    low, high = SCALES[folder.name]
    people = read_labels(next(folder.glob("dev.*")), f"{low}-{high}").select("query", "item_id", people="label")
    judged = relgauge.label(people.drop("people"), items=next(folder.glob("items.*")), **judge).labels
    both = people.join(judged, on=["query", "item_id"]).with_columns(Scale(low, high).to_grades(pl.col("people")))
    human, score = both["people"].to_numpy(), both["score"].to_numpy()
    within = both.select(pl.col("people", "score") - pl.col("people", "score").mean().over("query")).to_numpy().T
    variance = (both.select("^p[1-5]$").to_numpy() * (np.arange(1, 6) - score[:, None]) ** 2).sum(axis=1)
    label = both["as_judged" if "as_judged" in both.columns else "score"].to_numpy()
    return {
        "Set": folder.name,
        "Spearman": spearmanr(human, score).statistic,
        "Within queries": np.corrcoef(within)[0, 1],
        "Slope": np.polyfit(within[1], within[0], 1)[0],
        "QWK": qwk(*(np.rint((grades - 1) / 4 * (high - low)).astype(int) for grades in (human, label))),
        "RMSE": np.sqrt(np.mean((human - score) ** 2)) / 4 * (high - low),
        "Error/spread": np.mean((human - score) ** 2) / variance.mean(),
    }


def hard_cases(**judge: str | None) -> pl.DataFrame:
    cases = pl.read_csv(HARD_CASES, separator="|", quote_char=None)
    pairs = cases.unpivot(["better", "worse"], index="query", value_name="title").with_columns(item_id="title")
    judged = relgauge.label(pairs.select("query", "item_id"), items=pairs.select("item_id", "title").unique(), **judge)
    scores = pairs.join(judged.labels, on=["query", "item_id"], maintain_order="left")["score"].to_numpy()
    cases = cases.with_columns(right=np.greater(*scores.reshape(2, -1)))
    kinds = pl.concat([cases, cases.with_columns(kind=pl.lit("all"))]).group_by("kind", maintain_order=True)
    return kinds.agg(pl.col("right").sum(), cases=pl.len())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="*", default=list(SCALES), choices=list(SCALES))
    parser.add_argument("--judge", default="default")
    parser.add_argument("--precision")
    options = parser.parse_args()
    judge = {"judge": options.judge, "precision": options.precision}
    with pl.Config(float_precision=3, tbl_rows=20):
        print(pl.DataFrame([agreement(options.data / name, **judge) for name in options.sets]))
        print(hard_cases(**judge))


if __name__ == "__main__":
    main()
