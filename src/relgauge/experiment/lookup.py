"""Join a table of facts about queries, such as their segments, onto other rows that name those queries."""

import polars as pl

from relgauge.experiment.alignment import query_keys, refuse_two_markets, require_overlap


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
