"""Labels, queries and arms in the files of other search tools."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import polars as pl

from relgauge.common.errors import InputError
from relgauge.common.result import Result
from relgauge.engines.engine import Engine, EngineFile
from relgauge.tables.formats import quepid, rank_eval, trec, workbench
from relgauge.tables.labels import Scale
from relgauge.tables.shapes import listed

type Tool = Literal["trec", "quepid", "workbench", "rank-eval"]

FILE_STARTS = {
    "trec": r"\S+ (0 \S+ -?\d+|Q0 .*)\r?\n|\S*\d\S*\t[^\t\n]*\n",
    "quepid": r"query,docid,rating\r?\n",
    "workbench": r'\{\s*"name": .*\s*"description": "Exported by relgauge"',
    "rank-eval": r'\{\s*"requests"',
}
"""How each tool's file begins. An existing file that begins otherwise is not replaced."""

_NOT_RANKING = ("size", "aggs", "aggregations", "suggest", "highlight", "explain", "profile")  # _rank_eval refuses most
_NOT_RANKING_PARAMS = re.compile(r"_source.*|pretty|timeout|filter_path|track_\w+|request_cache|\w*total_hits\w*")
_QUEPID_SCALE = Scale(0, 3)  # that of its built-in graded scorers


@dataclass(frozen=True, repr=False)
class Export(Result):
    what: str
    to: str
    queries: int
    rows: int
    scale: str | None
    notes: list[str]
    files: list[str]

    def summary(self) -> str:
        rows = {"labels": f"{self.rows:,} labels on the scale {self.scale} for ", "arm": f"{self.rows:,} results for "}
        return "\n".join([f"Wrote {rows.get(self.what, '')}{self.queries:,} queries to {self.files[0]}", *self.notes])


