"""Builds a catalogue from the hits' fields. The `collect` runs of both arms add to the same file."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.parsed import ROW
from relgauge.tables.shapes import ITEMS, plain
from relgauge.tables.table import open_table
from relgauge.tables.values import as_text

_STAMP = "collected_at"
_OURS = {plain(name) for name in ("item_id", "market", _STAMP)}


def collected_before(path: Path) -> pl.DataFrame:
    """The rows that earlier runs wrote. Any other file is the user's own catalogue, and is not ours to rewrite."""
    if not path.exists():
        return pl.DataFrame()
    table = open_table(path, ITEMS, ["image="])
    if _STAMP not in table.others:
        raise InputError(f"{path} was not written by collect, and --items would rewrite it. Name a new file")
    return pl.DataFrame([as_text(column, table) for column in table.collect(table.parsed.rows.drop(ROW))])


def catalogue(
    items: Mapping[tuple[str, str], Mapping[str, str]], earlier: pl.DataFrame, *, by_market: bool
) -> pl.DataFrame:
    """A field that is found again is replaced, so that both arms are judged on an item's present text."""
    by_market = by_market or "market" in earlier.columns
    names = dict.fromkeys(name for fields in items.values() for name in fields if plain(name) not in _OURS)
    ours = sorted(items)
    columns = {"item_id": [item for _, item in ours]}
    if by_market:
        columns["market"] = [market for market, _ in ours]
    keys = list(columns)
    found = pl.DataFrame(
        columns | {name: [items[key].get(name) for key in ours] for name in names},
        schema=dict.fromkeys([*keys, *names], pl.String),
    ).with_columns(pl.lit(datetime.now(UTC).isoformat(timespec="seconds")).alias(_STAMP))
    both = pl.concat([found, earlier], how="diagonal").with_columns(pl.col(keys).fill_null(""))
    return both.group_by(keys, maintain_order=True).agg(pl.all().drop_nulls().first())
