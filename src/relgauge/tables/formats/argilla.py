"""Argilla's records, nested or flattened. Suggestions, drafts and discarded responses do not count as labels."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from relgauge.tables.formats.records import Answers, Record, annotated_rows, as_frame, is_text
from relgauge.tables.parsed import ROW, Parsed
from relgauge.tables.shapes import Renames, Shape

_OWN_COLUMNS = ("status", "_server_id", "inserted_at", "updated_at", "suggestions", "responses", "vectors")


def reshape(parsed: Parsed, shape: Shape, renames: Renames, name: str) -> Parsed | None:
    schema = parsed.rows.collect_schema()
    nested = any(column.startswith("fields.") for column in schema)
    responses = [
        column
        for column, dtype in schema.items()
        if dtype == pl.List and (f"{column}.users" in schema or (nested and column.partition(".")[0] == "responses"))
    ]
    if not responses:
        return None
    own = (*_OWN_COLUMNS, *(column.removesuffix(".responses") for column in responses))
    own += () if "id" in renames.get("item_id", ()) else ("id",)  # the record's, not the item's
    tasks = [(_fields(record, own), _answers(record, responses)) for record in parsed.rows.collect().to_dicts()]
    return replace(parsed, rows=as_frame(annotated_rows(tasks, shape), name))


def _fields(record: Record, own: tuple[str, ...]) -> Record:
    return {
        column.removeprefix("fields.").removeprefix("metadata."): value
        for column, value in record.items()
        if column == ROW or (column.partition(".")[0] not in own and (is_text(value) or isinstance(value, int | float)))
    }


def _answers(record: Record, columns: list[str]) -> Answers:
    answers: dict[Any, Record] = {}
    for column in columns:
        for question, value, user, status in _responses(record, column):
            if status in (None, "submitted") and isinstance(value, str | int | float):
                answers.setdefault(user, {})[question] = value
    return list(answers.items())


def _responses(record: Record, column: str) -> Iterator[tuple[str, Any, Any, Any]]:
    """The question, value, user and status of each response in a column."""
    question = column.removeprefix("responses.").removesuffix(".responses")
    for place, response in enumerate(record[column] or ()):
        if not isinstance(response, dict):  # flattened: lists side by side
            statuses = record.get(f"{column}.status")
            yield question, response, record[f"{column}.users"][place], statuses[place] if statuses else None
        else:  # the server's own API groups a user's answers under `values`
            for asked, answer in (response.get("values") or {question: response}).items():
                yield asked, (answer or {}).get("value"), response.get("user_id"), response.get("status")
