"""OpenSearch's Search Relevance Workbench: judgment lists and query sets, as imported or as its API returns them."""

import re
from typing import Any

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.formats.records import Record, Records, labels_by_query, pairs_as
from relgauge.tables.shapes import Shape, listed

_LONGEST_NAME = 50
_REFUSED_CHARACTERS = r'["\\<>\r\n]'


def read_json(document: Any, shape: Shape, name: str) -> Records | None:
    found = [one for one in _sources(document) if "judgmentRatings" in one or "querySetQueries" in one]
    if not found:
        return None
    if len(found) > 1:
        names = listed(one.get("name") for one in found)
        raise InputError(f"{name} holds several of the Workbench's lists: {names}. Fetch one of them by its id")
    if "querySetQueries" in found[0]:
        return Records([{"query": query["queryText"]} for query in found[0]["querySetQueries"]])
    pairs = [
        {"query": judged["query"], "item_id": rating["docId"], "label": rating["rating"]}
        for judged in found[0]["judgmentRatings"]
        for rating in judged["ratings"]
    ]
    return Records(pairs_as(shape, pairs), by_model=found[0].get("type") == "LLM_JUDGMENT")


def _sources(document: Any) -> list[Record]:
    """The documents in a search reply, or else the document itself."""
    if not isinstance(document, dict):
        return []
    hits = document["hits"].get("hits", []) if isinstance(document.get("hits"), dict) else [document]
    return [source for hit in hits if isinstance(source := hit.get("_source", hit), dict)]


def document(frame: pl.DataFrame, name: str) -> Record:
    """A judgment list if the frame has labels, and otherwise a query set."""
    head = {"name": re.sub(_REFUSED_CHARACTERS, "", name)[:_LONGEST_NAME], "description": "Exported by relgauge"}
    if "label" not in frame.columns:
        return head | {"sampling": "manual", "querySetQueries": [{"queryText": query} for query in frame["query"]]}
    judged = [
        {"query": query, "ratings": [{"docId": item, "rating": str(float(label))} for item, label in ratings]}
        for query, ratings in labels_by_query(frame).items()
    ]
    return head | {"type": "IMPORT_JUDGMENT", "judgmentRatings": judged}


def import_warnings(frame: pl.DataFrame) -> list[str]:
    refused = frame["query"].filter(frame["query"].str.contains(_REFUSED_CHARACTERS))
    if "label" in frame.columns or refused.is_empty():
        return []
    return [f"The Workbench refuses a query set with quotes, backslashes, < or >: edit {listed(refused, 3)}."]
