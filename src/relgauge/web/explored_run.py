"""A common interface to a saved comparison or evaluation, for the explorer."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from relgauge.analysis.estimates import per_query_table
from relgauge.analysis.evaluation.folder import is_evaluation, open_evaluation
from relgauge.analysis.run import Run, open_run
from relgauge.auditing.answers import JOURNAL, answers_table, current_answers
from relgauge.auditing.plan import AuditPlan
from relgauge.auditing.sheet import SHEET, read_human
from relgauge.common.errors import InputError
from relgauge.common.text import tell
from relgauge.experiment.experiment import AlignedArms
from relgauge.labelling.query_text import with_texts
from relgauge.report.lists import GradeFormat, arm_names, given_grades, people_by_pair
from relgauge.stats.metrics.names import parse_metrics
from relgauge.tables.items import read_items
from relgauge.tables.labels import GRADES, Scale, read_labels_and_scale
from relgauge.tables.queries import read_queries
from relgauge.tables.source import Source
from relgauge.web.guideline import has_buttons

FIGURES = ("control", "treatment", "delta", "delta_low", "delta_high")
_CORRECTED_LABELS = "corrected-labels.csv"


@dataclass(frozen=True)
class Additions:
    """What the user gave `view` to show beside the run."""

    items: Source | None = None
    queries: Source | None = None
    human: Source | None = None
    scale: str | None = None
    columns: Sequence[str] = ()
    replace_items: bool = True  # False if `items` is only for a run that was made without a catalogue


@dataclass(frozen=True)
class ExploredRun:
    folder: Path
    result: dict[str, Any]  # the corrected one, if people have corrected it
    arms: AlignedArms
    arm_names: list[str]
    scores: dict[str, list[pl.Series]]  # by metric, the main one first: each arm's score for each query, or null
    labels: pl.DataFrame
    items: pl.DataFrame | None
    comparison: Run | None = None
    bounds: pl.DataFrame | None = None  # a comparison's FIGURES, which bound a change that missing labels leave open
    human: pl.DataFrame | None = None  # pair, rater, grade

    @cached_property
    def standings(self) -> dict[int, dict[str, Any]]:
        """An evaluation's figures for each arm, by its number, best first."""
        return {self.arm_names.index(arm["name"]): arm for arm in self.result.get("arms", [self.result])}

    def figures(self, arms: Sequence[int], metric: str) -> pl.DataFrame:
        """FIGURES for each query. With two arms, the second is taken as the treatment."""
        if self.bounds is not None and metric == next(iter(self.scores)):
            return self.bounds
        control, treatment = self.scores[metric][arms[0]], self.scores[metric][arms[-1]]
        return pl.DataFrame(dict(zip(FIGURES, [control, treatment, *[treatment - control] * 3], strict=True)))

    @cached_property
    def grading(self) -> GradeFormat:
        own = GradeFormat.of(self.result["inputs"])
        return own if has_buttons(own.scale) else GradeFormat(GRADES)

    def people(self) -> pl.DataFrame:
        """pair, rater, grade: the labels from the labelling page, the audit's sheet, `correct` and --human."""
        answers = current_answers(self.folder / JOURNAL).values()
        named = people_by_pair(self.arms, answers_table(answers, *self.arms.names.columns, "item_id", "rater", "label"))
        others = pl.concat([named.clear(), *self._unnamed_labels()]).unique("pair", keep="first")
        given = [] if self.human is None else [self.human]
        return pl.concat([named, others.join(named, on="pair", how="anti"), *given])

    def people_version(self) -> tuple[int, ...]:
        return modified(self.folder, JOURNAL, SHEET, _CORRECTED_LABELS)

    def _unnamed_labels(self) -> list[pl.DataFrame]:
        if not self.comparison or not (plan := AuditPlan.find(self.comparison)):
            return []
        found = []
        try:
            if (self.folder / _CORRECTED_LABELS).exists():
                found.append(_human_labels(self.arms, *read_labels_and_scale(self.folder / _CORRECTED_LABELS, GRADES)))
            if (self.folder / SHEET).exists():
                grades = read_human(plan, self.folder / SHEET, None).grades
                pairs = pl.DataFrame({"pair": np.flatnonzero(~np.isnan(grades)), "grade": grades[~np.isnan(grades)]})
                found.append(pairs.select("pair", pl.lit(None, pl.String).alias("rater"), "grade"))
        except InputError as error:
            tell(f"Some of people's labels are not shown: {error}")
        return found


