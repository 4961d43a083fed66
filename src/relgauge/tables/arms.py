"""An arm: what one ranker returned for each search."""

from collections.abc import Sequence

import polars as pl

from relgauge.common.errors import InputError
from relgauge.common.text import notice
from relgauge.tables.idlists import holds_lists, one_row_an_item
from relgauge.tables.parsed import ROW
from relgauge.tables.ranks import Ties, with_ranks
from relgauge.tables.shapes import ARM, PAIRS, listed
from relgauge.tables.source import Source
from relgauge.tables.table import Table, open_table
from relgauge.tables.values import as_text, with_keys, with_queries


def read_arm(source: Source, *, columns: Sequence[str] = (), ties: Ties = "file") -> pl.DataFrame:
    """query, [market], [search_id], rank, item_id. A search with no results is one row with no rank and no item."""
    table = open_table(source, ARM, columns)
    frame = _rows(table)
    if len(names := _names(frame)) > 1:
        raise InputError(
            f"{table.name} holds several arms in {table.theirs['arm']!r}: {listed(names)}. Give it as the only file, "
            "or use --columns arm= if that column does not name arms"
        )
    return _lists(frame, table, ties)


def read_arms(source: Source, *, columns: Sequence[str] = (), ties: Ties = "file") -> dict[str, pl.DataFrame]:
    """Every arm of a table, in order of appearance, from one reading."""
    table = open_table(source, ARM, columns)
    frame = _rows(table)
    if len(names := _names(frame)) < 2:  # one arm, which needs no name
        return {"".join(names): _lists(frame, table, ties)}
    return {name: _lists(frame.filter(pl.col("arm") == name), table, ties) for name in names}


def read_pairs(source: Source, *, columns: Sequence[str] = ()) -> pl.DataFrame:
    """query, [market], item_id: the distinct pairs of any table that has them, in its order."""
    table = open_table(source, PAIRS, columns)
    frame = table.collect(table.rows.drop(table.others))
    if holds_lists(frame, table, ordered=False):
        frame = one_row_an_item(frame, table)
    keys = table.present("query", "market", "item_id")
    frame = with_queries(with_keys(frame, table, *keys), table, "item_id")
    return frame.select(keys).drop_nulls("item_id").unique(maintain_order=True)


def _rows(table: Table) -> pl.DataFrame:
    frame = table.collect(table.rows.drop(table.others))
    if table.parsed.hits_optional:
        frame = _logged_with_hits(frame, table)
    if table.has("arm"):
        frame = frame.with_columns(as_text(frame["arm"], table))
        if frame["arm"].has_nulls() and len(_names(frame)) > 1:
            lost = frame["arm"].is_null() & as_text(frame["query"], table).is_not_null()
            table.refuse(frame, lost, "the row has no arm. Fill it in, or remove the searches outside the experiment")
    return frame


def _logged_with_hits(frame: pl.DataFrame, table: Table) -> pl.DataFrame:
    searches = frame.filter(as_text(frame["query"], table).is_not_null())  # a page that was browsed has no query
    logged = searches.drop_nulls("item_id")
    if logged.is_empty():
        raise InputError(f"{table.name} has no hit lists. Use it as a log, and replay it with `relgauge collect`")
    if logged.height < searches.height:
        notice(
            f"{table.name}: {searches.height - logged.height:,} records have no first page of hits, and are left out."
        )
    return logged


def _names(frame: pl.DataFrame) -> list[str]:
    return frame["arm"].drop_nulls().unique(maintain_order=True).to_list() if "arm" in frame.columns else []


def _lists(frame: pl.DataFrame, table: Table, ties: Ties) -> pl.DataFrame:
    frame = with_keys(frame, table, *table.present("query", "market", "search_id"))
    if holds_lists(frame, table, ordered=True):
        if frame.drop_nulls("query")[table.present("query", "market", "search_id")].is_duplicated().any():
            frame = frame.with_columns(search_id=pl.int_range(1, pl.len() + 1).cast(pl.String))
        frame = one_row_an_item(frame, table)
    frame = with_queries(with_keys(frame, table, "item_id"), table, "item_id")
    keys: list[str] = [key for key in ("query", "market", "search_id") if key in frame.columns]
    if "search_id" in keys:
        frame = frame.with_columns(pl.col("search_id").fill_null(""))
    frame = with_ranks(_with_list_numbers(frame, keys), table, ties)

    found = pl.col("item_id").is_not_null()
    # Comparing hashes is far faster than comparing text, and is enough when no list repeats an item.
    if frame.select((pl.col("item_id").hash() ^ pl.col("list").hash(1)).n_unique()).item() < frame.height:
        if not table.has("rank"):
            _refuse_merged_lists(frame, table)
        frame = frame.unique(["list", "item_id"], keep="first", maintain_order=True)
    if frame["item_id"].has_nulls():
        frame = frame.filter(found | ~found.any().over("list"))
    return frame.select(*keys, pl.when(found).then("rank").alias("rank"), "item_id")


def _refuse_merged_lists(frame: pl.DataFrame, table: Table) -> None:
    """Refuse a table that seems to hold several lists for a query, such as two users' or two countries'.

    With ranks, that shows as two items at one rank. With only scores, the lists would silently be merged into one.
    """
    if not table.others or "" in table.renames.get("search_id", ()) or frame[ROW].is_duplicated().any():
        return
    repeats = frame.filter(pl.struct("list", "item_id").is_duplicated()).drop_nulls("item_id")
    repeats = repeats.select(ROW, "query", "list", "item_id").sort("list", "item_id", maintain_order=True)
    same_pair = repeats.select(~pl.struct("list", "item_id").is_first_distinct()).to_series()
    rows = table.collect(table.rows.select(ROW, *table.others)).unique(ROW, keep="first")
    others = repeats.select(ROW).join(rows, ROW, how="left", maintain_order="left")
    for other in others.drop(ROW):
        if (differs := same_pair & other.ne_missing(other.shift())).any():
            table.refuse(
                repeats,
                differs,
                f"query {{query}} has item {{item_id}} twice, under different {other.name!r}. If that column tells "
                f"lists apart, use --columns search_id={other.name} (or market=, or arm=); if not, "
                "--columns search_id=",
            )


def _with_list_numbers(frame: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Give each list a number, in order of first appearance, so that later steps compare no text."""
    starts = frame.select(pl.any_horizontal(pl.col(keys).ne_missing(pl.col(keys).shift()))).to_series()
    if frame.select(keys).filter(starts).is_duplicated().any():
        return frame.with_columns(list=pl.int_range(pl.len(), dtype=pl.UInt32)).with_columns(pl.min("list").over(keys))
    return frame.with_columns(list=starts.cum_sum())
