"""Write labels, a sample's queries or an arm for another tool."""

from pathlib import Path
from typing import Annotated, Literal

import polars as pl

from relgauge.common import options
from relgauge.common.errors import InputError
from relgauge.engines.engine import EngineFile
from relgauge.engines.export import FILE_STARTS, Export, Exporter, Tool
from relgauge.jobs import options as opt
from relgauge.tables.arms import read_arm
from relgauge.tables.labels import read_labels_and_scale
from relgauge.tables.output import claim_output
from relgauge.tables.queries import read_queries, read_requests
from relgauge.tables.source import Source, is_file


def export(
    what: Annotated[Literal["labels", "sample", "arm"], "labels, sample or arm"],
    source: Annotated[Source, "the table. For labels, also a run's folder; for a sample, any table of queries"],
    *,
    to: Annotated[Tool, "the tool that will read the file"],
    out: Annotated[str | Path, "the file to write"],
    scale: Annotated[str | None, "the lowest and highest label of SOURCE (default: the file's, or 1-5)"] = None,
    out_scale: Annotated[str | None, "the scale to write (default: the same steps from 0; for Quepid, 0-3)"] = None,
    queries: opt.Queries = None,
    market: Annotated[str | None, "the one market to write, for tools that have none"] = None,
    engine: Annotated[
        EngineFile | None, "for rank-eval: collect's file, whose request is written for each query"
    ] = None,
    index: Annotated[str | None, "for rank-eval: the index of the items (default: the one in the engine's url)"] = None,
    k: Annotated[int, "for rank-eval: the depth of its metric"] = 25,
    columns: opt.Columns = (),
) -> Export:
    """Write labels or a sample for TREC tools, Quepid, the Search Relevance Workbench or _rank_eval."""
    options.one_of(what, "WHAT", "labels", "sample", "arm")
    options.one_of(to, "--to", *FILE_STARTS)
    if what == "arm" and to != "trec":
        raise InputError("an arm can be written only as a TREC run: use --to trec")
    if what == "labels" and is_file(source) and Path(str(source), "state", "run.json").exists():
        source = Path(str(source), "labels.csv")
        scale = "1-5" if scale is None or options.is_from_config("scale") else scale
    path = claim_output(out, "export", source, queries, engine, starts=FILE_STARTS[to]).path

    exporter, read_scale, written_scale = Exporter(to), None, None
    if what == "labels":
        frame, read_scale = read_labels_and_scale(source, scale, columns=columns)
    elif what == "arm":
        frame = exporter.one_list_a_query(read_arm(source, columns=columns))
    else:
        frame = exporter.distinct_queries(read_requests(source, columns=columns))
    frame = exporter.in_market(frame, market)
    if queries is not None:
        frame = exporter.with_query_texts(frame, read_queries(queries, columns=columns))
    if read_scale:
        frame, written_scale = exporter.rescaled(frame, read_scale, out_scale)

    files = exporter.files(frame, path, engine, index, options.whole(k, "--k", 1))
    for output in [claim_output(file, "export", source, queries, engine, starts=FILE_STARTS[to]) for file in files]:
        output.write_text(files[output.path])
    return Export(
        what=what,
        to=to,
        queries=frame.select(pl.col("^(query|market)$")).n_unique(),
        rows=frame.height,
        scale=str(written_scale) if written_scale else None,
        notes=exporter.notes,
        files=list(map(str, files)),
    )
