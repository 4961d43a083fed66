"""A whole result list in one cell."""

import re

import polars as pl

from relgauge.tables.shapes import ITEMS, match, plain
from relgauge.tables.table import Table
from relgauge.tables.values import listed_in, refuse_long

_ONE_ROW_AN_ITEM = {"rank", "position", "score", "distance", "label", "rating"}


def holds_lists(frame: pl.DataFrame, table: Table) -> bool:
    ids = frame["item_id"]
    if ids.dtype.is_nested():
        return True
    if _ONE_ROW_AN_ITEM & {*table.theirs, *table.others} or "" in table.renames.get("rank", ()):
        return False
    if plain(table.theirs["item_id"]).endswith(("s", "ranking")):
        return True
    if ids.dtype != pl.String:
        return False
    # Under a singular name, a comma or a space may be part of an id. A list's query has no other row.
    one_row_a_search = not frame.select(table.present("query", "market", "search_id")).is_duplicated().any()
    return ids.str.contains(r"^\s*\[.*\]\s*$").any() or (one_row_a_search and ids.str.contains(r"[,;|]|\S \S").any())


def one_row_an_item(frame: pl.DataFrame, table: Table) -> pl.DataFrame:
    """Adds `rank`. An empty list keeps one row, with no item."""
    ids = frame["item_id"]
    if not ids.dtype.is_nested():
        ids = ids.cast(pl.String).str.strip_chars()
        refuse_long(frame.with_columns(ids), table, "item_id")
        mark = next((mark for mark in "|;," if ids.str.contains(mark, literal=True).any()), None)
        ids = pl.Series([(cell and _split(cell, mark)) or None for cell in ids], dtype=pl.List(pl.String))
    elif ids.dtype == pl.Array:
        ids = ids.arr.to_list()
    frame = frame.with_columns(item_id=ids).with_columns(rank=pl.int_ranges(1, pl.col("item_id").list.len() + 1))
    frame = frame.drop("score", "distance", strict=False).explode("item_id", "rank", empty_as_null=True)
    if frame["item_id"].dtype == pl.Struct:
        field = match(frame["item_id"].struct.fields, ITEMS, table.renames, f"{table.name}'s hits")["item_id"]
        frame = frame.with_columns(item_id=pl.col("item_id").struct.field(field))
    return frame


def _split(cell: str, mark: str | None) -> list[str]:
    members = listed_in(cell)
    if members is not None:
        return members
    bare = cell[1:-1] if re.fullmatch(r"\[.*\]|\{.*\}|\(.*\)", cell, re.DOTALL) else cell
    return [member.strip().strip("\"'") for member in bare.split(mark)]
