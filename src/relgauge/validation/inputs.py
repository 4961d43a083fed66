"""The tables that `validate` takes, read and matched with people's labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Self

import polars as pl

from relgauge.experiment.alignment import by_id, with_matching_ids
from relgauge.experiment.build import NO_SEGMENT
from relgauge.experiment.lookup import lookup
from relgauge.labelling.graders import as_grades
from relgauge.stats.popularity import CLASSES, Cuts
from relgauge.tables.arms import read_arm
from relgauge.tables.labels import read_labels_and_scale
from relgauge.tables.logs import read_log
from relgauge.tables.queries import read_queries, read_segments
from relgauge.tables.source import Source, is_file, name_of
from relgauge.validation.arms import LabelledArms
from relgauge.validation.human_labels import HumanLabels
from relgauge.validation.judge_labels import JudgeLabels, from_table


@dataclass(frozen=True)
class Sources:
    human: Source
    judged: Sequence[Source]
    arms: Sequence[Source]
    log: Source | None
    segments: Source | None
    queries: Source | None
    items: Source | None  # only if a judge reads it
    columns: Sequence[str]


@dataclass(frozen=True)
class Inputs:
    people: HumanLabels
    judges: list[JudgeLabels]  # those that came as tables
    arms: LabelledArms | None
    segments: pl.DataFrame  # a row for each of people's queries, and a column for each kind of segment
    texts: pl.DataFrame | None

    @classmethod
    def read(
        cls, sources: Sources, *, scale: str | None, judged_scale: str | None, cuts: Cuts, k: int | None, seed: int
    ) -> Self:
        columns = sources.columns
        texts = None if sources.queries is None else read_queries(sources.queries, columns=columns)
        ratings, used_scale = read_labels_and_scale(sources.human, scale, columns=columns)
        others = (read_labels_and_scale(table, judged_scale or used_scale, columns=columns) for table in sources.judged)
        labels = [as_grades(*table, texts) for table in ((ratings, used_scale), *others)]
        lists = [read_arm(arm, columns=columns) for arm in sources.arms]
        matched = with_matching_ids([*labels, *lists], items=sources.items, columns=columns)
        (human, *judged), lists = matched[: len(labels)], matched[len(labels) :]

        people = HumanLabels(human, used_scale, name_of(sources.human))
        judges = [from_table(table, name, people) for table, name in zip(judged, _names(sources.judged), strict=True)]
        arms = LabelledArms.build(lists, k, people, texts, seed) if lists else None
        return cls(people, judges, arms, _segments(people, _read_traffic(sources, cuts, texts)), texts)


def _read_traffic(sources: Sources, cuts: Cuts, texts: pl.DataFrame | None) -> dict[str, pl.DataFrame]:
    tables = {}
    if sources.log is not None:
        searched = by_id(read_log(sources.log, columns=sources.columns), texts, every_id=True)
        popularity = pl.Series(CLASSES).gather(cuts.classify(searched["count"].to_numpy()))
        tables["the log"] = searched.drop("count").with_columns(popularity=popularity)
    if sources.segments is not None:
        tables["the segments"] = by_id(read_segments(sources.segments, columns=sources.columns), texts, every_id=True)
    return tables


def _segments(people: HumanLabels, tables: dict[str, pl.DataFrame]) -> pl.DataFrame:
    """For each of people's queries: its market, its popularity in the log, and its segments."""
    found = [column for name, table in tables.items() for column in lookup(people.queries, table, (people.name, name))]
    named = (*people.queries.drop("query"), *found)
    return pl.DataFrame({column.name: column.fill_null("").replace("", NO_SEGMENT) for column in named})


def _names(tables: Sequence[Source]) -> list[str]:
    """Each table's file name, or more of its path where two share one."""
    names = [PurePath(name_of(table)).name if is_file(table) else "table" for table in tables]
    return [
        name if names.count(name) == 1 else name_of(table) if is_file(table) else f"{name} {number}"
        for number, (name, table) in enumerate(zip(names, tables, strict=True), 1)
    ]
