"""Grade pairs, and write the labels to a table."""

from pathlib import Path
from typing import Annotated

import polars as pl

from relgauge.common.errors import InputError
from relgauge.common.options import not_both
from relgauge.jobs import options as opt
from relgauge.labelling.options import JudgeOptions
from relgauge.labelling.problems import require_labels
from relgauge.labelling.query_text import in_words
from relgauge.labelling.results import Labelling
from relgauge.labelling.table import label_table
from relgauge.tables.arms import read_pairs
from relgauge.tables.queries import read_queries
from relgauge.tables.source import Source
from relgauge.tables.write import check_writable, refuse_replacing, write_table


def label(
    pairs: Annotated[Source, "a table of query and item_id, such as an arm"],
    *,
    items: opt.RequiredItems,
    judge: opt.Judge = "default",
    out: Annotated[
        str | Path | None, "the table to write: query, item_id, label, score and p1 to p5", opt.Group.OUTPUT
    ] = None,
    queries: opt.Queries = None,
    show: Annotated[
        int | None, "judge only pair number SHOW, from 1, and show its prompt, image and answer", opt.Group.OUTPUT
    ] = None,
    guideline: opt.Guideline = None,
    image_size: opt.ImageSize = None,
    precision: opt.Precision = None,
    ray: opt.Ray = None,
    headers: opt.Headers = (),
    columns: opt.Columns = (),
) -> Labelling:
    """Grade each distinct pair from 1 to 5. A pair that cannot be judged gets a problem, never a grade."""
    judge_options = JudgeOptions.pick(locals())
    not_both(show=show, out=out)
    if out is not None:
        check_writable(out)
        refuse_replacing(out, pairs, items, queries)
    all_pairs = read_pairs(pairs, columns=columns)
    if show is not None and not 1 <= show <= all_pairs.height:
        raise InputError(f"--show takes the number of a pair, from 1 to {all_pairs.height:,}")
    wanted = all_pairs if show is None else all_pairs[show - 1]
    with_text = in_words(wanted, None if queries is None else read_queries(queries, columns=columns))

    with judge_options.open(judge, items) as labeller:
        if show is not None:
            labeller.allow_single_pair(all_pairs, check_headers=bool(headers))
        labels = labeller.label(with_text)
        result = Labelling.of(labeller, labels, label_table(wanted, labels), out, show=show is not None)
    require_labels(labels)
    if out is not None:
        write_table(result.labels.with_columns(pl.selectors.float().round(6)), out)
    return result
