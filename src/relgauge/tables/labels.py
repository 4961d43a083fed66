"""Relevance labels, and the scale that they are on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import polars as pl

from relgauge.common.errors import InputError
from relgauge.common.text import notice
from relgauge.tables.items import item_columns
from relgauge.tables.numbers import with_numbers
from relgauge.tables.shapes import LABELS, listed, plain
from relgauge.tables.source import Source, folder_of
from relgauge.tables.table import Table, open_table
from relgauge.tables.values import as_text, with_keys, with_queries

_ENOUGH_TO_SHOW_THE_SCALE = 50  # this many labels with no 5 among them are probably not on 1-5
_WRITTEN_SCALE = r"^-?[\d.]+ ?(to|-) ?-?[\d.]+$|^[^,]*\pL[^,]*(,[^,]*\pL[^,]*)+$"  # "0 to 3" or "bad,fair,good"
_SET_IN_EXPLORER = (
    "this grade was set in the explorer. Such pairs were chosen for disagreement, with the judge's grade visible, "
    "so they would bias a verdict, a validation or an audit. Only `relgauge train` takes them"
)
PROBABILITIES = [f"p{grade}" for grade in range(1, 6)]
JUDGE_ERROR = "judge_error"  # the systematic error to allow for, where a judge needs less than the default
AS_JUDGED = "as_judged"  # a trained judge's level, as a number from 1 to 5. Its label is the nearest grade


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    words: tuple[str, ...] = ()  # where labels are words: from worst to best, standing for 1, 2 and so on

    @classmethod
    def parse(cls, text: str | Scale) -> Scale:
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


def read_labels(
    source: Source, scale: Scale | str | None = None, *, columns: Sequence[str] = (), for_training: bool = False
) -> pl.DataFrame:
    """query, [market], item_id, label, [rater], then any item columns. One row a rating.

    A judge's table, which is known by its columns p1 to p5, also keeps those and any score, as_judged and reason.
    `for_training` accepts grades that were set in the explorer, and keeps their Boolean column set_in_explorer.
    """
    return read_labels_and_scale(source, scale, columns=columns, for_training=for_training)[0]


def read_labels_and_scale(
    source: Source,
    scale: Scale | str | None = None,
    *,
    columns: Sequence[str] = (),
    for_training: bool = False,
    expected: Scale | None = None,
) -> tuple[pl.DataFrame, Scale]:
    """Also gives the scale that the labels are on: `scale`, else the file's own, else `expected`, else 1-5."""
    table = open_table(source, LABELS, columns)
    keys = table.present("query", "market", "item_id")
    frame = with_keys(table.collect(table.rows), table, *keys, *table.present("rater"))
    if markers := [name for name in table.others if name == "set_in_explorer"]:
        marked = as_text(frame[markers[0]], table).str.to_lowercase().is_in(["true", "1", "yes"]).fill_null(False)
        frame = frame.with_columns(marked)
        if not for_training:
            table.refuse(frame, marked, _SET_IN_EXPLORER)
    stated = stated_scale(frame, table, scale) or expected
    scale = stated or GRADES
    frame = with_queries(with_numeric_labels(frame, table, scale), table, "label").drop_nulls("label")
    table.refuse(frame, pl.col("item_id").is_null(), "label {label} has no item_id")
    judges_own: list[str] = []
    if {*PROBABILITIES} <= {*table.others}:
        frame, judges_own = _with_judges_columns(frame, table, scale)
    else:
        frame = _with_negatives_as_zero(frame, table, scale)
        check_peoples_labels(frame, table, stated)
        if table.parsed.by_model:  # a model's table is known by its probabilities: here, on the nearest grades
            grades = scale.to_grades(pl.col("label"))
            shares = {name: (1 - (grades - grade).abs()).clip(0) for grade, name in enumerate(PROBABILITIES, 1)}
            frame, judges_own = frame.with_columns(**shares), PROBABILITIES
    ours = frame.select(*keys, "label", *table.present("rater"), *judges_own, *(markers if for_training else ()))
    return ours.hstack(item_columns(frame, table, folder_of(source))), scale


def with_numeric_labels(frame: pl.DataFrame, table: Table, scale: Scale) -> pl.DataFrame:
    if scale.words:
        places = {word: str(place) for place, word in enumerate(scale.words, 1)}
        frame = frame.with_columns(as_text(frame["label"], table).str.to_lowercase().replace(places))
    return with_numbers(frame, table, "label")


def check_peoples_labels(frame: pl.DataFrame, table: Table, stated: Scale | None) -> None:
    _check_scale(frame, table, stated or GRADES)
    if not stated:
        _check_assumed_scale(frame, table)


