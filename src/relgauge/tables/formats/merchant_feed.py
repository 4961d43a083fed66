"""Product feeds in XML, as Google Merchant Center takes them: RSS or Atom, with one element for each item."""

import json
import re
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.local_copies import scratch_folder
from relgauge.tables.parsed import MAX_JSON_KEYS, Parsed
from relgauge.tables.source import Part

_START = re.compile(rb"\W*<(\?xml|!--|!doctype|html|rss|feed|rdf:|products)", re.IGNORECASE)
_ITEM_TAGS = ("item", "entry", "product")
_GOOGLE = "{http://base.google.com/ns/1.0}"
_MOST_ELEMENTS = 100_000  # in one item, or between two
_ITEMS_AT_ONCE = 2000


def is_xml(start: bytes) -> bool:
    return bool(_START.match(start.replace(b"\0", b"")))  # in UTF-16 too


def read_feed(part: Part) -> Parsed:
    batches = _converted(part.path, part.name, part.path.stat().st_mtime_ns, part.path.stat().st_size)
    return Parsed(pl.concat([pl.scan_parquet(batch, glob=False) for batch in batches], how="diagonal"))


@cache
def _converted(path: Path, name: str, *_version: int) -> list[Path]:
    """The feed as Parquet files, so that it is parsed once and is never in memory as a whole."""
    items, folder, batches, fields = _items(path, name), scratch_folder(), list[Path](), dict[str, None]()
    while some := list(islice(items, _ITEMS_AT_ONCE)):
        fields |= {field: None for item in some for field in item}
        if len(fields) > MAX_JSON_KEYS:
            raise InputError(f"{name} has more different fields than the limit of {MAX_JSON_KEYS:,}")
        batches.append(folder / f"{len(batches)}.parquet")
        pl.DataFrame(some, schema=dict.fromkeys(fields, pl.String)).write_parquet(batches[-1], compression="lz4")
    if not batches:
        raise InputError(f"{name} is XML or HTML, but not a product feed: it has no <item>, <entry> or <product>")
    return batches


def _items(path: Path, name: str) -> Iterator[dict[str, str]]:
    from lxml import etree

    with path.open("rb") as file:
        elements = etree.iterparse(file, resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
        unused = 0
        try:
            for number, (_, element) in enumerate(elements):
                if not number and (dtd := element.getroottree().docinfo.internalDTD) is not None and dtd.entities():
                    raise InputError(f"{name} defines XML entities, which are never expanded. Remove its DOCTYPE")
                if len(element) and element.tag.rpartition("}")[2] in _ITEM_TAGS:
                    if fields := _fields(element):
                        yield fields
                    unused = 0
                    element.clear()
                    while element.getprevious() is not None:
                        del element.getparent()[0]
                elif (unused := unused + 1) > _MOST_ELEMENTS:
                    raise InputError(f"{name} is not a product feed: no item ends within {_MOST_ELEMENTS:,} elements")
        except etree.XMLSyntaxError as error:
            raise InputError(f"{name} is not valid XML: {error.msg}") from None


def _fields(item: Any) -> dict[str, str]:
    """A field that is repeated becomes a JSON list. Google's own, such as g:id, replaces RSS's of the same name."""
    plain: dict[str, list[str]] = {}
    googles: dict[str, list[str]] = {}
    for child in item:
        if isinstance(tag := child.tag, str):
            text = (" ".join(child.itertext()) if len(child) else child.text or "").strip()
            if text:
                (googles if tag.startswith(_GOOGLE) else plain).setdefault(tag.rpartition("}")[2], []).append(text)
    return {field: texts[0] if len(texts) == 1 else json.dumps(texts) for field, texts in (plain | googles).items()}
