"""Write labels, a sample's queries or an arm for another tool."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import polars as pl

from relgauge.common import options
from relgauge.common.errors import InputError
from relgauge.common.files import replacing
from relgauge.common.result import Result
from relgauge.engines.engine import Engine, EngineFile
from relgauge.tables.arms import read_arm
from relgauge.tables.formats import quepid, rank_eval, trec, workbench
from relgauge.tables.labels import Scale, read_labels_and_scale
from relgauge.tables.queries import read_queries, read_requests
from relgauge.tables.shapes import listed
from relgauge.tables.source import Source, is_file
from relgauge.tables.write import check_local, refuse_replacing

_NOT_RANKING = ("size", "aggs", "aggregations", "suggest", "highlight", "explain", "profile")  # _rank_eval refuses most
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


def export(
    what: Annotated[Literal["labels", "sample", "arm"], "labels, sample or arm"],
    source: Annotated[Source, "the table. For labels, also a run's folder; for a sample, any table of queries"],
    *,
    to: Annotated[Literal["trec", "quepid", "workbench", "rank-eval"], "the tool that will read the file"],
    out: Annotated[str | Path, "the file to write"],
    scale: Annotated[str | None, "the lowest and highest label of SOURCE (default: 1-5)"] = None,
    out_scale: Annotated[str | None, "the scale to write (default: the same steps from 0; for Quepid, 0-3)"] = None,
    queries: Annotated[Source | None, "id and text, if SOURCE names queries by id"] = None,
    market: Annotated[str | None, "the one market to write, for tools that have none"] = None,
    engine: Annotated[
        EngineFile | None, "for rank-eval: collect's file, whose request is written for each query"
    ] = None,
    index: Annotated[str | None, "for rank-eval: the index of the items (default: the one in the engine's url)"] = None,
    k: Annotated[int, "for rank-eval: the depth of its metric"] = 25,
    columns: Annotated[Sequence[str], "your names for columns, as ours=yours"] = (),
) -> Export:
    """Write labels or a sample for TREC tools, Quepid, the Search Relevance Workbench or _rank_eval."""
    options.one_of(what, "WHAT", "labels", "sample", "arm")
    options.one_of(to, "--to", "trec", "quepid", "workbench", "rank-eval")
    if what == "arm" and to != "trec":
        raise InputError("an arm can be written only as a TREC run: use --to trec")
    target = check_local(out)
    if what == "labels" and is_file(source) and Path(str(source), "state", "run.json").exists():
        source, scale = Path(str(source), "labels.csv"), scale or "1-5"
    refuse_replacing(target, source, queries, engine)

    notes: list[str] = []
    read_scale = written_scale = None
    if what == "labels":
        frame, read_scale = read_labels_and_scale(source, scale, columns=columns)
    elif what == "arm":
        frame = _one_list_a_query(read_arm(source, columns=columns), notes)
    else:
        frame = read_requests(source, columns=columns).drop("search_id", strict=False).unique(maintain_order=True)
        notes.append(
            "Each query is written once. The other tool has no weights, so its mean is not the average search."
        )
    frame = _in_market(frame, market, needs_one=to != "trec")
    if queries is not None and to != "trec":
        texts = read_queries(queries, columns=columns)
        if unnamed := sorted({*frame["query"]} - {*texts["id"]}):
            raise InputError(f"--queries has no text for the ids {listed(unnamed, 3)}")
        frame = frame.with_columns(pl.col("query").replace(texts["id"], texts["text"]))
    if read_scale:
        from_zero = _QUEPID_SCALE if to == "quepid" else Scale(0, read_scale.high - read_scale.low)
        written_scale = Scale.parse(out_scale or from_zero)
        frame = _rescaled(frame, read_scale, written_scale, notes, whole=to in ("trec", "rank-eval"))
    if frame.is_empty():
        raise InputError(f"there are no {'labels' if read_scale else 'results'} to write")

    if to == "trec":
        files = _trec_files(frame, target, notes)
    elif to == "quepid":
        files = {target: quepid.ratings_text(frame)}
    elif to == "workbench":
        files = {target: _json(workbench.document(frame, target.stem))}
        notes += workbench.import_warnings(frame)
    else:
        k = options.whole(k, "--k", 1)
        files = {target: _json(rank_eval.document(frame, *_searching(engine, index, frame, k), k))}
    for path, text in files.items():
        with replacing(path) as draft:
            draft.write_bytes(text.encode())
    return Export(
        what=what,
        to=to,
        queries=frame.select(pl.col("^(query|market)$")).n_unique(),
        rows=frame.height,
        scale=str(written_scale) if written_scale else None,
        notes=notes,
        files=list(map(str, files)),
    )


def _one_list_a_query(arm: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    if "search_id" in arm.columns and arm.n_unique(pl.col("^(query|market|search_id)$")) > len(
        trec.topic_ids(arm)
    ):
        raise InputError("the arm has several lists for a query, and a TREC run holds one")
    if empty := arm["item_id"].null_count():
        notes.append(f"A run has no line for the {empty:,} queries with no results: count them with trec_eval -c.")
    return arm.drop_nulls("item_id")


def _in_market(frame: pl.DataFrame, market: str | None, *, needs_one: bool) -> pl.DataFrame:
    markets = frame["market"].unique(maintain_order=True).to_list() if "market" in frame.columns else []
    if market is not None and market not in markets:
        raise InputError(f"the table has no market {market!r}. It has {listed(markets) or 'no market column'}")
    if market is None and needs_one and len(markets) > 1:
        raise InputError(f"that tool has no markets, and the table has {listed(markets)}. Choose one with --market")
    return frame if market is None else frame.filter(pl.col("market") == market)


def _rescaled(labels: pl.DataFrame, read: Scale, written: Scale, notes: list[str], *, whole: bool) -> pl.DataFrame:
    """One label a pair: its raters' mean, on the scale to write."""
    keys = [name for name in ("query", "market", "item_id") if name in labels.columns]
    label = pl.col("label")
    means = labels.group_by(keys, maintain_order=True).agg(
        label=written.from_grades(read.to_grades(label.mean())).round(6)
    )
    fractions = means.filter(label != label.floor()).height
    if fractions and not whole:
        return means
    if fractions:
        notes.append(f"{fractions:,} labels were rounded to whole numbers; a longer --out-scale keeps more of them.")
    return means.with_columns(label.round(mode="half_to_even").cast(pl.Int64))


