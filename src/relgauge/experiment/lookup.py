"""Find the queries or pairs of one table in another: to join segments onto queries, or labels onto pairs."""

import polars as pl

from relgauge.experiment.alignment import query_keys, refuse_two_markets, require_overlap
from relgauge.stats.arrays import Indices


def lookup(rows: pl.DataFrame, table: pl.DataFrame, names: tuple[str, str]) -> pl.DataFrame:
    """For each of `rows`, the other columns of the first row of `table` with its query and market; nulls if none.

    `names` are what error messages call `rows` and `table`.
    """
    keys = query_keys(rows, table)
    if "market" in table.columns and "market" not in keys:
        refuse_two_markets(table, names[1], names[0])
    wanted, offered = rows.select(keys), table.unique(keys, keep="first")
    distinct = wanted.unique()
    shared = distinct.join(offered, on=keys, how="semi", nulls_equal=True).height
    require_overlap(shared, "queries", dict(zip(names, (distinct, offered), strict=True)))
    return wanted.join(offered, on=keys, how="left", nulls_equal=True, maintain_order="left").drop(keys)


def match_pairs(
    queries: pl.DataFrame, pairs: pl.DataFrame, table: pl.DataFrame, names: tuple[str, str]
) -> tuple[Indices, Indices]:
    """The numbers of the rows of `table` and of `pairs` that name the same query, market and item.

    `pairs` has item_id and query_no, which is a row of `queries`. `names` are for `queries` and `table`.
    """
    keys = query_keys(queries, table)
    if "market" in table.columns and "market" not in keys:
        refuse_two_markets(table, names[1], names[0], "item_id")
    found = (
        table.lazy()
        .select(*keys, "item_id")
        .with_row_index("row")
        .join(queries.lazy().select(keys).with_row_index("query_no"), on=keys, nulls_equal=True)
        .join(pairs.lazy().with_row_index("pair"), on=["query_no", "item_id"])
        .select(pl.col("row", "pair").cast(pl.Int64))
        .collect()
    )
    return found["row"].to_numpy(), found["pair"].to_numpy()
