"""The catalogue: each item's picture, and the text that a judge should read."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from urllib.parse import unquote, urlsplit

import polars as pl

from relgauge.common.errors import InputError
from relgauge.common.text import Fields, notice
from relgauge.tables.ids import loose_spelling, refuse_lookalike_ids, saved_as_floats
from relgauge.tables.item_text import TITLES, is_measurement, text_columns, without_markup
from relgauge.tables.parsed import MAX_TEXT_COLUMNS, ROW
from relgauge.tables.shapes import ITEMS, listed, plain, quoted
from relgauge.tables.source import Source, folder_of, is_url
from relgauge.tables.table import Table, open_table
from relgauge.tables.values import as_text, listed_in, refuse_long, with_keys

NOT_ITEM_COLUMNS = frozenset(
    {"query", "market", "item_id", "label", "rater", "score", "as_judged", "reason", "judge_error"}
).union(f"p{grade}" for grade in range(1, 6))
"""The columns of a table of labels that say nothing about the item."""

_NOT_FIELDS = NOT_ITEM_COLUMNS | {"image"}
_FEW_MISSING = 0.05
_PICTURE = r"(?i)\.(jpe?g|png|webp|avif|gif)(\?\S*)?\W*$"
_NOT_WORDS = r"(?i)^(\w+://\S+|[\d\s.,:/+%$€£¥-]+|\d{4}-\d\d-\d\dT\S+|true|false|nan|null|\\N)$"


def read_items(
    source: Source, ids: Iterable[str] | None, *, columns: Sequence[str] = (), measurements: bool = False
) -> pl.DataFrame:
    """item_id, [market], image, then text columns, for `ids` alone (None for all). The rest never enters memory.

    A value that is only a number is left out, unless `measurements` asks for those of columns such as size and weight.
    """
    table = _with_image_column(open_table(source, ITEMS, columns))
    keys = table.present("item_id", "market")
    read = text_columns(table)
    _report_columns(table, read)
    rows = table.rows.select(ROW, *table.theirs, *dict.fromkeys(read))
    if ids is None:
        frame = with_keys(table.collect(rows), table, *keys).drop_nulls("item_id")
    else:
        wanted = pl.Series("item_id", ids if isinstance(ids, pl.Series) else list(ids), pl.String)
        frame = _wanted_rows(rows, wanted.drop_nulls().unique(), table)
    items = frame.select(*keys, image=pl.lit(None, pl.String)).head(frame.height)
    items = items.with_columns(item_columns(frame, table, folder_of(source), measurements=measurements))
    if items.select(keys).is_duplicated().any():
        items = _one_row_an_item(items, keys, table)
    return items


def similar_item_ids(source: Source, ids: pl.Series, *, columns: Sequence[str] = ()) -> pl.Series:
    """The catalogue's own spellings of `ids`, whatever their leading zeros, final .0 or letter case."""
    table = open_table(source, ITEMS, columns)
    return _similar_rows(table.rows.select(ROW, *table.present("item_id", "market")), ids, table)["item_id"]


def _similar_rows(rows: pl.LazyFrame, ids: pl.Series, table: Table) -> pl.DataFrame:
    spelling = loose_spelling(pl.col("item_id"))
    near = ids.to_frame("item_id").select(spelling.unique()).to_series()
    # The text is copied, since one filtered cell would otherwise keep its whole block of the file in memory.
    copies = pl.col(pl.String) + "", pl.col(pl.List(pl.String)).list.eval(pl.element() + "")
    similar = table.collect(rows.filter(spelling.is_in(near.implode())).with_columns(copies))
    return with_keys(similar, table, *table.present("item_id", "market"))


def _wanted_rows(rows: pl.LazyFrame, wanted: pl.Series, table: Table) -> pl.DataFrame:
    similar, ids = _similar_rows(rows, wanted, table), pl.col("item_id")
    if not similar["item_id"].is_in(wanted.implode()).any():
        if saved_as_floats(similar["item_id"]):
            similar = similar.with_columns(ids.str.strip_suffix(".0"))
        elif saved_as_floats(wanted):
            similar = similar.with_columns(ids + ".0")
    found = similar.filter(ids.is_in(wanted.implode()))
    if missing := len(wanted) - found["item_id"].n_unique():
        # Detecting a prefix or rounding means reading all ids again, so it is skipped if only a few are missing.
        many = missing > _FEW_MISSING * len(wanted)
        known = as_text(table.collect(rows.select(ids)).to_series(), table).to_frame() if many else similar
        known = pl.concat([known.select(ids), found.select(ids)])
        refuse_lookalike_ids(wanted.to_frame(), known, ("the results", table.name))
    return found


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
    chosen = {*read}
    if "text" not in table.renames and (left := [column for column in table.others if column not in chosen]):
        notice(
            f"{table.name}: judges and raters read {listed(read) or 'no text column'}, and not {listed(left, 10)}. "
            "Choose other columns with --columns text=NAME,NAME."
        )


def _with_image_column(table: Table) -> Table:
    """Find an image column with an unknown name by its values. Otherwise items would be judged without pictures."""
    if "" in table.renames.get("image", ()):
        return table
    head = table.collect(table.rows.head(100))
    if stored := [name for name in head.select(pl.col(pl.Binary)).columns if "image" in name and head[name].count()]:
        raise InputError(f"{table.name} holds pictures as bytes in {stored[0]!r}. Save them as files, and give paths")
    if table.has("image"):
        return table
    types = (pl.String, pl.List(pl.String))
    samples = [values for values in head[table.others] if values.dtype in types]
    if head.height == 100 and (unseen := [values.name for values in samples if not values.count()]):
        later = table.rows.select(pl.col(unseen).drop_nulls().head(100).implode())
        samples += [values.explode() for values in table.collect(later)]
    firsts = (values.list.first() if values.dtype == pl.List else values for values in samples if values.count())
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


def item_columns(frame: pl.DataFrame, table: Table, folder: str, *, measurements: bool = False) -> list[pl.Series]:
    """The image, if the table has that column, and each text column that has any text."""
    texts = []
    filled = [column for column in text_columns(table) if frame[column].count()]
    if len(filled) > MAX_TEXT_COLUMNS:
        raise InputError(
            f"{table.name} has {len(filled):,} columns of text, more than the limit of {MAX_TEXT_COLUMNS}. "
            "Choose those that a judge should read with --columns text=NAME,NAME"
        )
    for column in filled:
        values = without_markup(_lists_or_text(frame, table, column))
        if not (plain(column) in TITLES or "text" in table.renames or (measurements and is_measurement(column))):
            values = _words_only(values)
        if values.count():
            texts.append(values.alias(f"item {column}") if column in _NOT_FIELDS else values)
    return ([_images(frame, table, folder)] if table.has("image") else []) + texts


def _words_only(values: pl.Series) -> pl.Series:
    """Each value is kept or dropped by itself, so that an item reads the same whichever others are read with it."""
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
    refuse_long(pl.DataFrame([frame[ROW], values]), table, column)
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
