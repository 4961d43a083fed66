"""Helpers shared by the readers of other tools' label files."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.parsed import MAX_JSON_KEYS
from relgauge.tables.shapes import ITEMS, LABELS, QUERIES, Shape, candidates

type Record = dict[str, Any]
type Answers = Sequence[tuple[Any, Record]]
"""Each rater of a task, with their answer to each question."""


@dataclass(frozen=True)
class Records:
    rows: list[Record]
    scale: tuple[float, float] | None = None  # where the file states its own
    by_model: bool = False  # the file says that a model made its labels


@contextmanager
def known_layout(name: str, shape: Shape) -> Iterator[None]:
    """A tool's reader trusts that tool's layout. Where a file departs from it, the error becomes a message."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else f"a value has the wrong form ({error})"
        raise InputError(f"{name} is not {shape.name} in a layout that is known: {cause}") from None


def as_frame(records: Iterable[Any], name: str) -> pl.LazyFrame:
    return scan_json_lines("\n".join(map(json.dumps, records)).encode(), name)


def scan_json_lines(lines: bytes | IO[bytes], name: str) -> pl.LazyFrame:
    schema = pl.scan_ndjson(lines, infer_schema_length=None).collect_schema()
    if _count_keys(pl.Struct(schema)) > MAX_JSON_KEYS:
        raise InputError(
            f"{name} has more different keys than the limit of {MAX_JSON_KEYS:,}. Keep ids in values, not in keys"
        )
    return pl.scan_ndjson(lines, schema=schema)


def _count_keys(dtype: Any) -> int:
    if isinstance(dtype, pl.Struct):
        return sum(_count_keys(field.dtype) for field in dtype.fields)
    return _count_keys(dtype.inner) if isinstance(dtype, pl.List) else 1


def pairs_as(shape: Shape, pairs: list[Record]) -> list[Record]:
    """Rows of query, item_id and perhaps query_id, as the table that was asked for: each query or item once."""
    if shape is ITEMS:
        # An item's fields are saved with each query, at different times. Keep the longest copy.
        fullest = {row["item_id"]: row for row in sorted(pairs, key=lambda row: len(str(row | {"query": ""})))}
        return [{name: value for name, value in row.items() if name != "query"} for row in fullest.values()]
    if shape is QUERIES:
        return [{"id": row["query_id"], "text": row["query"]} for row in pairs]
    if "item_id" not in shape.required:
        return [{"query": query} for query in dict.fromkeys(row["query"] for row in pairs)]
    return pairs


def annotated_rows(tasks: Sequence[tuple[Record, Answers]], shape: Shape) -> list[Record]:
    """A row for each rater of each task, from a tool where the user names both the task's fields and the questions.

    If there is one question, its answer is the label. Otherwise the label is found by name, like any other column.
    """
    if shape is not LABELS:
        return [fields for fields, _ in tasks]
    questions = {question for _, answers in tasks for _, answer in answers for question in answer}
    rows = []
    for fields, answers in tasks:
        # A field such as the ranker's score must not be taken for what a rater said.
        while taken := candidates(fields, LABELS, {}).get("label"):
            fields = {name: value for name, value in fields.items() if name not in taken}
        for rater, answer in answers or [(None, {})]:
            said = answer if len(questions) > 1 else {"label": next(iter(answer.values()), None)}
            rows.append(fields | said | {"rater": rater})
    return rows


def is_text(value: Any) -> bool:
    """Text, or a list of texts: all that a judge reads of an item."""
    return isinstance(value, str) or (isinstance(value, list) and all(isinstance(member, str) for member in value))


def labels_by_query(frame: pl.DataFrame) -> Mapping[str, list[tuple[str, float]]]:
    """Each query's items and labels, for writing. A table of queries alone gives empty lists."""
    if "label" not in frame.columns:
        return {query: [] for query in frame["query"]}
    groups = frame.group_by("query", maintain_order=True).agg("item_id", "label").iter_rows()
    return {query: list(zip(items, labels, strict=True)) for query, items, labels in groups}