class Exporter:
    """Converts a table for one tool, and collects `notes` on what the tool cannot hold."""

    def __init__(self, tool: Tool) -> None:
        self._tool = tool
        self.notes: list[str] = []

    def distinct_queries(self, searches: pl.DataFrame) -> pl.DataFrame:
        self.notes.append(
            "Each query is written once. The other tool has no weights, so its mean is not the average search."
        )
        return searches.drop("search_id", strict=False).unique(maintain_order=True)

    def one_list_a_query(self, arm: pl.DataFrame) -> pl.DataFrame:
        if arm.n_unique(pl.col("^(query|market|search_id)$")) > arm.n_unique(pl.col("^(query|market)$")):
            raise InputError("the arm has several lists for a query, and a TREC run holds one")
        if empty := arm["item_id"].null_count():
            self.notes.append(
                f"A run has no line for the {empty:,} queries with no results: count them with trec_eval -c."
            )
        return arm.drop_nulls("item_id")

    def in_market(self, frame: pl.DataFrame, market: str | None) -> pl.DataFrame:
        markets = frame["market"].unique(maintain_order=True).to_list() if "market" in frame.columns else []
        if market is not None and market not in markets:
            raise InputError(f"the table has no market {market!r}. It has {listed(markets) or 'no market column'}")
        if market is None and self._tool != "trec" and len(markets) > 1:
            raise InputError(f"that tool has no markets, and the table has {listed(markets)}. Choose one with --market")
        return frame if market is None else frame.filter(pl.col("market") == market)

    def with_query_texts(self, frame: pl.DataFrame, texts: pl.DataFrame) -> pl.DataFrame:
        if self._tool == "trec":
            return frame
        if unnamed := sorted({*frame["query"]} - {*texts["id"]}):
            raise InputError(f"--queries has no text for the ids {listed(unnamed, 3)}")
        return frame.with_columns(pl.col("query").replace(texts["id"], texts["text"]))

    def rescaled(self, labels: pl.DataFrame, read: Scale, asked: str | None) -> tuple[pl.DataFrame, Scale]:
        """One label a pair, its raters' mean, and the scale that it is on."""
        written = Scale.parse(asked or (_QUEPID_SCALE if self._tool == "quepid" else Scale(0, read.high - read.low)))
        keys, label = [name for name in ("query", "market", "item_id") if name in labels.columns], pl.col("label")
        means = labels.group_by(keys, maintain_order=True).agg(
            label=written.from_grades(read.to_grades(label.mean())).round(6)
        )
        if fractions := means.filter(label != label.floor()).height:
            if self._tool not in ("trec", "rank-eval"):
                return means, written
            self.notes.append(
                f"{fractions:,} labels were rounded to whole numbers; a longer --out-scale keeps more of them."
            )
        return means.with_columns(label.round(mode="half_to_even").cast(pl.Int64)), written

    def files(
        self, frame: pl.DataFrame, path: Path, engine: EngineFile | None, index: str | None, k: int
    ) -> dict[Path, str]:
        """The text of each file to write."""
        if frame.is_empty():
            raise InputError(f"there are no {'labels' if 'label' in frame.columns else 'results'} to write")
        match self._tool:
            case "trec":
                return self._trec_files(frame, path)
            case "quepid":
                return {path: quepid.ratings_text(frame)}
            case "workbench":
                self.notes += workbench.import_warnings(frame)
                return {path: _json(workbench.document(frame, path.stem))}
            case "rank-eval":
                return {path: _json(rank_eval.document(frame, *self._index_and_request(engine, index, frame, k), k))}

    def _trec_files(self, frame: pl.DataFrame, path: Path) -> dict[Path, str]:
        topics = trec.topic_ids(frame)
        if "item_id" not in frame.columns:
            return {path: trec.topics_text(topics)}
        files = {path: trec.run_or_qrels_text(frame, topics, path.stem)}
        if (topics["id"] != topics["query"]).any():
            beside = path.with_name(f"{path.name}.queries.tsv")
            files[beside] = trec.topics_text(topics)
            self.notes.append(f"The queries' ids and texts are in {beside}")
        return files

    def _index_and_request(
        self, file: EngineFile | None, index: str | None, frame: pl.DataFrame, k: int
    ) -> tuple[str, Callable[[str], Any]]:
        """The index that the ratings name, and a function from a query to its request."""
        if file is None:
            if index is None:
                raise InputError(
                    "rank-eval needs --engine, the file that `collect` takes, or --index to match all fields"
                )
            return index, lambda query: {"query": {"multi_match": {"query": query}}}
        engine = Engine(file, k)
        known = {"market": frame["market"][0]} if "market" in frame.columns else {}
        if engine.dialect != "opensearch" or {*engine.fields} - {"query", *known}:
            raise InputError(
                "rank-eval takes an OpenSearch or Elasticsearch request that uses only the query and market"
            )
        example = engine.parts(known | {"query": "example"})
        named = re.search(r"(?<!/)/([^/,*]+)/_search/?$", example["url"])
        if not (index := index or (named and named[1])):
            raise InputError(f"the url in {engine.name} names no single index: give it with --index")
        if "example" not in (body := _json(example.get("body"))) or engine.secrets.out_of_item(body) != body:
            raise InputError(f"the body in {engine.name} is written to the file: it must hold the query, and no secret")
        self._note_lost_settings(example, engine.name)
        return index, lambda query: {
            key: part for key, part in engine.parts(known | {"query": query})["body"].items() if key not in _NOT_RANKING
        }

    def _note_lost_settings(self, request: dict[str, Any], file: str) -> None:
        lost = [name for name in request["params"] if not _NOT_RANKING_PARAMS.fullmatch(name)]
        if isinstance(request["body"].get("search_pipeline"), str):  # only _search looks a pipeline up by name
            lost.append("search_pipeline")
        if lost:
            advice = {
                "search_pipeline": " Set the pipeline as index.search.default_pipeline, or define it in the body.",
                "routing": " Without routing, every shard is searched.",
                "search_type": " Put search_type in the URL of _rank_eval.",
            }
            self.notes.append(
                f"Warning: a _rank_eval body cannot hold {listed(lost)} from {file}, so its results can differ from "
                "your engine's." + "".join(text for name, text in advice.items() if name in lost)
            )


def _json(document: Any) -> str:
    return json.dumps(document, ensure_ascii=False, indent=1) + "\n"
