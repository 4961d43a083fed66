"""Relevance labels, and the scale that they are on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from relgauge.common.errors import InputError
from relgauge.common.text import tell
from relgauge.tables.items import item_columns
from relgauge.tables.numbers import with_numbers
from relgauge.tables.shapes import LABELS, plain
from relgauge.tables.source import Source, folder_of
from relgauge.tables.table import Table, open_table
from relgauge.tables.values import as_text, with_keys, with_queries

_JUDGES_OWN = "score", "^as_judged$"
_PROBABILITIES = [f"p{grade}" for grade in range(1, 6)]
AS_JUDGED = "as_judged"  # a trained judge's level, as a number from 1 to 5. Its label is the nearest grade


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    words: tuple[str, ...] = ()  # where labels are words: from worst to best, standing for 1, 2 and so on

    @classmethod
    def parse(cls, text: "str | Scale") -> "Scale":
        if isinstance(text, Scale):
            return text
        ends = re.fullmatch(r"\s*(-?\d+(?:\.\d+)?)\s*(?:-|\u2013|\.\.|:|to)\s*(-?\d+(?:\.\d+)?)\s*", str(text))
        words = tuple(word.strip().lower() for word in str(text).split(","))
        if len({*words}) == len(words) > 1 and all(any(map(str.isalpha, word)) for word in words):
            return cls(1, len(words), words)
        if not ends or float(ends[1]) >= float(ends[2]):
            raise InputError(
                f"--scale takes the lowest and highest label, as in 0-3, or words, as in bad,fair,good: not {text!r}"
            )
        return cls(float(ends[1]), float(ends[2]))

    def to_grades(self, labels: Any) -> Any:
        """Labels on this scale (a number, an array or a Polars expression) onto 1 to 5."""
        return (labels - self.low) * 4 / (self.high - self.low) + 1  # an expression takes its first term's name

    def from_grades(self, grades: Any) -> Any:
        return (grades - 1) * (self.high - self.low) / 4 + self.low

    def __str__(self) -> str:
        return ",".join(self.words) or f"{self.low:g}-{self.high:g}"


GRADES = Scale(1, 5)


def read_labels(source: Source, scale: Scale | str | None = None, *, columns: Sequence[str] = ()) -> pl.DataFrame:
    """query, [market], item_id, label, [rater], [score], [as_judged], then any item columns. One row a rating."""
    return read_labels_and_scale(source, scale, columns=columns)[0]


def read_labels_and_scale(
    source: Source, scale: Scale | str | None = None, *, columns: Sequence[str] = ()
) -> tuple[pl.DataFrame, Scale]:
    """Also gives the scale that the labels are on: `scale`, else the one that the file states, else 1-5."""
    table = open_table(source, LABELS, columns)
    stated = Scale(*table.parsed.scale) if table.parsed.scale else GRADES
    assumed = scale is None and not table.parsed.scale
    scale = stated if scale is None else Scale.parse(scale)
    keys = table.present("query", "market", "item_id")
    frame = with_keys(table.collect(table.rows), table, *keys, *table.present("rater"))
    if scale.words:
        places = {word: str(place) for place, word in enumerate(scale.words, 1)}
        frame = frame.with_columns(as_text(frame["label"], table).str.to_lowercase().replace(places))
    frame = with_queries(with_numbers(frame, table, "label"), table, "label").drop_nulls("label")
    table.refuse(frame, pl.col("item_id").is_null(), "label {label} has no item_id")
    judged = {"score", *_PROBABILITIES} <= {*table.others}
    _check_scale(frame, table, GRADES if judged else scale)
    if assumed and not judged and frame.height and (top := frame.select(pl.max("label")).item()) <= GRADES.high - 1:
        tell(f"{table.name} has no label above {top:g}. It is read on the scale 1-5; --scale sets another.")
    if judged:
        frame = _with_scores(frame, table, scale)
    ours = frame.select(*keys, "label", *table.present("rater"), *(_JUDGES_OWN if judged else []))
    return ours.hstack(item_columns(frame, table, folder_of(source))), scale


def _check_scale(frame: pl.DataFrame, table: Table, scale: Scale) -> None:
    low, high = frame.select(low=pl.min("label"), high=pl.max("label")).row(0)
    if frame.height and (low < scale.low or high > scale.high):
        table.refuse(
            frame,
            ~pl.col("label").is_between(scale.low, scale.high),
            f"label {{label}} is outside the scale {scale}. The labels run from {low:g} to {high:g}: "
            f"if that is their scale, give --scale={Scale(low, high)}",
        )


def _with_scores(frame: pl.DataFrame, table: Table, scale: Scale) -> pl.DataFrame:
    """A judge's own file: its grades are 1 to 5 whatever scale people used, and `score` is the expected grade."""
    for column in ("score", *_PROBABILITIES):
        frame = with_numbers(frame, table, column)
    label = pl.col("label")
    chosen = pl.coalesce(pl.when(label == grade).then(name) for grade, name in enumerate(_PROBABILITIES, 1))
    # A label that is not the one that the judge gave was edited by hand, and the score is no longer its score.
    edited = chosen < pl.max_horizontal(_PROBABILITIES) - 1e-3
    if found := [name for name in table.others if plain(name) == plain(AS_JUDGED)]:
        frame = with_numbers(frame, table, found[0]).rename({found[0]: AS_JUDGED})
        edited = pl.coalesce(label != (pl.col(AS_JUDGED) + 0.5).floor(), edited)
    if count := frame.select(edited.sum()).item():
        tell(f"{table.name}: {count:,} labels are not the judge's own: taken as edited, they replace its score.")
    own = frame.select(_JUDGES_OWN).columns
    frame = frame.with_columns(pl.when(edited).then(label).otherwise(pl.coalesce(n, label)).alias(n) for n in own)
    table.refuse(frame, ~pl.col("score").is_between(1 - 1e-3, 5 + 1e-3), "score {score} is outside the scale 1-5")
    return frame if scale == GRADES else frame.with_columns(scale.from_grades(pl.col("label", *own)))
