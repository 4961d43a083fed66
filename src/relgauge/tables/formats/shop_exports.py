"""Shops' product exports, in which a variant's row leaves out what it shares with its product."""

import re
from dataclasses import replace

import polars as pl

from relgauge.tables.parsed import ROW, Parsed
from relgauge.tables.shapes import ITEMS, Renames, Shape, candidates, plain

_GROUPS = ("handle", "urlhandle", "producthandle", "itemgroupid", "groupid", "productid")  # variants share the value
_PARENTS = ("parent", "parentid", "parentsku")  # a variant names its product's row
_OF_THE_VARIANT = re.compile(r"variant.*|.*(sku|barcode|gtin|colou?r|size)|(option|attribute)\dvalues?")
_KIND_OF_ROW = r"^(simple|variable|variation|grouped|external)(, *\w+)*$"  # in WooCommerce's Type column
_SHOPIFY_NAMES = {"vendor": "brand", "imagesrc": "image", "productimageurl": "image"}


def reshape(parsed: Parsed, shape: Shape, renames: Renames, name: str) -> Parsed | None:
    if shape is not ITEMS:
        return None
    schema = parsed.rows.collect_schema()
    header = {plain(column): column for column in schema if column != ROW}
    found = candidates(schema, shape, renames)
    group, parent = (next((header[key] for key in keys if key in header), None) for keys in (_GROUPS, _PARENTS))
    if len(found.get("item_id", ())) != 1 or not (group or parent):
        return None
    item_id, market = found["item_id"][0], found.get("market", [])[:1]
    is_shopify = group is not None and "handle" in plain(group) and any("option1" in key for key in header)
    shared = [
        column
        for key, column in header.items()
        if column not in (item_id, group, parent, *market)
        and schema[column] == pl.String
        and not (_OF_THE_VARIANT.fullmatch(key) or column.startswith("^") or column == "*")
    ]
    titles = [column for column in shared if plain(column) in ("title", "name", "producttitle", "productname")]
    has_parents = parent and any(key == "type" or key.endswith("sku") for key in header)
    # Only a row with no title inherits from its product. In other rows, empty cells are intentional.
    bare = None
    if group and group != item_id and titles:
        bare = (pl.col(titles[0]).str.strip_chars().fill_null("") == "") & pl.col(group).is_not_null()
    # Filling variants holds the whole table in memory, so a large feed that has none must not get that far.
    if not (is_shopify or has_parents or (bare is not None and parsed.rows.select(bare.any()).collect().item())):
        return None
    rows = parsed.rows.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))  # "" is an empty cell too
    if group and is_shopify:
        return replace(parsed, rows=_shopify(rows, header, group, shared, item_id, renames))
    if parent and has_parents:
        rows = _from_parents(rows, header, parent, shared, market)
        if header.get("type") in shared:
            kind = pl.col(header["type"])
            rows = rows.with_columns(pl.when(~kind.str.contains(_KIND_OF_ROW)).then(kind))
        return replace(parsed, rows=rows)
    assert group and bare is not None
    inherited = (pl.when(bare).then(_inherited(column, [group, *market])).otherwise(column) for column in shared)
    return replace(parsed, rows=rows.with_columns(inherited))


def _inherited(column: str, group: list[str]) -> pl.Expr:
    return pl.coalesce(column, pl.col(column).drop_nulls().first().over(group))


def _from_parents(
    rows: pl.LazyFrame, header: dict[str, str], parent: str, shared: list[str], market: list[str]
) -> pl.LazyFrame:
    """WooCommerce and its like: the parent is named by its SKU or its id, which may be written as id:45."""
    names = [header[key] for key in ("sku", "id", "itemid", "productid") if key in header]
    if not names:
        return rows
    inherited = {column: f"{ROW}{column}" for column in shared}
    parents = pl.concat(
        rows.select(pl.col(name).cast(pl.String).alias(ROW), *market, *shared).rename(inherited) for name in names
    ).unique([ROW, *market], keep="first")
    named = pl.col(parent).cast(pl.String).str.strip_prefix("id:")
    joined = rows.join(parents, left_on=[named, *market], right_on=[ROW, *market], how="left", maintain_order="left")
    filled = joined.with_columns(pl.coalesce(column, theirs) for column, theirs in inherited.items())
    return filled.select(pl.selectors.by_index(range(len(rows.collect_schema()))))


def _shopify(
    rows: pl.LazyFrame, header: dict[str, str], handle: str, shared: list[str], item_id: str, renames: Renames
) -> pl.LazyFrame:
    """A product's first row describes it. Its later rows hold further variants, and further pictures of the product."""
    rows = rows.with_columns(pl.col(shared).drop_nulls().first().over(handle))
    asked = {plain(name) for names in renames.values() for name in names}
    renamed = {header[key]: ours for key, ours in _SHOPIFY_NAMES.items() if key in header and key not in asked}
    rows = rows.rename({column: ours for column, ours in renamed.items() if ours not in header})
    if item_id == handle:
        values = [column for key, column in header.items() if re.fullmatch(r"option\dvalue", key)]
        every_value = pl.col(values).cast(pl.String).drop_nulls().unique(maintain_order=True).str.join(", ")
        rows = rows.with_columns(every_value.over(handle)).unique(handle, keep="first", maintain_order=True)
    elif "image" in renamed.values() and (own := header.get("variantimage") or header.get("variantimageurl")):
        rows = rows.with_columns(image=pl.coalesce(own, "image"))
    options = [
        pl.concat_str(header[f"option{n}name"], header[f"option{n}value"], separator=": ")
        for n in (1, 2, 3)
        if f"option{n}name" in header and f"option{n}value" in header
    ]
    if not options or "text" in renames:
        return rows
    # A product with no variants has this one option.
    listed = pl.concat_list(options).list.drop_nulls().list.filter(pl.element() != "Title: Default Title")
    return rows.with_columns(options=listed).drop(pl.selectors.matches(r"(?i)^option\d (name|value)$"))
