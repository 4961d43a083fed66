"""How often a verdict is wrong, against people, over every pair of rankers in four sets of labelled searches.

    python benchmarks/verdicts.py DATA                                   # the default judge
    python benchmarks/verdicts.py DATA --judged llm-gpt-4o.parquet --sets trec-dl-2021

A verdict is wrong if it is `improved` or `harmed` against the sign of people's delta, or `no_harm` where their lift is
under -0.5%. A difference is clear if their paired t-test is significant, and found if the verdict names its direction.
Each pair of rankers is compared both ways round: with queries weighted alike, and under a Zipf log of its own.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import stats

import relgauge
from relgauge.tables.arms import read_arm
from relgauge.tables.labels import read_labels_and_scale

SCALES = {"esci": "1-4", "products": "1-4", "home-depot": "1-3", "trec-dl-2021": "0-3"}
MARGIN = 0.005
KEYS = ["query", "item_id"]


@dataclass(frozen=True)
class LabelledSet:
    name: str
    folder: Path
    runs: dict[str, pl.DataFrame]
    people: pl.DataFrame  # query, item_id, label on 1 to 5

    @classmethod
    def read(cls, data: Path, name: str) -> "LabelledSet":
        folder = data / name
        runs = {file.stem: read_arm(file) for file in sorted((folder / "runs").iterdir())}
        files = [file for stem in ("train", "dev", "human") for file in folder.glob(f"{stem}.*")]
        people = pl.concat(grades(file, SCALES[name]).select(*KEYS, "label") for file in files)
        returned = pl.concat(runs.values()).select(KEYS).unique()
        return cls(name, folder, runs, people.join(returned, on=KEYS).group_by(KEYS).mean().sort(KEYS))

    def only(self, queries: pl.Series) -> "LabelledSet":
        kept = pl.col("query").is_in(queries.implode())
        return replace(
            self, runs={n: run.filter(kept) for n, run in self.runs.items()}, people=self.people.filter(kept)
        )

    def held_out(self) -> "LabelledSet":
        """Without the queries of the train file, to which the default judge was fitted."""
        for file in self.folder.glob("train.*"):
            queries = self.people["query"].unique()
            return self.only(queries.filter(~queries.is_in(grades(file, SCALES[self.name])["query"].implode())))
        return self

    def judged_by(self, judge: str) -> pl.DataFrame:
        queries = next(self.folder.glob("queries.*"), None)
        items = next(self.folder.glob("items.*"))
        return relgauge.label(self.people.select(KEYS), items=items, judge=judge, queries=queries).labels

    def scores(self, run: str) -> np.ndarray:
        """People's sDCG of each query, in sorted order, worked out without relgauge's own code."""
        discounts = 1 / np.log2(np.arange(2, max(run["rank"].max() for run in self.runs.values()) + 2))
        gains = self.runs[run].join(self.people, on=KEYS)
        gains = gains.group_by("query").agg(gain=((pl.col("label") - 1) / (pl.col("rank") + 1).log(2)).sum())
        return 0.2 + gains.sort("query")["gain"].to_numpy() / (5 * discounts.sum())


def grades(file: Path, scale: str) -> pl.DataFrame:
    labels, used = read_labels_and_scale(file, scale)
    return labels.with_columns(used.to_grades(pl.col("^(label|score|as_judged)$")))


def zipf_log(queries: pl.Series, rng: np.random.Generator) -> pl.DataFrame:
    return pl.DataFrame({"query": queries, "count": 100_000 // (1 + rng.permutation(len(queries)))})


Compare = Callable[[pl.DataFrame, pl.DataFrame, pl.DataFrame | None], Any]


def outcomes(labelled: LabelledSet, compare: Compare, *, with_log: bool, seed: int = 0) -> Iterator[dict[str, Any]]:
    """A row for each ordered pair of rankers. `compare` takes the control, the treatment and a log or None."""
    scores, queries = {run: labelled.scores(run) for run in labelled.runs}, labelled.people["query"].unique().sort()
    for number, (control, treatment) in enumerate(permutations(labelled.runs, 2)):
        log = zipf_log(queries, np.random.default_rng([seed, number])) if with_log else None
        counts = np.ones(len(queries)) if log is None else log["count"].to_numpy()
        changes = scores[treatment] - scores[control]
        delta = np.average(changes, weights=counts)
        se = np.sqrt(np.average((changes - delta) ** 2, weights=counts) / (counts.sum() - 1))
        result = compare(labelled.runs[control], labelled.runs[treatment], log)
        direction = {"improved": 1, "harmed": -1}.get(result.verdict, 0)
        missed_harm = result.verdict == "no_harm" and delta < -MARGIN * np.average(scores[control], weights=counts)
        yield {
            "set": labelled.name,
            "shuffled": "shuffled" in (control, treatment),
            "wrong": bool(direction * delta < 0 or missed_harm),
            "clear": bool(abs(delta) > stats.t.ppf(0.975, counts.sum() - 1) * se),
            "found": bool(direction * delta > 0),
            "held": bool(result.ci_low - 1e-12 <= delta <= result.ci_high + 1e-12),
        }


def summary(rows: pl.DataFrame) -> str:
    def line(name: str, rows: pl.DataFrame) -> str:
        clear = rows.filter("clear")
        shares = rows["wrong"], clear["found"], clear.filter(~pl.col("shuffled"))["found"], rows["held"]
        return f"  {name:14}{rows.height:6}{clear.height:7}" + "".join(f"{share.mean() or 0:10.1%}" for share in shares)

    parts = {name: part for (name,), part in rows.partition_by("set", as_dict=True).items()}
    products = rows.filter(pl.col("set") != "trec-dl-2021")
    parts |= {"product sets": products, "all": rows} if len(parts) > 1 else {}
    heading = f"  {'':14} Pairs  Clear     Wrong     Found Found, no shuffled  Holds people's delta"
    return "\n".join([heading, *(line(name, part) for name, part in parts.items())])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=list(SCALES), choices=list(SCALES))
    parser.add_argument("--judge", default="default")
    parser.add_argument("--judged", help="a table of a model's labels in each set's folder, or a path with {set} in it")
    parser.add_argument("--judge-error", type=float)
    parser.add_argument("--held-out", action="store_true", help="leave out the queries of the train files")
    parser.add_argument("--people-for-control", action="store_true", help="the judge labels only what control lacks")
    parser.add_argument("--weighting", nargs="+", default=["plain", "log"], choices=["plain", "log"])
    options = parser.parse_args()

    rows: dict[str, list[dict[str, Any]]] = {weighting: [] for weighting in options.weighting}
    for name in options.sets:
        labelled = LabelledSet.read(options.data, name)
        labelled = labelled.held_out() if options.held_out else labelled
        if options.judged:
            judged = grades(labelled.folder / options.judged.format(set=name), SCALES[name])
        else:
            judged = labelled.judged_by(options.judge)

        def compare(control, treatment, log, judged=judged, people=labelled.people):  # noqa: ANN001, ANN202
            labels = people.join(control, on=KEYS, how="semi") if options.people_for_control else None
            return relgauge.compare(
                control, treatment, judged=judged, labels=labels, scale="1-5", log=log, judge_error=options.judge_error
            )

        for weighting, own in rows.items():
            own += outcomes(labelled, compare, with_log=weighting == "log")
    for weighting, own in rows.items():
        print(f"{weighting}\n{summary(pl.DataFrame(own))}")


if __name__ == "__main__":
    main()
