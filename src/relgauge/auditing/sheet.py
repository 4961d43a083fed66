"""Writes the audit as a sheet for people to fill, and reads their labels back."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from relgauge.analysis.run import Run
from relgauge.auditing.answers import read_answers, with_pair_ids
from relgauge.auditing.plan import AuditPlan
from relgauge.common.errors import InputError
from relgauge.common.files import spare_name
from relgauge.common.text import tell
from relgauge.experiment.experiment import indices
from relgauge.labelling.graders import as_grades, find_pairs
from relgauge.stats.arrays import Floats, Indices, Mask, sum_by
from relgauge.stats.label_error import rater_variance
from relgauge.tables.items import items_for_pairs
from relgauge.tables.labels import (
    GRADES,
    check_peoples_labels,
    read_labels_and_scale,
    stated_scale,
    with_numeric_labels,
)
from relgauge.tables.shapes import LABELS, Shape
from relgauge.tables.source import Source
from relgauge.tables.table import Table, open_table
from relgauge.tables.values import as_text
from relgauge.tables.write import write_table

SHEET = "audit.csv"
_FILLED = Shape("an audit sheet", {"label": LABELS.required["label"]}, {"pair": ()})
_SKIPPED = r"(?i)^(skip|skipped|\?|n/?a|-)$"


def audit_pairs(run: Run) -> pl.DataFrame:
    """pair (an id), query, [query_id], [market], item_id, in the order in which to label them."""
    return _pairs(AuditPlan.open(run))


def _pairs(plan: AuditPlan) -> pl.DataFrame:
    return with_pair_ids(plan.run.experiment.named_pairs(plan.sent))


def write_sheet(plan: AuditPlan) -> Path | None:
    """Write the sheet, keeping what was filled in. Returns the name of the earlier sheet's backup, if any."""
    path, earlier = plan.run.folder / SHEET, None
    sheet = _pairs(plan).with_columns(label=pl.lit(None, pl.String))
    if plan.run.items is not None:
        items = items_for_pairs(plan.run.items, sheet, strict=False).drop(sheet.columns, strict=False)
        sheet = sheet.hstack([column for column in items if column.count()])
        sheet = sheet.with_columns(pl.col(pl.List(pl.String)).list.join("; "))
    else:
        tell(f"The run was made without --items, so {path} names the items but does not describe them.")
    if path.exists():
        sheet = _with_earlier_entries(sheet, path)
        earlier = spare_name(path)
        earlier.write_bytes(path.read_bytes())
    write_table(sheet, path, bom=True)
    return earlier


def _with_earlier_entries(sheet: pl.DataFrame, path: Path) -> pl.DataFrame:
    """The labels, and the columns that people added."""
    table = open_table(path, _FILLED)
    keys = ["pair"] if table.has("pair") else [key for key in ("query", "market", "item_id") if key in sheet.columns]
    added = [name for name in table.others if name not in sheet.columns]
    frame = table.collect(table.rows)
    if lacking := [key for key in keys if key not in frame.columns]:
        raise InputError(f"{path} has lost its columns pair and {lacking[0]}. Put one back, or move the file away")
    entries = pl.DataFrame([as_text(frame[name], table) for name in (*keys, "label", *added)])
    joined = sheet.drop("label").join(entries, on=keys, how="left", maintain_order="left_right")
    return joined.select(*sheet.columns, *added)


@dataclass(frozen=True)
class AuditLabels:
    """The arrays have a value for each of the experiment's pairs. Only a pair that the audit sent can have a grade."""

    grades: Floats  # the mean of its raters', or NaN
    answered: Mask  # graded or skipped
    variance: Floats | None  # of that mean, where enough pairs have several raters to measure it
    ignored: int  # labels of pairs that the audit did not draw

    @property
    def count(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.grades)))


def read_human(plan: AuditPlan, source: Source | None, scale: str | None, columns: Sequence[str] = ()) -> AuditLabels:
    """From `source`, or else from the labelling page and the run's own sheet. `scale` overrides the audit's."""
    pairs, parts = _pairs(plan).select("pair", number=plan.sent), []
    if source is None:
        parts.append(read_answers(plan.run).select("pair", pl.col("label").cast(pl.Float64)))
        source = plan.run.folder / SHEET if (plan.run.folder / SHEET).exists() else None
    if source is not None:
        table = open_table(source, _FILLED, columns)
        by_id = table.has("pair")
        parts.append(_by_pair_id(table, scale, plan) if by_id else _by_query(source, scale, columns, plan, pairs))
    answers = pl.concat(parts).join(pairs, on="pair", how="left")
    sent, answered = answers.drop_nulls("number"), np.zeros(plan.rankings.pairs, bool)
    answered[indices(sent["number"])] = True
    number, label = indices(sent.drop_nulls()["number"]), sent["label"].drop_nulls().to_numpy()
    ratings = np.bincount(number, minlength=len(answered))
    grades = sum_by(number, label, len(ratings)) / np.where(ratings, ratings, np.nan)
    variance = _rater_variance(label - grades[number], ratings)
    return AuditLabels(grades, answered, variance, answers["label"].count() - len(label))


def _rater_variance(deviations: Floats, ratings: Indices) -> Floats | None:
    """A pair that was not labelled is taken to be like those that were."""
    if (variance := rater_variance(deviations, int(np.count_nonzero(ratings)))) is None:
        return None
    share = 1 / np.maximum(ratings, 1)
    return variance * np.where(ratings, share, share[ratings > 0].mean())


def _by_pair_id(table: Table, option: str | None, plan: AuditPlan) -> pl.DataFrame:
    frame = table.collect(table.rows)
    frame = frame.with_columns(as_text(frame["pair"], table), as_text(frame["label"], table)).drop_nulls("label")
    table.refuse(
        frame, pl.col("pair").is_null(), "the label {label} has no pair. Keep the sheet's pair column as it was"
    )
    frame = frame.with_columns(label=pl.when(~pl.col("label").str.contains(_SKIPPED)).then("label"))
    scale = stated_scale(frame, table, option) or plan.scale
    frame = with_numeric_labels(frame, table, scale or GRADES)
    check_peoples_labels(frame.drop_nulls("label"), table, scale)
    return frame.select("pair", label=(scale or GRADES).to_grades(pl.col("label").cast(pl.Float64)))


def _by_query(
    source: Source, option: str | None, columns: Sequence[str], plan: AuditPlan, pairs: pl.DataFrame
) -> pl.DataFrame:
    experiment, names = plan.run.experiment, plan.run.experiment.names
    texts = names.select(id="query_id", text="query").unique() if "query_id" in names.columns else None
    labels = as_grades(*read_labels_and_scale(source, option, columns=columns, expected=plan.scale), texts)
    rows, numbers = find_pairs(experiment, labels)
    found = pl.DataFrame({"number": numbers, "label": labels["label"].gather(rows).cast(pl.Float64)})
    return found.join(pairs, on="number", how="left").select("pair", "label")
