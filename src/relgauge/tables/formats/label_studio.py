"""Label Studio's exports: JSON, JSON-MIN and CSV. Predictions and cancelled annotations do not count as labels."""

from dataclasses import replace
from typing import Any

import polars as pl

from relgauge.tables.formats.records import Answers, Record, Records, annotated_rows
from relgauge.tables.parsed import Parsed
from relgauge.tables.shapes import LABELS, Renames, Shape, candidates

_FLAT_RATING = r"""^\[\{["']rating["']: ?([\d.]+)\}\]$"""


def read_json(document: Any, shape: Shape, name: str) -> Records | None:
    first = document[0] if isinstance(document, list) and document else None
    if not (isinstance(first, dict) and isinstance(first.get("data"), dict) and "annotations" in first):
        return None
    return Records(annotated_rows([(task["data"], _answers(task)) for task in document], shape))


def _answers(task: Record) -> Answers:
    answers = []
    for annotation in task.get("annotations") or ():
        if not (annotation.get("was_cancelled") or annotation.get("skipped")):
            rater = annotation.get("completed_by")
            grades = {result.get("from_name"): _grade(result.get("value", {})) for result in annotation["result"]}
            given = {question: grade for question, grade in grades.items() if grade is not None}
            answers.append((rater.get("email", rater.get("id")) if isinstance(rater, dict) else rater, given))
    return answers


def _grade(value: Record) -> Any:
    """The answer of a Rating, Number or Choices control. Others, such as a comment, hold no grade."""
    return value.get("rating", value.get("number", ", ".join(value.get("choices", ())) or None))


def reshape(parsed: Parsed, shape: Shape, renames: Renames, name: str) -> Parsed | None:
    schema = parsed.rows.collect_schema()
    if not ("annotation_id" in schema and "annotator" in schema and "lead_time" in schema):
        return None
    rows = parsed.rows if "id" in renames.get("item_id", ()) else parsed.rows.drop("id", strict=False)  # the task's
    ratings = []
    for column in rows.head(1000).collect():
        if (
            column.dtype == pl.List
            and column.explode().dtype == pl.Struct
            and "rating" in column.explode().struct.fields
        ):
            ratings.append(pl.col(column.name).list.first().struct.field("rating").alias(column.name))
        elif column.dtype == pl.String and column.str.contains(_FLAT_RATING).any():
            ratings.append(pl.col(column.name).str.replace(_FLAT_RATING, "$1"))
    if len(ratings) == 1 and "label" not in candidates(schema, LABELS, renames).get("label", ()):
        ratings = [ratings[0].alias("label")]
    return replace(parsed, rows=rows.with_columns(ratings))
