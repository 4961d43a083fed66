"""The audit as a table for people to fill, and their labels on the way back."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from relgauge.analysis.run import Run
from relgauge.auditing.answers import read_answers
from relgauge.auditing.plan import AuditPlan
from relgauge.common.errors import InputError
from relgauge.common.files import spare_name
from relgauge.labelling.graders import TableGrader, as_grades
from relgauge.stats.arrays import Floats, Mask
from relgauge.tables.labels import GRADES, Scale, read_labels_and_scale
from relgauge.tables.numbers import with_numbers
from relgauge.tables.shapes import LABELS, Shape
from relgauge.tables.source import Source
from relgauge.tables.table import open_table
from relgauge.tables.values import as_text
from relgauge.tables.write import write_table

SHEET = "audit.csv"
_FILLED = Shape("an audit sheet", {"label": LABELS.required["label"]}, {"pair": ()})
_SKIPPED = r"(?i)^(skip|skipped|\?|n/?a|-)$"
_ANSWERS = {"pair": pl.String, "label": pl.Float64}


def audit_pairs(run: Run) -> pl.DataFrame:
    """pair (an id), query, [query_id], [market], item_id, in the order in which to label them."""
    return _pairs(AuditPlan.open(run))


def _pairs(plan: AuditPlan) -> pl.DataFrame:
    named = plan.run.experiment.named_pairs(plan.sent)
    # The letter keeps a spreadsheet from reading an id as a number or a date, as it may the query and the item's id.
    ids = ["p" + hashlib.sha256(json.dumps(row).encode()).hexdigest()[:12] for row in named.iter_rows()]
    return named.insert_column(0, pl.Series("pair", ids, pl.String))


def write_sheet(plan: AuditPlan) -> Path | None:
    """What was filled in stays. The earlier sheet is also kept whole, under the name that is returned."""
    path, sheet, earlier = plan.run.folder / SHEET, _pairs(plan), None
    sheet = sheet.with_columns(label=pl.lit(None, pl.String))
    if (items := plan.run.items) is not None:
        keys = [key for key in ("item_id", "market") if key in items.columns and key in sheet.columns]
        shown = items.drop(
            column.name for column in items if not column.count() or column.name in {*sheet.columns} - {*keys}
        )
        shown = shown.with_columns(pl.col(pl.List(pl.String)).list.join("; ")).unique(keys, keep="first")
        sheet = sheet.join(shown, on=keys, how="left", maintain_order="left") if shown.width else sheet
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
class HumanLabels:
    """For each of the experiment's pairs. Only those that the audit sent can have a grade."""

    grades: Floats  # the mean of its raters', or NaN
    answered: Mask  # graded or skipped
    ignored: int  # labels of pairs that the audit did not draw


def read_human(plan: AuditPlan, source: Source | None, scale: str | None, columns: Sequence[str] = ()) -> HumanLabels:
    """From `source`, or else from the labelling page and the run's own sheet."""
    pairs, parts = _pairs(plan).with_columns(number=plan.sent), []
    if source is None:
        parts.append(read_answers(plan.run).select("pair", pl.col("label").cast(pl.Float64)))
        source = plan.run.folder / SHEET if (plan.run.folder / SHEET).exists() else None
    if source is not None:
        by_id = _by_pair_id(source, scale, columns)
        parts.append(_by_query_and_item(plan, pairs, source, scale, columns) if by_id is None else by_id)
    answers = pl.concat(parts).join(pairs.select("pair", "number"), on="pair", how="left")
    means = answers.drop_nulls("number").group_by("number").agg(pl.mean("label"))
    grades, answered = np.full(plan.rankings.pairs, np.nan), np.zeros(plan.rankings.pairs, bool)
    grades[means["number"].to_numpy()], answered[means["number"].to_numpy()] = means["label"].to_numpy(), True
    return HumanLabels(grades, answered, answers.filter(pl.col("number").is_null())["label"].count())


def _by_pair_id(source: Source, scale: str | None, columns: Sequence[str]) -> pl.DataFrame | None:
    table = open_table(source, _FILLED, columns)
    if not table.has("pair"):
        return None
    frame = table.collect(table.rows)
    frame = frame.with_columns(as_text(frame["pair"], table), as_text(frame["label"], table)).drop_nulls("label")
    table.refuse(
        frame, pl.col("pair").is_null(), "the label {label} has no pair. Keep the sheet's pair column as it was"
    )
    frame = frame.with_columns(label=pl.when(~pl.col("label").str.contains(_SKIPPED)).then("label"))
    frame, on = with_numbers(frame, table, "label"), GRADES if scale is None else Scale.parse(scale)
    outside = ~pl.col("label").is_between(on.low, on.high)
    table.refuse(frame, outside, f"label {{label}} is outside the scale {on}. If people used another, give --scale")
    return frame.select("pair", label=on.to_grades(pl.col("label"))).cast(pl.Schema(_ANSWERS))


def _by_query_and_item(
    plan: AuditPlan, pairs: pl.DataFrame, source: Source, scale: str | None, columns: Sequence[str]
) -> pl.DataFrame:
    experiment = plan.run.experiment
    texts = experiment.names.select(id="query_id", text="query").unique() if "query_id" in pairs.columns else None
    labels = as_grades(*read_labels_and_scale(source, scale, columns=columns), texts)
    found = TableGrader(experiment, labels, check_each_arm=False).grade(np.arange(experiment.pairs.height))
    ids = pairs.select("pair", "number")
    found = found.with_row_index("number").cast({"number": pl.Int64}).drop_nulls("label")
    return found.join(ids, on="number", how="left").select(*_ANSWERS)