def _trec_files(frame: pl.DataFrame, target: Path, notes: list[str]) -> dict[Path, str]:
    topics = trec.topic_ids(frame)
    if "item_id" not in frame.columns:
        return {target: trec.topics_text(topics)}
    files = {target: trec.run_or_qrels_text(frame, topics, target.stem)}
    if (topics["id"] != topics["query"]).any():
        beside = target.with_name(f"{target.name}.queries.tsv")
        files[beside] = trec.topics_text(topics)
        notes.append(f"The queries' ids and texts are in {beside}")
    return files


def _searching(
    file: EngineFile | None, index: str | None, frame: pl.DataFrame, k: int
) -> tuple[str, Callable[[str], Any]]:
    """The index that the ratings name, and the request for a query."""
    if file is None:
        if index is None:
            raise InputError("rank-eval needs --engine, the file that `collect` takes, or --index to match all fields")
        return index, lambda query: {"query": {"multi_match": {"query": query}}}
    engine = Engine(file, k)
    known = {"market": frame["market"][0]} if "market" in frame.columns else {}
    if engine.dialect != "opensearch" or {*engine.fields} - {"query", *known}:
        raise InputError("rank-eval takes an OpenSearch or Elasticsearch request that uses only the query and market")
    example = engine.parts(known | {"query": "example"})
    named = re.search(r"(?<!/)/([^/,*]+)/_search/?$", example["url"])
    if not (index := index or (named and named[1])):
        raise InputError(f"the url in {engine.name} names no single index: give it with --index")
    if "example" not in (body := _json(example["body"])) or engine.secrets.out_of_item(body) != body:
        raise InputError(f"the body in {engine.name} is written to the file: it must hold the query, and no secret")
    return index, lambda query: {
        key: part for key, part in engine.parts(known | {"query": query})["body"].items() if key not in _NOT_RANKING
    }


def _json(document: Any) -> str:
    return json.dumps(document, ensure_ascii=False, indent=1) + "\n"
