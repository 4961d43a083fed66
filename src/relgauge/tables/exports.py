"""Labels, queries and arms in the files of other tools."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.shapes import listed, quoted
from relgauge.tables.values import FORMULA

_WORKBENCH_NAME = 50
_WORKBENCH_REFUSES = r'["\\<>\r\n]'


def trec_topics(frame: pl.DataFrame) -> pl.DataFrame:
    """query, [market], id. An id depends on its query alone, so that separate exports agree."""
    topics = frame.select(pl.col("^(query|market)$")).unique(maintain_order=True)
    return topics.with_columns(id=pl.Series([_topic_id(*key) for key in topics.iter_rows()], dtype=pl.String))


def _topic_id(query: str, market: str = "") -> str:
    if not market and re.fullmatch(r"(?=.*\d)\w[\w.-]*", query, re.ASCII):  # it looks like an id already
        return query
    return "q" + hashlib.sha256(json.dumps([query, market]).encode()).hexdigest()[:12]


def topics_text(topics: pl.DataFrame) -> str:
    return _lines(topics.select("id", pl.col("query").str.replace_all(r"[\t\r\n]", " ")), "\t")


def trec_text(frame: pl.DataFrame, topics: pl.DataFrame, tag: str) -> str:
    """Qrels if the frame has labels, and otherwise a run."""
    if (spaced := frame["item_id"].str.contains(r"\s")).any():
        raise InputError(
            f"a TREC file cannot hold an id with a space, such as {quoted(frame['item_id'].filter(spaced)[0])}"
        )
    rows = frame.join(topics, on=topics.columns[:-1], maintain_order="left")
    if "label" in frame.columns:
        return _lines(rows.select("id", pl.lit(0), "item_id", "label"), " ")
    # trec_eval orders by score alone.
    score = pl.max("rank") + 1 - pl.col("rank")
    return _lines(
        rows.select("id", pl.lit("Q0"), "item_id", "rank", score=score, tag=pl.lit(re.sub(r"\s", "_", tag))), " "
    )


def _lines(frame: pl.DataFrame, separator: str) -> str:
    return frame.write_csv(include_header=False, separator=separator, quote_style="never")


def quepid_text(frame: pl.DataFrame) -> str:
    """Quepid's ratings. A query with no rating is a row too."""
    if "label" not in frame.columns:
        frame = frame.with_columns(item_id=pl.lit(None, pl.String), label=None)
    # Quepid strips a leading space, and would keep the apostrophe that our own files put before a formula.
    inert = pl.col("query", "item_id").str.replace(FORMULA, " $1")
    return frame.with_columns(inert).select("query", docid="item_id", rating="label").write_csv()


def workbench_document(frame: pl.DataFrame, name: str) -> dict[str, Any]:
    head = {"name": re.sub(_WORKBENCH_REFUSES, "", name)[:_WORKBENCH_NAME], "description": "Exported by relgauge"}
    if "label" in frame.columns:
        judged = [
            {"query": query, "ratings": [{"docId": item, "rating": str(float(label))} for item, label in ratings]}
            for query, ratings in _by_query(frame)
        ]
        return head | {"type": "IMPORT_JUDGMENT", "judgmentRatings": judged}
    return head | {"sampling": "manual", "querySetQueries": [{"queryText": query} for query in frame["query"]]}


def workbench_remark(frame: pl.DataFrame) -> str | None:
    refused = frame["query"].filter(frame["query"].str.contains(_WORKBENCH_REFUSES))
    if "label" in frame.columns or refused.is_empty():
        return None
    return f"The Workbench refuses a query set with quotes, backslashes, < or >: edit {listed(refused, 3)}."


def rank_eval_document(frame: pl.DataFrame, index: str, request: Callable[[str], Any], k: int) -> dict[str, Any]:
    requests = [
        {
            "id": query,
            "request": request(query),
            "ratings": [{"_index": index, "_id": item, "rating": label} for item, label in ratings],
        }
        for query, ratings in _by_query(frame)
    ]
    return {"requests": requests, "metric": {"dcg": {"k": k, "normalize": True}}}


def _by_query(frame: pl.DataFrame) -> Iterator[tuple[str, list[tuple[str, float]]]]:
    if "label" not in frame.columns:
        return ((query, []) for query in frame["query"])
    groups = frame.group_by("query", maintain_order=True).agg("item_id", "label").iter_rows()
    return ((query, list(zip(items, labels, strict=True))) for query, items, labels in groups)
