"""One query's ranked lists with their items and grades, as the report and the explorer show them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median
from typing import Any

import numpy as np
import polars as pl

from relgauge.experiment.experiment import AlignedArms, indices
from relgauge.report.item_text import ItemText
from relgauge.report.overview import clipped
from relgauge.stats.arrays import Floats
from relgauge.tables.items import items_for_pairs, text_fields
from relgauge.tables.labels import GRADES, Scale

_MOST_TEXT_IN_A_TILE = 120
_NEAR_THE_MEAN = 0.2  # in grades


@dataclass(frozen=True)
class Slot:
    pair: int
    rank: int
    other_rank: int | None  # in the other list's top K
    item_id: str
    text: ItemText
    image: str | None
    grade: float | None  # on 1 to 5
    was_asked: bool  # False where a budget left the pair unlabelled
    reason: str | None  # the judge's explanation of its grade
    people: list[tuple[str | None, float]]  # each rater, if named, and their grade

    @property
    def name(self) -> str:
        return clipped(self.text.lead() or self.item_id, 100)


@dataclass(frozen=True)
class RankedList:
    slots: dict[int, Slot]  # by rank
    is_absent: bool  # the arm lacks this query, so its results are unknown

    @property
    def unshared(self) -> list[Slot]:
        """The results that the other list lacks."""
        return [slot for slot in self.slots.values() if slot.other_rank is None]

    @property
    def moved(self) -> list[Slot]:
        """The results that the other list has at another rank."""
        return [slot for slot in self.slots.values() if slot.other_rank not in (None, slot.rank)]


@dataclass(frozen=True)
class QueryLists:
    name: dict[str, str | None]  # query, [query_id], [market]
    segments: list[tuple[str, str]]  # dimension and name
    lists: list[RankedList]  # one or two
    versions: int  # the most lists that an arm has for this query; the first is shown

    @property
    def slots(self) -> list[Slot]:
        return [slot for ranked in self.lists for slot in ranked.slots.values()]

    @property
    def depth(self) -> int:
        return max((slot.rank for slot in self.slots), default=0)

    @cached_property
    def mean_grade(self) -> float | None:
        grades = [slot.grade for slot in self.slots if slot.grade is not None]
        return fmean(grades) if grades else None

    def effect(self, slot: Slot, rose: bool) -> int:
        """1 if the move helped, -1 if it hurt, 0 if the result has no label or about the query's mean grade."""
        if slot.grade is None or self.mean_grade is None or abs(slot.grade - self.mean_grade) < _NEAR_THE_MEAN:
            return 0
        return 1 if (slot.grade > self.mean_grade) == rose else -1

    @property
    def suits_tiles(self) -> bool:
        """Most results are a picture with little text."""
        slots = self.slots
        pictured = sum(bool(slot.image) for slot in slots) > len(slots) / 2
        return pictured and median(slot.text.length for slot in slots) <= _MOST_TEXT_IN_A_TILE


@dataclass(frozen=True)
class ListReader:
    arms: AlignedArms
    labels: pl.DataFrame  # pair, grade, [reason], [by_model]: as `given_grades` returns them
    items: pl.DataFrame | None
    people: pl.DataFrame | None = None  # pair, rater, grade

    def read(self, queries: Sequence[int], arms: Sequence[int], deepest: int | None = None) -> list[QueryLists]:
        """The lists that these one or two arms gave for each query."""
        pairs = self.arms.pairs.with_row_index("pair").filter(pl.col("query_no").is_in(list(queries)))
        slots = of_pairs(self.arms.slots, pairs["pair"])
        slots = slots.with_columns(arm=pl.col("arm" if "arm" in slots.columns else "treated").cast(pl.Int64))
        slots = slots.filter(pl.col("arm").is_in(list(arms))).with_columns(query_no=self._query_of(pl.col("pair")))
        versions = dict(slots.group_by("query_no").agg(pl.max("list") + 1).iter_rows())
        slots = slots.filter(pl.col("list") == 0)
        ranks = {(pair, arm): rank for pair, arm, rank in slots.select("pair", "arm", "rank").iter_rows()}
        slots = slots.filter(pl.col("rank") <= (deepest or self.arms.k))
        details = self._details(slots["pair"].unique())

        found: dict[tuple[int, int], dict[int, Slot]] = {(query, arm): {} for query in queries for arm in arms}
        for query, arm, pair, rank in slots.select("query_no", "arm", "pair", "rank").iter_rows():
            other_rank = next((ranks.get((pair, other)) for other in arms if other != arm), None)
            found[query, arm][rank] = Slot(pair, rank, other_rank, **details[pair])
        return [
            QueryLists(
                self.arms.names.row(query, named=True),
                [(names.name, names[query]) for names in self.arms.query_segments if names.name != "market"],
                [RankedList(found[query, arm], bool(self.arms.lacks[arm, query])) for arm in arms],
                versions.get(query, 1),
            )
            for query in queries
        ]

    def unranked(self, pairs: pl.Series) -> list[Slot]:
        """These pairs as slots that belong to no list. Their rank is 0."""
        details = self._details(pairs)
        return [Slot(pair, 0, None, **details[pair]) for pair in pairs]

    def _query_of(self, pair: pl.Expr) -> pl.Expr:
        return pl.lit(self.arms.pairs["query_no"]).gather(pair)

    def _details(self, pairs: pl.Series) -> dict[int, dict[str, Any]]:
        rows = item_rows(self.items, self.arms.named_pairs(indices(pairs)))
        labels = {row["pair"]: row for row in of_pairs(self.labels, pairs).iter_rows(named=True)}
        people: dict[int, list[tuple[str | None, float]]] = {pair: [] for pair in pairs}
        for pair, rater, grade in () if self.people is None else of_pairs(self.people, pairs).iter_rows():
            people[pair].append((rater, grade))
        details, is_mixed = {}, "by_model" in self.labels.columns and self.labels["by_model"].any()
        for pair, item_id, image, fields in zip(pairs, rows["item_id"], rows["image"], text_fields(rows), strict=True):
            label = labels.get(pair, {})
            if is_mixed and label.get("grade") is not None and not label["by_model"]:
                people[pair].append((None, label["grade"]))
            details[pair] = {
                "item_id": item_id,
                "text": ItemText.of(fields),
                "image": image,
                "grade": label.get("grade"),
                "was_asked": bool(label),
                "reason": label.get("reason"),
                "people": people[pair],
            }
        return details


