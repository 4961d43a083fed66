"""Quepid's books, snapshots and ratings."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from relgauge.common.text import notice
from relgauge.tables.formats.records import Record, Records, is_text, pairs_as
from relgauge.tables.parsed import FORMULA, MAX_JSON_DEPTH, ROW, Parsed
from relgauge.tables.shapes import ARM, ITEMS, LABELS, Renames, Shape, candidates, listed, plain

_TAKEN = {plain(name) for name in ("query", "item_id", "label", "rater", "market")}


def read_json(document: Any, shape: Shape, name: str) -> Records | None:
    if not isinstance(document, dict):
        return None
    if "query_doc_pairs" in document:
        marks = document.get("scale") or ()
        ends = [float(mark) for mark in (marks.split(",") if isinstance(marks, str) else marks)]
        scale = (min(ends), max(ends)) if len(set(ends)) > 1 else None
        return Records(pairs_as(shape, list(_book(document, shape))), scale)
    if isinstance(document.get("docs"), dict) and "queries" in document:
        return Records(pairs_as(shape, list(_snapshot(document, shape))))
    return None


def _book(book: Record, shape: Shape) -> Iterator[Record]:
    for pair in book["query_doc_pairs"]:
        row = {"query": pair["query_text"], "item_id": pair["doc_id"]}
        if shape is LABELS:
            row |= _fields(pair.get("document_fields"))
            for judgement in pair.get("judgements") or [{}]:
                withheld = judgement.get("unrateable") or judgement.get("judge_later")
                yield row | {
                    "label": None if withheld else judgement.get("rating"),
                    "rater": judgement.get("user_email"),
                }
        else:
            yield row | (_fields(pair.get("document_fields")) if shape is ITEMS else {"rank": pair.get("position")})


def _snapshot(snapshot: Record, shape: Shape) -> Iterator[Record]:
    for query in snapshot["queries"]:
        row = {"query": query["query_text"]}
        hits = snapshot["docs"].get(str(query["query_id"]))
        if shape is LABELS:
            yield from (row | {"item_id": item, "label": label} for item, label in (query.get("ratings") or {}).items())
        elif shape is ITEMS:
            yield from (row | _fields(hit.get("fields")) | {"item_id": hit["id"]} for hit in hits or ())
        elif hits is not None:
            # Quepid appends the rated items that the search did not return, marked rated_only.
            yield row | {"item_id": [hit["id"] for hit in hits if not hit.get("rated_only")]}


def _fields(saved: Any) -> Record:
    if isinstance(saved, str):
        try:
            saved = json.loads(saved or "{}")
        except RecursionError:
            raise ValueError(f"an item is nested deeper than the limit of {MAX_JSON_DEPTH} levels") from None
    return {name: value for name, value in (saved or {}).items() if is_text(value) and plain(name) not in _TAKEN}


def reshape(parsed: Parsed, shape: Shape, renames: Renames, name: str) -> Parsed | None:
    """A book in CSV: query, docid, then a column for each rater."""
    header = [column for column in parsed.rows.collect_schema() if column != ROW]
    raters = [column for column in header[2:] if column.strip()]
    is_book = shape is LABELS and [plain(column) for column in header[:2]] == ["query", "docid"] and raters
    if not is_book or candidates(raters, LABELS, renames) or candidates(raters, ARM, renames):
        return None
    notice(f"{name} is read as a Quepid book, with the ratings of {listed(raters)}.")
    rows = parsed.rows.unpivot(raters, index=[ROW, *header[:2]], variable_name="rater", value_name="label")
    return replace(parsed, rows=rows.sort(ROW, maintain_order=True))


def ratings_text(frame: pl.DataFrame) -> str:
    """Quepid's ratings. A query with no rating is a row too."""
    if "label" not in frame.columns:
        frame = frame.with_columns(item_id=pl.lit(None, pl.String), label=None)
    # Quepid strips a leading space, and would keep the apostrophe that our own files put before a formula.
    inert = pl.col("query", "item_id").str.replace(FORMULA, " $1")
    return frame.with_columns(inert).select("query", docid="item_id", rating="label").write_csv()
