"""Small experiments, written inline."""

import numpy as np
import polars as pl

from relgauge.judges.protocol import JudgeSpec


def arm(lists):
    """From {query: [item, ...]}. An empty list is a search with no results."""
    rows = [
        (query, rank if item else None, item)
        for query, items in lists.items()
        for rank, item in enumerate(items or [None], 1)
    ]
    return pl.DataFrame(rows, schema={"query": pl.String, "rank": pl.Int64, "item_id": pl.String}, orient="row")


def sdcg(grades, k):
    """An empty slot counts as grade 1."""
    return sum(grade / np.log2(rank + 2) for rank, grade in enumerate([*grades, *[1] * k][:k])) / sum(
        5 / np.log2(rank + 2) for rank in range(k)
    )


def shop(queries=200, k=10, noise=(1.0, 1.0), seed=0):
    """Control, treatment and labels. Each arm ranks a query's 2k items by their grade plus its own noise."""
    rng = np.random.default_rng(seed)
    grades = rng.integers(1, 6, (queries, 2 * k))
    names = [f"query {number}" for number in range(queries)]
    arms = [
        arm({name: [f"{name}/{item}" for item in order[:k]] for name, order in zip(names, orders, strict=True)})
        for orders in (np.argsort(-grades + spread * rng.normal(size=grades.shape)) for spread in noise)
    ]
    rows = [
        (name, f"{name}/{item}", int(grade))
        for name, row in zip(names, grades, strict=True)
        for item, grade in enumerate(row)
    ]
    return *arms, pl.DataFrame(rows, schema=["query", "item_id", "label"], orient="row")


def catalogue(labels):
    """Items whose title says which query they were made for, and their grade there."""
    return labels.select("item_id", title=pl.format("{}|{}|{}", "query", "label", "item_id"))


class TitleReader:
    """A judge for that catalogue. `change` alters the grades that it reads."""

    batch_pairs = 500

    def __init__(self, change):
        self.change = change

    def grade(self, cases):
        grades = []
        for case in cases:
            own, grade, _ = case.fields["title"][0].split("|")
            grades += [self.change(int(grade) if query == own else 1) for query in case.queries]
        return np.array([np.eye(5)[grade - 1] if grade else np.full(5, np.nan) for grade in grades], np.float32)


def judge(name="reader", change=lambda grade: grade, image_size=None):
    return JudgeSpec(name, {"kind": name}, lambda: TitleReader(change), image_size)
