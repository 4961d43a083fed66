"""The catalogue's row for each pair that a page shows."""

import polars as pl


def item_rows(items: pl.DataFrame | None, pairs: pl.DataFrame) -> pl.DataFrame:
    """A row a pair: the item's for that market, else the one with no market, else its first, else nulls."""
    if items is None:
        return pairs.select("item_id", image=pl.lit(None, pl.String))
    market = pl.col("market") if "market" in pairs.columns else pl.lit(None, pl.String)
    wanted = pairs.select("item_id", WANTED=market).with_row_index("ROW")
    rows = wanted.join(items, on="item_id", how="left", maintain_order="left_right")
    if "market" in items.columns:
        fit = (
            pl.when(pl.col("market") == pl.col("WANTED")).then(0).when(pl.col("market").is_null()).then(1).otherwise(2)
        )
        rows = rows.sort("ROW", fit, maintain_order=True).unique("ROW", keep="first", maintain_order=True)
    return rows.drop("ROW", "WANTED")
