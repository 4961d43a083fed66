"""Gathers the labels that metrics read: those of the arms' results, and the pool of each query.

The pool is every labelled item of a query. The ideal list and the number of relevant items are taken from it.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from relgauge.experiment.alignment import query_keys
from relgauge.experiment.experiment import AlignedArms, indices
from relgauge.labelling.sources import LabelSource
from relgauge.stats.metrics.lists import Labels
from relgauge.stats.metrics.names import Metric

_PAIR = ["query_no", "item_id"]


def gather_labels(
    arms: AlignedArms,
    asked: pl.DataFrame,
    source: LabelSource,
    metrics: Sequence[Metric],
    judged: pl.DataFrame | None = None,
) -> Labels:
    """`asked` has pair, label, grade and by_model, for each pair that was asked for.

    `judged` are the `judged_results` of the whole run, where that has more arms than these.
    """
    pair, pairs = indices(asked["pair"]), arms.pairs.height
    grades, labelled, pending = np.full(pairs, np.nan), np.zeros(pairs, bool), np.ones(pairs, bool)
    grades[pair], labelled[pair], pending[pair] = asked["grade"].to_numpy(), asked["label"].is_not_null(), False
    pool = pl.DataFrame(schema={"query_no": pl.Int64, "grade": pl.Float64})
    if any(metric.definition.uses_pool for metric in metrics):
        tables = [_table_of_labels(source, asked)]
        if source.kind == "mixed" or source.labeller:
            tables.append(judged_results(arms, asked) if judged is None else judged)
        pool = _one_grade_a_pair(pl.concat(_numbered(arms, table) for table in tables if table is not None))
        if pending.any():  # a result whose grade is left open must not also be in the pool with a known one
            pool = pool.join(arms.pairs.filter(pending), on=_PAIR, how="anti")
    waiting = np.bincount(arms.pair_query[pending], minlength=arms.queries.height).astype(np.float64)
    return Labels(grades, labelled, indices(pool["query_no"]), pool["grade"].to_numpy(), waiting)


def judged_results(arms: AlignedArms, asked: pl.DataFrame) -> pl.DataFrame:
    """query, [market], item_id and grade of the results that a model graded."""
    own = asked.filter("by_model", pl.col("label").is_not_null())
    pairs = arms.pairs[own["pair"]]
    return arms.keys[pairs["query_no"]].with_columns(pairs["item_id"], own["grade"])


def _table_of_labels(source: LabelSource, asked: pl.DataFrame) -> pl.DataFrame | None:
    if source.people:
        return source.people.grades.with_columns(grade="label")
    if not source.model_table:
        return None
    grades, own = source.model_table.grades[source.use].to_numpy(), asked.drop_nulls("label")
    if source.validation and own.height:  # It rescaled the results' grades, and the pool must be on the same scale.
        own = own.sort(source.use)
        grades = np.interp(grades, own[source.use], own["grade"])
    return source.model_table.grades.with_columns(grade=grades)


def _numbered(arms: AlignedArms, table: pl.DataFrame) -> pl.DataFrame:
    keys = query_keys(arms.keys, table)
    queries = arms.keys.lazy().select(keys).with_row_index("query_no")
    return table.lazy().join(queries, on=keys, nulls_equal=True).select(*_PAIR, "grade").collect()


def _one_grade_a_pair(pool: pl.DataFrame) -> pl.DataFrame:
    # Comparing hashes is far faster than comparing text, and is enough when no pair has several ratings.
    if pool.select((pl.col("item_id").hash() ^ pl.col("query_no").hash(1)).n_unique()).item() == pool.height:
        return pool
    return pool.group_by(_PAIR).agg(pl.mean("grade"))
