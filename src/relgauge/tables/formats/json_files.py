"""JSON and JSON Lines."""

import json
import re
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.formats.records import Records, as_frame, known_layout, scan_json_lines
from relgauge.tables.parsed import MAX_JSON_DEPTH, Parsed
from relgauge.tables.shapes import ITEMS, Renames, Shape, candidates
from relgauge.tables.source import Part

_TWO_RECORDS = re.compile(rb"\s*\{[^\n]*\}\s*\n\s*\{")


def read_json(
    part: Part,
    data: bytes,
    shape: Shape,
    renames: Renames,
    readers: Sequence[Callable[[Any, Shape, str], Records | None]],
    *,
    streamed: bool,
) -> Parsed:
    """`data` is the whole file, or only its start if it is `streamed`. `readers` know other tools' documents."""
    if _TWO_RECORDS.match(data):
        rows = _scan_lines(part) if streamed else _read_lines(data, part.name)
        return Parsed(_without_bulk_actions(rows, shape, renames))
    document = parse_json(part.path.read_bytes() if streamed else data, part.name)
    with known_layout(part.name, shape):
        known = next(filter(None, (read(document, shape, part.name) for read in readers)), None)
        records = known or Records(_records(document, shape, renames))
        if not records.rows:
            raise InputError(f"{part.name} has no rows")
        return Parsed(as_frame(records.rows, part.name), scale=records.scale, by_model=records.by_model)


def parse_json(text: str | bytes, name: str) -> Any:
    try:
        document = json.loads(text, parse_constant=lambda _: None, strict=False)
    except ValueError as error:
        raise InputError(f"{name} is not valid JSON: {error}") from None
    except RecursionError:
        raise _too_deep(name) from None
    # Without Polars, whose cost for each call would be half the time of `collect`.
    level = [[document]]
    for _ in range(MAX_JSON_DEPTH + 1):
        members = chain.from_iterable(value.values() if isinstance(value, dict) else value for value in level)
        if not (level := [member for member in members if type(member) in (dict, list)]):
            return document
    raise _too_deep(name)


def _too_deep(name: str) -> InputError:
    return InputError(f"{name}: JSON is nested deeper than the limit of {MAX_JSON_DEPTH} levels")


def _refuse_deep(texts: pl.Series, name: str) -> None:
    # Checked before parsing, since a parser that recurses can take the whole process down.
    for text in texts.filter(_may_be_deep(texts)).str.replace_all(r'(?s)(?:"(?:[^"\\]|\\.)*"|[^\[\]{}"])+', ""):
        import numpy as np

        marks = np.frombuffer(text.encode(), np.uint8)
        steps = np.isin(marks, list(b"[{")).astype(np.int8) - np.isin(marks, list(b"]}"))
        if steps.cumsum(dtype=np.int32).max(initial=0) > MAX_JSON_DEPTH:
            raise _too_deep(name)


def _may_be_deep(texts: Any) -> Any:
    return texts.str.count_matches("[", literal=True) + texts.str.count_matches("{", literal=True) > MAX_JSON_DEPTH


def _read_lines(data: bytes, name: str) -> pl.LazyFrame:
    lines = pl.read_lines(data).to_series()
    _refuse_deep(lines, name)
    try:
        return scan_json_lines(data, name).collect().lazy()
    except pl.exceptions.PolarsError:
        # Python's parser takes the NaN that Python writes, and says which line is broken.
        numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
        return as_frame((parse_json(line, f"{name}, line {number},") for number, line in numbered), name)


def _scan_lines(part: Part) -> pl.LazyFrame:
    for block in pl.scan_lines(part.path, glob=False).filter(_may_be_deep(pl.col("line"))).collect_batches():
        _refuse_deep(block["line"], part.name)
    return scan_json_lines(part.path.open("rb"), part.name)  # Polars would take a path with brackets for a pattern


def _records(document: Any, shape: Shape, renames: Renames) -> list[Any]:
    if isinstance(document, list):
        return [{"query": record} if isinstance(record, str) else {**record} for record in document]
    if isinstance(document.get("hits"), dict):  # a search engine's answer
        return document["hits"]["hits"]
    values = list(document.values())
    if shape.required.keys() <= candidates(document, shape, renames).keys():
        if all(isinstance(value, dict) for value in values):  # pandas' default: column, then row
            return [{name: column.get(row) for name, column in document.items()} for row in values[0]]
        if all(isinstance(value, list) for value in values):
            return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
        if not any(_is_table(value, shape, renames) for value in values):
            return [document]
    tables = [value for value in values if _is_table(value, shape, renames)]
    if len(tables) == 1:
        return tables[0]
    if shape is ITEMS:
        return [{**fields, "item_id": item} for item, fields in document.items()]
    if all(isinstance(value, dict) for value in values):  # query, then item, as in pytrec_eval and ranx
        column = "label" if "label" in shape.required else "score"
        pairs = ((query, pair) for query, items in document.items() for pair in items.items() or [(None, None)])
        return [{"query": query, "item_id": item, column: number} for query, (item, number) in pairs]
    if all(isinstance(value, list) for value in values):
        return [{"query": query, "item_ids": items} for query, items in document.items()]
    return [document]


def _is_table(value: Any, shape: Shape, renames: Renames) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and shape.required.keys() <= candidates(first, shape, renames).keys()


def _without_bulk_actions(rows: pl.LazyFrame, shape: Shape, renames: Renames) -> pl.LazyFrame:
    """A file for the _bulk API has a line such as {"index": {"_id": ...}} before each record."""
    schema = rows.collect_schema()
    for action in ("index", "create"):
        if isinstance(kind := schema.get(action), pl.Struct):
            if shape is ITEMS and "_id" in kind.to_schema() and "item_id" not in candidates(schema, shape, renames):
                rows = rows.with_columns(item_id=pl.col(action).struct.field("_id").shift())
            rows = rows.filter(pl.col(action).is_null()).drop(action)
    return rows