def stated_scale(frame: pl.DataFrame, table: Table, option: Scale | str | None) -> Scale | None:
    """The scale that a `scale` column, the --scale option or the file's format gives, if any does."""
    option = None if option is None else Scale.parse(option)
    written = as_text(frame["scale"], table) if "scale" in table.others else pl.Series(dtype=pl.String)
    if not (scales := {Scale.parse(text) for text in written.filter(written.str.contains(_WRITTEN_SCALE)).unique()}):
        return option or (Scale(*table.parsed.scale) if table.parsed.scale else None)
    if len(scales) > 1:
        raise InputError(f"{table.name} mixes labels on the scales {listed(sorted(map(str, scales)))}. Keep one scale")
    if option and option not in scales:
        raise InputError(f"{table.name} says that its scale is {scales.pop()}, not {option}. Leave --scale out")
    return scales.pop()


def _with_negatives_as_zero(frame: pl.DataFrame, table: Table, scale: Scale) -> pl.DataFrame:
    """Qrels mark spam and junk with negative labels, which trec_eval counts as 0."""
    is_qrels = table.parsed.kind == "trec" or plain(table.theirs["item_id"]) in ("docno", "corpusid")
    if not is_qrels or scale.low < 0 or not (count := (frame["label"] < 0).sum()):
        return frame
    notice(f"{table.name}: {count:,} negative labels count as 0, as in trec_eval.")
    return frame.with_columns(pl.col("label").clip(lower_bound=0))


def _check_assumed_scale(frame: pl.DataFrame, table: Table) -> None:
    """Labels on 1-3 that are read as 1-5 would shrink every lift."""
    low, high = frame.select(low=pl.min("label"), high=pl.max("label")).row(0)
    if frame.is_empty() or high > GRADES.high - 1:  # a mean above 4 includes a 5
        return
    if frame.height >= _ENOUGH_TO_SHOW_THE_SCALE:
        raise InputError(
            f"{table.name} has {frame.height:,} labels from {low:g} to {high:g} and no 5, so they may not be on the "
            f"default scale of 1-5. Say which scale they are on, such as --scale 1-{max(ceil(high), 3)} "
            "or --scale 1-5"
        )
    notice(f"{table.name} has no label above {high:g}. It is read on the scale 1-5; --scale sets another.")


def _check_scale(frame: pl.DataFrame, table: Table, scale: Scale) -> None:
    low, high = frame.select(low=pl.min("label"), high=pl.max("label")).row(0)
    if frame.height and (low < scale.low or high > scale.high):
        table.refuse(
            frame,
            ~pl.col("label").is_between(scale.low, scale.high),
            f"label {{label}} is outside the scale {scale}. The labels run from {low:g} to {high:g}: "
            + (
                f"if the negative ones mark spam or unjudged items, make them 0 or blank. Only if {low:g} is the "
                f"lowest grade of relevance, give --scale={Scale(low, high)}"
                if low < 0
                else f"if that is their scale, give --scale={Scale(low, high)}"
            ),
        )


def _with_judges_columns(frame: pl.DataFrame, table: Table, scale: Scale) -> tuple[pl.DataFrame, list[str]]:
    """The frame with the columns that a judge writes beside its label, and their names."""
    for column in PROBABILITIES:
        frame = with_numbers(frame, table, column)
    explanations = [*PROBABILITIES]
    if JUDGE_ERROR in table.others:
        frame = with_numbers(frame, table, JUDGE_ERROR)
        table.refuse(frame, ~pl.col(JUDGE_ERROR).is_between(0, 4), "judge_error {judge_error} is not 0 to 4 grades")
        explanations.append(JUDGE_ERROR)
    if "reason" in table.others:
        frame = frame.with_columns(as_text(frame["reason"], table))
        explanations.append("reason")
    if "score" not in table.others:
        _check_scale(frame, table, scale)
        return frame, explanations
    # The grades are 1 to 5 whatever scale people used, and `score` is the expected grade.
    _check_scale(frame, table, GRADES)
    frame, label, scores = with_numbers(frame, table, "score"), pl.col("label"), ["score"]
    chosen = pl.coalesce(pl.when(label == grade).then(name) for grade, name in enumerate(PROBABILITIES, 1))
    # A label other than the judge's likeliest was edited by hand, so the judge's other columns no longer apply.
    edited = chosen < pl.max_horizontal(PROBABILITIES) - 1e-3
    if found := [name for name in table.others if plain(name) == plain(AS_JUDGED)]:
        frame = with_numbers(frame, table, found[0]).rename({found[0]: AS_JUDGED})
        edited = pl.coalesce(label != (pl.col(AS_JUDGED) + 0.5).floor(), edited)
        scores.append(AS_JUDGED)
    if count := frame.select(edited.sum()).item():
        notice(f"{table.name}: {count:,} labels are not the judge's own: taken as edited, they replace its score.")
    frame = frame.with_columns(
        *(pl.when(edited).then(label).otherwise(pl.coalesce(name, label)).alias(name) for name in scores),
        *(pl.when(edited).then(None).otherwise(name).alias(name) for name in explanations),
    )
    table.refuse(frame, ~pl.col("score").is_between(1 - 1e-3, 5 + 1e-3), "score {score} is outside the scale 1-5")
    if scale != GRADES:
        frame = frame.with_columns(scale.from_grades(pl.col("label", *scores)))
    return frame, scores + explanations
