"""How often verdicts are wrong and found with `--validation`, when the validation is on other queries.

    python benchmarks/validations.py DATA --judged llm-gpt-4o.parquet --sets trec-dl-2021
    python benchmarks/validations.py DATA --judged keywords --labels 150

Each set's queries are split at random. One half validates the judge, and the other compares every pair of rankers.
benchmarks/verdicts.py defines wrong and found.
"""

import argparse
import re
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
from verdicts import KEYS, SCALES, LabelledSet, grades, outcomes, summary

import relgauge
from relgauge.tables.items import read_items
from relgauge.tables.queries import read_queries

LABELS_PER_QUERY = 10


def keyword_judge(labelled: LabelledSet) -> pl.DataFrame:
    """Grades by the share of the query's words that the item has, so it favours keyword rankers."""
    items = read_items(next(labelled.folder.glob("items.*")), labelled.people["item_id"].unique())
    pairs = labelled.people.join(items, on="item_id", maintain_order="left")
    texts = next(
        (dict(read_queries(file).select("id", "text").rows()) for file in labelled.folder.glob("queries.*")), {}
    )

    def stems(text: str | None) -> set[str]:
        return {word[:5] for word in re.findall(r"\w+", (text or "").lower())}

    queries = (stems(texts.get(query, query)) for query in pairs["query"])
    words = map(stems, pairs["title" if "title" in pairs.columns else "text"])
    shares = [len(query & item) / max(len(query), 1) for query, item in zip(queries, words, strict=True)]
    return pairs.select(KEYS).with_columns(label=1 + 4 * pl.Series(shares))


def judged_labels(labelled: LabelledSet, judged: str | None) -> pl.DataFrame:
    if judged in (None, "keywords"):
        return keyword_judge(labelled) if judged else labelled.judged_by("default")
    return grades(labelled.folder / judged.format(set=labelled.name), SCALES[labelled.name])


def split(labelled: LabelledSet, labels: int | None, rng: np.random.Generator) -> tuple[pl.DataFrame, LabelledSet]:
    """People's labels for the validation, at most `labels` of them, and the set without their half of the queries."""
    queries = labelled.people["query"].unique().sort().shuffle(int(rng.integers(2**31)))
    first, rest = queries[: len(queries) // 2], labelled.only(queries[len(queries) // 2 :])
    if labels is None:
        return labelled.only(first).people, rest
    each = max(LABELS_PER_QUERY, -(-labels // len(first)))
    people = labelled.only(first[: labels // each]).people
    return people[rng.permutation(people.height)].group_by("query", maintain_order=True).head(each), rest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=list(SCALES), choices=list(SCALES))
    parser.add_argument("--judged", help="keywords, a table in each set's folder, or a path with {set} in it")
    parser.add_argument("--labels", type=int, help="the size of the validation (default: all of its queries' labels)")
    parser.add_argument("--held-out", action="store_true", help="leave out the queries of the train files")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--log", action="store_true", help="weight the queries by a Zipf log")
    options, rows, fitness = parser.parse_args(), [], Counter[str]()
    for name in options.sets:
        labelled = LabelledSet.read(options.data, name)
        labelled = labelled.held_out() if options.held_out else labelled
        judged = judged_labels(labelled, options.judged)
        for seed in range(options.splits):
            people, rest = split(labelled, options.labels, np.random.default_rng(seed))
            with tempfile.TemporaryDirectory() as folder:
                (found,) = relgauge.validate(people, judged=judged, scale="1-5", out=folder).judges
                fitness[f"{name} {found.fitness}"] += 1

                def compare(control, treatment, log, judged=judged, folder=folder):  # noqa: ANN001, ANN202
                    return relgauge.compare(control, treatment, judged=judged, scale="1-5", log=log, validation=folder)

                rows += outcomes(rest, compare, with_log=options.log, seed=seed)
    print(f"{summary(pl.DataFrame(rows))}\n  Validations: {dict(fitness)}")


if __name__ == "__main__":
    main()
