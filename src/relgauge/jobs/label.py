"""Grade pairs, and write the labels to a table."""

from pathlib import Path
from typing import Annotated

import polars as pl

from relgauge.common.errors import InputError
from relgauge.common.options import not_both
from relgauge.common.text import collected_notices
from relgauge.jobs import options as opt
from relgauge.labelling.dry_run import DryRun
from relgauge.labelling.options import JudgeOptions
from relgauge.labelling.problems import require_labels
from relgauge.labelling.query_text import in_words
from relgauge.labelling.results import Labelling
from relgauge.labelling.table import label_table
from relgauge.tables.arms import read_pairs
from relgauge.tables.output import claim_output
from relgauge.tables.queries import read_queries
from relgauge.tables.source import Source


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
    device: opt.Device = None,
    ray: opt.Ray = None,
    request_fields: opt.RequestFields = (),
    reasons: opt.Reasons = False,
    dry_run: opt.DryRun = False,
    price: opt.Price = None,
    headers: opt.Headers = (),
    columns: opt.Columns = (),
) -> Labelling | DryRun:
    """Grade each distinct pair from 1 to 5. A pair that cannot be judged gets a problem, never a grade."""
    judge_options = JudgeOptions.pick(locals())
    not_both(show=show, out=out)
    output = (
        None if out is None else claim_output(out, "label", pairs, items, queries, columns=["label", "score", "p1"])
    )
    with collected_notices() as notices:
        all_pairs = read_pairs(pairs, columns=columns)
        if show is not None and not 1 <= show <= all_pairs.height:
            raise InputError(f"--show takes the number of a pair, from 1 to {all_pairs.height:,}")
        wanted = all_pairs if show is None else all_pairs[show - 1]
        with_text = in_words(wanted, None if queries is None else read_queries(queries, columns=columns))
        with judge_options.open(judge, items) as labeller:
            if show is not None:
                labeller.expect_one_of(all_pairs)
            if dry_run:
                return labeller.dry_run(with_text, reasons=reasons)
            labels = labeller.label(with_text)
            labels = labels.with_columns(labeller.reasons(with_text)) if reasons else labels
            result = Labelling.of(labeller, labels, label_table(wanted, labels), out, notices, show=show is not None)
    require_labels(labels)
    if output:
        output.write_table(result.labels.with_columns(pl.selectors.float().round(6)))
    return result
