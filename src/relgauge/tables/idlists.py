"""Reads tables that hold a whole result list in one cell."""

import re

import polars as pl

from relgauge.tables.shapes import HITS, match, plain
from relgauge.tables.table import Table
from relgauge.tables.values import as_text, listed_in, refuse_long

_ONE_ROW_AN_ITEM = {"rank", "position", "score", "distance", "label", "rating"}


def holds_lists(frame: pl.DataFrame, table: Table, *, ordered: bool) -> bool:
    """Whether item_id holds lists. `ordered` means that an order is required, which favours lists if no rank exists."""
    ids = frame["item_id"]
    if ids.dtype.is_nested():
        return True
    if _ONE_ROW_AN_ITEM & {*table.theirs, *table.others} or "" in table.renames.get("rank", ()):
        return False
    ids = as_text(ids, table)
    plural = plain(table.theirs["item_id"]).endswith(("s", "ranking"))
    one_row_a_search = (
        not frame.drop_nulls("query")[table.present("query", "market", "search_id")].is_duplicated().any()
    )
    # A comma or a space may be part of an id, so two of these three clues are required.
    signs = plural + (one_row_a_search and (ordered or plural)) + ids.str.contains(r"[,;|]|\S\s+\S").any()
    return signs >= 2 or ids.str.contains(r"^\s*\[.*\]\s*$").any()


def one_row_an_item(frame: pl.DataFrame, table: Table) -> pl.DataFrame:
    """Adds `rank`, unless the lists come with their own. An empty list keeps one row, with no item."""
    ids = frame["item_id"]
    if not ids.dtype.is_nested():
        ids = ids.cast(pl.String).str.strip_chars()
        refuse_long(frame.with_columns(ids), table, "item_id")
        uses = {mark: ids.str.count_matches(mark, literal=True).sum() for mark in "|;,"}
        mark = max(uses, key=uses.__getitem__) if any(uses.values()) else None
        ids = pl.Series([_split(cell, mark) if cell else None for cell in ids], dtype=pl.List(pl.String))
    elif ids.dtype == pl.Array:
        ids = ids.arr.to_list()
    frame = frame.with_columns(item_id=ids)
    if frame.schema.get("rank") != pl.List:
        frame = frame.with_columns(rank=pl.int_ranges(1, pl.col("item_id").list.len() + 1))
    else:
        ranks, items = (pl.col(name).list.len().fill_null(0) for name in ("rank", "item_id"))
        table.refuse(frame, ranks != items, "the row's lists of ranks and of item ids differ in length")
        frame = frame.with_columns(pl.when(items > 0).then(pl.col("rank", "item_id")))
    frame = frame.drop("score", "distance", strict=False).explode("item_id", "rank", empty_as_null=True)
    if frame["item_id"].dtype == pl.Struct:
        fields = match(frame["item_id"].struct.fields, HITS, table.renames, f"{table.name}'s hits")
        frame = frame.with_columns(pl.col("item_id").struct.field(name).alias(ours) for ours, name in fields.items())
    return frame


def _split(cell: str, mark: str | None) -> list[str]:
    members = listed_in(cell)
    if members is not None:
        return members
    bare = cell[1:-1] if re.fullmatch(r"\[.*\]|\{.*\}|\(.*\)", cell, re.DOTALL) else cell
    return [member.strip().strip("\"'") for member in bare.split(mark)]
