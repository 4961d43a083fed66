"""The catalogue: each item's picture, and the text that a judge should read."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from urllib.parse import unquote, urlsplit

import polars as pl

from relgauge.common.errors import InputError
from relgauge.common.text import Fields, notice
from relgauge.tables.item_text import TITLES, text_columns, without_markup
from relgauge.tables.parsed import ROW
from relgauge.tables.shapes import ITEMS, listed, plain, quoted
from relgauge.tables.source import Source, folder_of, is_url
from relgauge.tables.table import Table, open_table
from relgauge.tables.values import as_text, listed_in, refuse_long, with_keys

NOT_ITEM_COLUMNS = frozenset({"query", "market", "item_id", "label", "rater", "score", "as_judged", "reason"}).union(
    f"p{grade}" for grade in range(1, 6)
)
"""The columns of a table of labels that say nothing about the item."""

_NOT_FIELDS = NOT_ITEM_COLUMNS | {"image"}
_PICTURE = r"(?i)\.(jpe?g|png|webp|avif|gif)(\?\S*)?\W*$"
_NOT_WORDS = r"(?i)^(\w+://\S+|[\d\s.,:/+%$€£¥-]+|\d{4}-\d\d-\d\dT\S+|true|false|nan|null|\\N)$"


def read_items(source: Source, ids: Iterable[str] | None, *, columns: Sequence[str] = ()) -> pl.DataFrame:
    """item_id, [market], image, then text columns, for `ids` alone (None for all). The rest never enters memory."""
    table = _with_image_column(open_table(source, ITEMS, columns))
    keys = table.present("item_id", "market")
    read = text_columns(table)
    _report_columns(table, read)
    rows = table.rows.select(ROW, *table.theirs, *dict.fromkeys(read))
    wanted = None if ids is None else pl.Series("item_id", ids if isinstance(ids, pl.Series) else list(ids), pl.String)
    if wanted is not None:
        near = wanted.to_frame().select(_loosely(pl.col("item_id")).unique()).to_series()
        rows = rows.filter(_loosely(pl.col("item_id")).is_in(near.implode()))
    frame = with_keys(table.collect(rows), table, *keys).drop_nulls("item_id")
    if wanted is not None:
        exact = frame["item_id"].is_in(wanted.implode())
        if not exact.all() and (hint := lookalike_ids(wanted, frame["item_id"])):
            notice(f"{table.name}: {hint}")
        frame = frame.filter(exact)
    items = frame.select(*keys, image=pl.lit(None, pl.String)).head(frame.height)
    items = items.with_columns(item_columns(frame, table, folder_of(source)))
    if items.select(keys).is_duplicated().any():
        items = _one_row_an_item(items, keys, table)
    return items


def items_for_pairs(items: pl.DataFrame, pairs: pl.DataFrame, *, strict: bool = True) -> pl.DataFrame:
    """The catalogue's row for each pair, in order: item_id, then the columns of `items` other than market.

    A pair takes its item's row for its own market, or else the row that names no market. With neither, it gets nulls.
    If no pair names a market, an item's rows must agree; where they do not, `strict=False` takes the first.
    """
    market = pl.col("market").cast(pl.String).fill_null("")
    wanted = pairs.select(
        pl.col("item_id").cast(pl.String), (market if "market" in pairs.columns else pl.lit("")).alias("market")
    )
    if "market" not in items.columns:
        return wanted.select("item_id").join(items, on="item_id", how="left", maintain_order="left")
    items = items.with_columns(market)
    if (wanted["market"] == "").all():
        general = items.filter(pl.col("market") == "")
        local = items.join(general, on="item_id", how="anti", maintain_order="left")
        local = local.drop("market").unique(maintain_order=True)
        differing = local.filter(pl.col("item_id").is_duplicated()).join(wanted, on="item_id", how="semi")
        if strict and differing.height:
            raise InputError(
                f"the item {differing['item_id'].min()!r} differs from market to market, but the queries name no "
                "market. Add a market column to them, or keep one market's items"
            )
        first = local.unique("item_id", keep="first")
        return items_for_pairs(pl.concat([general.drop("market"), first]), wanted)
    keys = ["item_id", "market"]
    marked = wanted.join(items.select(*keys, own=True), on=keys, how="left", maintain_order="left")
    wanted = marked.select("item_id", market=pl.when("own").then("market").otherwise(pl.lit("")))
    return wanted.join(items, on=keys, how="left", maintain_order="left").drop("market")


def _report_columns(table: Table, read: list[str]) -> None:
    if "text" not in table.renames and (left := [column for column in table.others if column not in read]):
        notice(
            f"{table.name}: judges and raters read {listed(read) or 'no text column'}, and not {listed(left, 10)}. "
            "Choose other columns with --columns text=NAME,NAME."
        )


def _with_image_column(table: Table) -> Table:
    """Pictures under a name that we do not know would be judged unseen, so they are found by their values."""
    if "" in table.renames.get("image", ()):
        return table
    head = table.collect(table.rows.head(100))
    if stored := [name for name in head.select(pl.col(pl.Binary)).columns if "image" in name and head[name].count()]:
        raise InputError(f"{table.name} holds pictures as bytes in {stored[0]!r}. Save them as files, and give paths")
    if table.has("image"):
        return table
    samples = (
        head[name] if head[name].count() else table.collect(table.rows.select(name).drop_nulls().head(100)).to_series()
        for name in table.others
    )
    firsts = (values.list.first() if values.dtype == pl.List else values for values in samples)
    found = [
        values.name
        for values in firsts
        if values.dtype == pl.String and values.str.contains(_PICTURE).sum() > values.count() / 2
    ]
    if len(found) > 1:
        raise InputError(f"{table.name}: {listed(found)} could each be image. Choose with --columns image={found[0]}")
    if not found:
        return table
    others = [name for name in table.others if name != found[0]]
    rows = table.rows.rename({found[0]: "image"})
    return replace(table, rows=rows, others=others, theirs=table.theirs | {"image": found[0]})


def text_fields(items: pl.DataFrame) -> list[Fields]:
    """The text of each row of items or labels, as a judge takes it."""
    return [json.loads(fields) for fields in fields_json(items)]


def fields_json(items: pl.DataFrame) -> pl.Series:
    """The same as JSON. It omits empty columns, so an item reads the same whichever others are read with it."""
    members = []
    for column in items.select(pl.col(pl.String, pl.List(pl.String))).drop(_NOT_FIELDS, strict=False):
        texts = pl.concat_list(column.name).list.filter(pl.element() != "")
        member = pl.struct(texts).struct.json_encode().str.strip_prefix("{").str.strip_suffix("}")
        members.append(pl.when(texts.list.len() > 0).then(member))
    joined = pl.concat_str(pl.lit(None, pl.String), *members, separator=",", ignore_nulls=True)
    return items.with_columns(fields=pl.format("{{{}}}", joined))["fields"]


def lookalike_ids(wanted: pl.Series, found: pl.Series) -> str | None:
    """A sentence on the wanted ids that `found` has only in a damaged spelling, if there are any."""
    ours, theirs = (ids.drop_nulls().unique().to_frame("id") for ids in (wanted, found))
    missing, spare = ours.join(theirs, on="id", how="anti"), theirs.join(ours, on="id", how="anti")
    alike = missing.join(spare, on=_loosely(pl.col("id"))).sort("id", "id_right")
    if alike.is_empty():
        return None
    return (
        f"{alike['id'].n_unique():,} ids match only if read as numbers, such as {quoted(alike['id'][0])} and "
        f"{quoted(alike['id_right'][0])}. Ids are text: if a spreadsheet changed them, export them again as text."
    )


def _loosely(ids: pl.Expr) -> pl.Expr:
    return (
        ids.cast(pl.String)
        .str.strip_chars_start(" \t\u00a0'0")
        .str.strip_chars_end()
        .str.strip_suffix(".0")
        .str.normalize("NFKC")
    )


def item_columns(frame: pl.DataFrame, table: Table, folder: str) -> list[pl.Series]:
    """The image, if the table has that column, and each text column that has any text."""
    texts = [_text(frame, table, column) for column in text_columns(table)]
    texts = [text.alias(f"item {text.name}") if text.name in _NOT_FIELDS else text for text in texts]
    return ([_images(frame, table, folder)] if table.has("image") else []) + [text for text in texts if text.count()]


def _text(frame: pl.DataFrame, table: Table, column: str) -> pl.Series:
    """Each value is kept or dropped by itself, so that an item reads the same whichever others are read with it."""
    values = without_markup(_lists_or_text(frame, table, column))
    if plain(column) in TITLES or "text" in table.renames:
        return values
    if values.dtype == pl.List:
        values = values.list.filter(~pl.element().str.contains(_NOT_WORDS))
        return values.to_frame().select(pl.when(pl.first().list.len() > 0).then(pl.first())).to_series()
    return values.set(values.str.contains(_NOT_WORDS), None)


def _lists_or_text(frame: pl.DataFrame, table: Table, column: str) -> pl.Series:
    values = frame[column]
    if values.dtype == pl.List and not values.explode().dtype.is_nested():
        values = values.cast(pl.List(pl.String))
    else:
        values = as_text(values, table)
    refuse_long(frame.with_columns(values), table, column)
    if values.dtype == pl.String and values.str.contains(r"""^\[\s*["'\]]""").any():
        cells = [cell and (members if (members := listed_in(cell)) is not None else [cell]) for cell in values]
        values = pl.Series(column, cells, pl.List(pl.String))
    return values


def _images(frame: pl.DataFrame, table: Table, folder: str) -> pl.Series:
    values = _lists_or_text(frame, table, "image")
    first = values.list.first() if values.dtype == pl.List else values
    if first.str.contains(r"^(\w+:)?//[^/?#]*@").any():
        raise InputError(
            f"{table.name} has a password in an image's address, from where it would reach run folders and audit "
            "sheets. Take it out, and send it with --headers 'Authorization: Basic ...'"
        )
    return pl.Series("image", [_located(reference, folder) if reference else None for reference in first], pl.String)


def _located(reference: str, folder: str) -> str | None:
    if reference.lower() in ("nan", "null", "none", "n/a", "na", "\\n"):
        return None
    if reference.startswith("file://"):
        return unquote(urlsplit(reference).path)
    if is_url(reference) or reference.startswith("data:"):
        return reference
    if reference.startswith("//"):
        return f"https:{reference}"
    relative = reference.replace("\\", "/")
    return f"{folder}/{relative}" if is_url(folder) else os.path.join(folder, relative)  # noqa: PTH118 (speed)


def _one_row_an_item(items: pl.DataFrame, keys: list[str], table: Table) -> pl.DataFrame:
    items = items.unique(maintain_order=True)
    clashing = items.filter(items.select(keys).is_duplicated())
    if clashing.height:
        rows = clashing.join(clashing.select(keys).head(1), on=keys)
        raise InputError(
            f"{table.name} has {rows.height} rows for item {quoted(rows['item_id'][0])} that differ in "
            f"{listed(column.name for column in rows if column.n_unique() > 1)}. Keep one row an item, or tell them "
            "apart with --columns market=NAME, or choose the columns to read with --columns text=NAME,NAME"
        )
    return items
