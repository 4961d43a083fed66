"""The files of Quepid, the Search Relevance Workbench and User Behavior Insights, as plain tables."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from relgauge.common.text import notice
from relgauge.tables.parsed import MAX_JSON_DEPTH, ROW, Parsed
from relgauge.tables.shapes import ARM, ITEMS, LABELS, Renames, Shape, candidates, listed, plain

Record = dict[str, Any]

_UBI_HITS = ("query_response_hit_ids", "query_response_object_ids", "query_response_objects_ids")
_UBI_SIGNS = (*_UBI_HITS, "action_name", "query_attributes", "client_id")
_TAKEN = {plain(name) for name in ("query", "item_id", "label", "rater", "market")}


def records_of(document: Any, shape: Shape) -> tuple[list[Record], tuple[float, float] | None] | None:
    """The rows of `shape` in a tool's JSON file, and its scale if it states one. None for any other JSON."""
    if not isinstance(document, dict):
        return None
    if "query_doc_pairs" in document:
        marks = document.get("scale") or ()
        ends = [float(mark) for mark in (marks.split(",") if isinstance(marks, str) else marks)]
        return _for(shape, list(_book(document, shape))), (min(ends), max(ends)) if len(set(ends)) > 1 else None
    if isinstance(document.get("docs"), dict) and "queries" in document:
        return _for(shape, list(_snapshot(document, shape))), None
    if "judgmentRatings" in document:
        rows = [
            {"query": judged["query"], "item_id": rating["docId"], "label": rating["rating"]}
            for judged in document["judgmentRatings"]
            for rating in judged["ratings"]
        ]
        return _for(shape, rows), None
    if "querySetQueries" in document:
        return [{"query": query["queryText"]} for query in document["querySetQueries"]], None
    return None


def _for(shape: Shape, rows: list[Record]) -> list[Record]:
    """These files have a row a pair. Read as queries or as items, they name each once."""
    if shape is ITEMS:
        # An item's fields are saved with each query, at different times: the fullest copy stands for it.
        fullest = {row["item_id"]: row for row in sorted(rows, key=lambda row: len(str(row | {"query": ""})))}
        return [{name: value for name, value in row.items() if name != "query"} for row in fullest.values()]
    if "item_id" not in shape.required:
        return [{"query": query} for query in dict.fromkeys(row["query"] for row in rows)]
    return rows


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
    return {name: value for name, value in (saved or {}).items() if is_flat(value) and plain(name) not in _TAKEN}


def is_flat(value: Any) -> bool:
    """Text, or a list of texts: all that a judge reads of an item."""
    return isinstance(value, str) or (isinstance(value, list) and all(isinstance(member, str) for member in value))


def reshaped(parsed: Parsed, table: str, shape: Shape, renames: Renames) -> Parsed:
    """Layouts that are known by their columns, whichever format holds them."""
    header = [name for name in parsed.rows.collect_schema() if name != ROW]
    bare = {name.removeprefix("_source.").strip().lower(): name for name in header}
    if "user_query" in bare and any(name.startswith(_UBI_SIGNS) for name in bare) and "query" in shape.required:
        return _ubi(parsed, bare, shape, renames)
    judges = [name for name in header[2:] if name.strip()]
    is_book = shape is LABELS and [plain(name) for name in header[:2]] == ["query", "docid"] and judges
    if is_book and not candidates(judges, LABELS, renames) and not candidates(judges, ARM, renames):
        notice(f"{table} is read as a Quepid book, with the ratings of {listed(judges)}.")
        rows = parsed.rows.unpivot(judges, index=[ROW, *header[:2]], variable_name="rater", value_name="label")
        return replace(parsed, rows=rows.sort(ROW, maintain_order=True))
    return parsed


def _ubi(parsed: Parsed, bare: dict[str, str], shape: Shape, renames: Renames) -> Parsed:
    rows = parsed.rows
    if "action_name" in bare:  # clicks and impressions repeat their search's query
        rows = rows.filter(pl.col(bare["action_name"]).is_null())
    hits = [bare[name] for name in _UBI_HITS if name in bare]
    # UBI's `query` is the engine's request, and `query_id` names one search.
    if "query" in bare and "item_id" in shape.required:
        # A request for facets alone has an empty list, and a later page does not start at rank 1.
        size, start = (
            pl.col(bare["query"]).cast(pl.String).str.json_path_match(f"$.{key}") for key in ("size", "from")
        )
        first_page = size.ne_missing("0") & (start.fill_null("0") == "0")
        rows = rows.with_columns(pl.when(first_page).then(name).alias(name) for name in hits)
    rows = rows.drop(bare[name] for name in ("query", "_id") if name in bare)
    if "query_id" in bare and "search_id" not in bare and "search_id" not in renames:
        rows = rows.rename({bare["query_id"]: "search_id"})
    if "item_id" in shape.required and (hits or "item_id" not in candidates(bare, shape, renames)):
        rows = rows.with_columns(item_id=pl.coalesce(hits) if hits else pl.lit(None, pl.List(pl.String))).drop(hits)
        return replace(parsed, rows=rows, hits_optional=True)
    return replace(parsed, rows=rows)
