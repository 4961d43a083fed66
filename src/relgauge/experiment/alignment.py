"""Finding one table's queries in another, whether each names them by id or by text, with a market or without."""

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.items import lookalike_ids
from relgauge.tables.shapes import listed, quoted

_LEAST_OVERLAP = 0.05


def query_keys(*tables: pl.DataFrame) -> list[str]:
    return ["query", "market"] if all("market" in table.columns for table in tables) else ["query"]


def by_id(table: pl.DataFrame, texts: pl.DataFrame | None, *, every_id: bool = False) -> pl.DataFrame:
    """With --queries, a table that holds the queries' words gets their ids. `every_id` repeats a row for each."""
    if texts is None:
        return table
    named = table["query"].unique()
    if named.is_in(texts["text"].implode()).sum() <= named.is_in(texts["id"].implode()).sum():
        return table
    ids = texts if every_id else texts.unique("text", keep="first", maintain_order=True)
    joined = table.join(ids.select(query="text", ID="id"), on="query", how="left", maintain_order="left")
    return joined.with_columns(query=pl.coalesce("ID", "query")).drop("ID")


def refuse_two_markets(table: pl.DataFrame, name: str, other: str, *also: str) -> None:
    """`table` has markets and `other` has none, which is ambiguous only where two markets share a query."""
    keys = ["query", *also]
    shared = table.select(*keys, "market").unique().filter(pl.struct(keys).is_duplicated())
    if shared.height:
        raise InputError(
            f"the query {quoted(shared['query'].min())} is in several markets in {name}, but there is no market column "
            f"in {other}. Add one, or keep one market's rows"
        )


def require_overlap(shared: int, what: str, sides: dict[str, pl.DataFrame]) -> None:
    """Tables that have almost nothing in common are the wrong files, or their ids were damaged."""
    (first, one), (second, other) = sides.items()
    smaller = min(one.height, other.height)
    if not smaller or shared >= _LEAST_OVERLAP * smaller:
        return
    columns = [column for column in ("query", "market", "item_id") if column in one.columns and column in other.columns]
    column = next((c for c in columns if not one[c].is_in(other[c].unique().implode()).any()), columns[-1])
    examples = "; ".join(f"{name} has {listed(side[column].unique().sort().head(3))}" for name, side in sides.items())
    way_on = "Check that both use the same ids" + (
        ", and give --queries if one has ids and the other words" * (column == "query")
    )
    raise InputError(
        f"{first} and {second} have only {shared:,} {what} in common. In {column}, {examples}. "
        f"{lookalike_ids(one[column], other[column]) or way_on}"
    )
