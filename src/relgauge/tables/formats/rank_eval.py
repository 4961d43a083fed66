"""The body of a request to Elasticsearch's or OpenSearch's _rank_eval API."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.formats.records import Record, Records, labels_by_query, pairs_as
from relgauge.tables.shapes import QUERIES, REQUESTS, Shape, candidates, quoted

_BY_FIELD = ("match", "match_phrase", "match_phrase_prefix", "match_bool_prefix")
_NOT_THE_QUERY = ("filter", "must_not", "post_filter", "negative", "functions")


def read_json(document: Any, shape: Shape, name: str) -> Records | None:
    requests = document.get("requests") if isinstance(document, dict) else None
    if not (isinstance(requests, list) and requests and all("ratings" in request for request in requests)):
        return None
    texts = [_query_text(request) for request in requests]
    uses, pairs = Counter(texts), []
    for request, text in zip(requests, texts, strict=True):
        # Two requests with the same words differ in something else, such as a filter, so they keep their ids.
        row = {"query": text if uses[text] == 1 or shape is QUERIES else request["id"], "query_id": request["id"]}
        indices: dict[str, Any] = {}
        for rating in request["ratings"]:
            if indices.setdefault(rating["_id"], rating.get("_index")) != rating.get("_index"):
                raise InputError(
                    f"{name} rates the id {quoted(rating['_id'])} in two indices. Keep one index's ratings"
                )
            pairs.append(row | {"item_id": rating["_id"], "label": rating["rating"]})
        if not request["ratings"]:
            pairs.append(row | {"item_id": None, "label": None})
    return Records(pairs_as(shape, pairs))


def _query_text(request: Record) -> str:
    """The words that the request searches for. Its id stands in where they are not one text."""
    if params := request.get("params"):
        texts = {params[key] for key in candidates(params, REQUESTS, {}).get("query") or params}
    else:
        texts = set(_searched_texts(request.get("request")))
    # `export` writes the query as the id, and may escape it in the request.
    unescaped = {str(text).replace("\\", "") for text in texts}
    return str(texts.pop() if len(texts) == 1 and request["id"] not in unescaped else request["id"])


def _searched_texts(clause: Any, parent: str = "") -> Iterator[str]:
    if isinstance(clause, list):
        for member in clause:
            yield from _searched_texts(member, parent)
    elif isinstance(clause, dict):
        for key, value in clause.items():
            if isinstance(value, str) and (key in ("query", "query_text") or parent in _BY_FIELD):
                yield value
            elif key not in _NOT_THE_QUERY:
                yield from _searched_texts(value, key)


def document(frame: pl.DataFrame, index: str, request: Callable[[str], Any], k: int) -> Record:
    requests = [
        {
            "id": query,
            "request": request(query),
            "ratings": [{"_index": index, "_id": item, "rating": label} for item, label in ratings],
        }
        for query, ratings in labels_by_query(frame).items()
    ]
    return {"requests": requests, "metric": {"dcg": {"k": k, "normalize": True}}}