def given_grades(labels: pl.DataFrame, use: str) -> pl.DataFrame:
    """A run's labels with `grade` as it was given: not calibrated, and null where a missing label counts as lowest."""
    return labels.with_columns(grade=pl.coalesce(pl.col(f"^{use}$"), "label").cast(pl.Float64))


def grades_by_pair(arms: AlignedArms, labels: pl.DataFrame) -> Floats:
    """NaN for every pair without a label."""
    grades = np.full(arms.pairs.height, np.nan)
    grades[indices(labels["pair"])] = labels["grade"].to_numpy()
    return grades


def arm_names(control: str, treatment: str) -> list[str]:
    """Each arm's role, and its own name if that says more."""
    named = (("Control", control), ("Treatment", treatment))
    return [role if name.lower() == role.lower() else f"{role}: {clipped(name, 80)}" for role, name in named]


def people_by_pair(arms: AlignedArms, labels: pl.DataFrame) -> pl.DataFrame:
    """pair, rater, grade, from labels on 1 to 5 that name their pairs as the run does. Other pairs are dropped."""
    shared = {*labels.columns} & {*arms.names.columns}
    keys = ["query_id" if "query_id" in shared else "query", *shared & {"market"}]
    queries = arms.names.select(keys).with_row_index("query_no").cast({"query_no": arms.pairs["query_no"].dtype})
    found = labels.drop_nulls("label").join(queries, on=keys, nulls_equal=True)
    found = found.join(arms.pairs.with_row_index("pair"), on=["query_no", "item_id"])
    rater = pl.col("rater") if "rater" in labels.columns else pl.lit(None, pl.String)
    return found.select(pl.col("pair").cast(pl.Int64), rater=rater, grade=pl.col("label").cast(pl.Float64))


def item_rows(items: pl.DataFrame | None, pairs: pl.DataFrame) -> pl.DataFrame:
    """The catalogue's row for each pair, with only an id if there is no catalogue."""
    if items is None:
        return pairs.select("item_id", image=pl.lit(None, pl.String))
    return items_for_pairs(items.filter(pl.col("item_id").is_in(pairs["item_id"].implode())), pairs, strict=False)


def of_pairs(table: pl.DataFrame, pairs: pl.Series) -> pl.DataFrame:
    return table.filter(pl.col("pair").is_in(pairs.cast(table["pair"].dtype).implode()))


@dataclass(frozen=True)
class GradeFormat:
    """Grades are kept on 1 to 5, and shown on the scale that the run's labels were given on."""

    scale: Scale

    @classmethod
    def of(cls, inputs: dict[str, Any]) -> GradeFormat:
        return cls(Scale.parse(inputs.get("scale") or GRADES))

    def text(self, grade: float) -> str:
        label = self.scale.from_grades(grade)
        if self.scale.words:
            return self.scale.words[int(label + 0.5) - 1]
        return f"{round(label, 2 if self.scale.high - self.scale.low <= 1 else 1) + 0:g}"

    def mean(self, slots: Sequence[Slot]) -> str | None:
        """None unless every one has a grade."""
        grades = [slot.grade for slot in slots if slot.grade is not None]
        return self.text(fmean(grades)) if grades and len(grades) == len(slots) else None

    @staticmethod
    def colour(grade: float | None) -> str:
        return "unlabelled" if grade is None else f"g{int(grade + 0.5)}"
