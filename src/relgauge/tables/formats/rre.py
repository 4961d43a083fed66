"""The ratings file of the Rated Ranking Evaluator: topics, then groups of queries that share their ratings."""

from collections.abc import Iterator
from typing import Any

from relgauge.tables.formats.records import Record, Records, pairs_as
from relgauge.tables.shapes import REQUESTS, Shape, candidates

_LEVELS = ("topics", "query_groups", "queries")  # a file may leave out any of them


def read_json(document: Any, shape: Shape, name: str) -> Records | None:
    pairs = list(_pairs(document, {})) if isinstance(document, dict) else []
    return Records(pairs_as(shape, pairs)) if pairs else None


def _pairs(node: Record, ratings: Any) -> Iterator[Record]:
    ratings = node.get("relevant_documents", ratings)
    for level in _LEVELS:
        children = node.get(level)
        for child in children if isinstance(children, list) else ():
            if isinstance(child, dict):
                yield from _pairs(child, ratings)
    if placeholders := node.get("placeholders"):
        keys = candidates(placeholders, REQUESTS, {}).get("query") or placeholders
        query = " ".join(str(placeholders[key]) for key in keys)
        for key, value in ratings.items():
            if isinstance(value, list):  # a gain, and its items
                yield from ({"query": query, "item_id": item, "label": key} for item in value)
            else:
                yield {"query": query, "item_id": key, "label": value["rating" if "rating" in value else "gain"]}
