"""Matching one table's queries and items with another's: by id or by text, with a market or without."""

from collections.abc import Sequence

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.ids import refuse_lookalike_ids, saved_as_floats
from relgauge.tables.items import similar_item_ids
from relgauge.tables.shapes import listed, quoted
from relgauge.tables.source import Source

_LEAST_OVERLAP = 0.05


def query_keys(*tables: pl.DataFrame) -> list[str]:
    return ["query", "market"] if all("market" in table.columns for table in tables) else ["query"]


def by_id(table: pl.DataFrame, texts: pl.DataFrame | None, *, every_id: bool = False) -> pl.DataFrame:
    """With --queries, replace query texts with their ids. With `every_id`, a text with several ids gets a row each."""
    if texts is None:
        return table
    named = table["query"].unique()
    if named.is_in(texts["text"].implode()).sum() <= named.is_in(texts["id"].implode()).sum():
        return table
    ids = texts if every_id else texts.unique("text", keep="first", maintain_order=True)
    joined = table.join(ids.select(query="text", ID="id"), on="query", how="left", maintain_order="left")
    return joined.with_columns(query=pl.coalesce("ID", "query")).drop("ID")


def with_matching_ids(
    tables: Sequence[pl.DataFrame], *, items: Source | None = None, columns: Sequence[str] = ()
) -> list[pl.DataFrame]:
    """A command's arms and labels, with ids such as 7.0 respelled as 7 where that is what makes them match.

    pandas writes a whole column that way as soon as one value is missing. If any table, or the catalogue `items`,
    names both 7.0 and 7, they are two ids and nothing changes.
    """
    tables = list(tables)
    for column in ("query", "item_id"):
        floats = [place for place, table in enumerate(tables) if column in table and saved_as_floats(table[column])]
        if not floats:
            continue
        spellings = [table[column].unique() for table in tables if column in table]
        integers = pl.concat(tables[place][column].unique() for place in floats).str.strip_suffix(".0")
        if items is not None and column == "item_id":
            spellings.append(similar_item_ids(items, integers, columns=columns))
        as_integers = [ids for ids in spellings if ids.is_in(integers.implode()).any()]
        if as_integers and not any((ids + ".0").is_in(ids.implode()).any() for ids in as_integers):
            for place in floats:
                tables[place] = tables[place].with_columns(pl.col(column).str.strip_suffix(".0"))
    return tables


def refuse_respelled_ids(results: pl.DataFrame, labels: pl.DataFrame, names: tuple[str, str]) -> None:
    """Stop if pairs (query, item_id) have no label only because the two tables spell an id differently."""
    queries = results.select(pl.col("query").unique())
    if queries["query"].str.contains(r"^\S*\d\S*$").all():  # ids; in words, letter case makes another query
        refuse_lookalike_ids(queries, labels, names, "query")
    refuse_lookalike_ids(results, labels, names)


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
    refuse_lookalike_ids(one, other, (first, second), column)
    examples = "; ".join(f"{name} has {listed(side[column].unique().sort().head(3))}" for name, side in sides.items())
    advice = "Check that both use the same ids" + (
        ", and give --queries if one has ids and the other words" * (column == "query")
    )
    raise InputError(f"{first} and {second} have only {shared:,} {what} in common. In {column}, {examples}. {advice}")