def treatment_folders(folder: Path) -> list[Path]:
    """The folder itself, unless it holds a run for each of several treatments."""
    if not (folder / "state/treatments.json").exists():
        return [folder]
    found = (manifest.parents[1] for manifest in folder.glob("[0-9]*-*/state/run.json"))
    return sorted(found, key=lambda own: (len(own.name.partition("-")[0]), own.name)) or [folder]


def modified(folder: Path, *names: str) -> tuple[int, ...]:
    return tuple((folder / name).stat().st_mtime_ns if (folder / name).exists() else 0 for name in names)


def open_explored(folder: Path, additions: Additions) -> ExploredRun:
    run, columns = _evaluation(folder) if is_evaluation(folder) else _comparison(folder), additions.columns
    if additions.items is not None and (run.items is None or additions.replace_items):
        ids = run.arms.pairs["item_id"].unique()
        items = read_items(additions.items, ids, columns=columns, measurements=True)
        if not items["item_id"].is_in(ids.implode()).any():
            raise InputError(f"the catalogue has none of the run's items, such as {ids.min()!r}")
        run = replace(run, items=items)
    if additions.human is not None:
        found = read_labels_and_scale(additions.human, additions.scale, columns=columns, expected=run.grading.scale)
        if (human := _human_labels(run.arms, *found)).is_empty():
            tell("None of the labels in --human is for a result of this run.")
        run = replace(run, human=human)
    return run


def query_words(run: ExploredRun, additions: Additions) -> pl.Series:
    """Each query's text, also where the run has only its id."""
    texts = None if additions.queries is None else read_queries(additions.queries, columns=additions.columns)
    return with_texts(run.arms.names, texts)["query"]


def _comparison(folder: Path) -> ExploredRun:
    run = open_run(folder)
    corrected = folder / "corrected.json"
    result = json.loads(corrected.read_bytes()) if corrected.exists() else run.result
    figures = per_query_table(run.graded).select(FIGURES)
    names = arm_names(run.result.get("control_name", "control"), run.result["name"])
    scores = {f"sDCG@{run.experiment.k}": figures.select("control", "treatment").get_columns()}
    if (others := run.table("metrics")) is not None:
        scores |= {both[0].name.removesuffix(" control"): list(both) for both in batched(others, 2, strict=True)}
    labels = given_grades(run.labels, run.result["use"])
    return ExploredRun(
        folder, result, run.experiment, names, _higher_is_better(scores), labels, run.items, run, figures
    )


def _evaluation(folder: Path) -> ExploredRun:
    run = open_evaluation(folder)
    arms = run.scores.partition_by("arm", include_key=False)
    scores = {metric: [arm[metric] for arm in arms] for metric in arms[0].drop("query_no").columns}
    labels = given_grades(run.labels, run.result["use"])
    return ExploredRun(folder, run.result, run.experiment, run.arm_names, _higher_is_better(scores), labels, run.items)


def _higher_is_better(scores: dict[str, list[pl.Series]]) -> dict[str, list[pl.Series]]:
    """A metric such as NoResults is inverted, so that a rise is always a gain."""
    return dict(
        (name, arms) if metric.sign > 0 else (f"1 - {name}", [1 - arm for arm in arms])
        for metric, (name, arms) in zip(parse_metrics(list(scores)), scores.items(), strict=True)
    )


def _human_labels(arms: AlignedArms, labels: pl.DataFrame, scale: Scale) -> pl.DataFrame:
    if "query_id" in arms.names.columns:
        labels = with_texts(labels, arms.names.select(id="query_id", text="query").unique("id"))
    return people_by_pair(arms, labels.with_columns(scale.to_grades(pl.col("label"))))
