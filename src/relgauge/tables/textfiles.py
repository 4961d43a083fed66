"""A text file to its parser: JSON, TREC, or delimited."""

import re

import polars as pl

from relgauge.errors import InputError
from relgauge.result import tell
from relgauge.tables import delimited, trec
from relgauge.tables.header import find_header
from relgauge.tables.parsed import Parsed
from relgauge.tables.shapes import LOG, QUERIES, REQUESTS, Renames, Shape
from relgauge.tables.source import Part

STREAM_ABOVE_BYTES = 128 << 20
_HEAD_BYTES = 1 << 18
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[\[\]{"])')


def decode(data: bytes, name: str) -> str:
    from bs4.dammit import UnicodeDammit

    # The order is fixed: a byte-order mark, then UTF-8, then what Excel writes in the West.
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    if not str(decoded.original_encoding).startswith("utf") and data:
        tell(f"{name} is not UTF-8, and was read as {decoded.original_encoding}. If that is wrong, save it as UTF-8.")
    return decoded.unicode_markup or ""


def read_text(part: Part, shape: Shape, renames: Renames) -> Parsed:
    """A log or a catalogue that is large is left on disk, and must be UTF-8. Anything else is parsed now."""
    streamed = shape.streams and part.path.stat().st_size > STREAM_ABOVE_BYTES
    with part.path.open("rb") as file:
        text = file.read(_HEAD_BYTES).decode("utf-8-sig", "replace") if streamed else decode(file.read(), part.name)
    if "\n" not in text[:_HEAD_BYTES]:
        text = text.replace("\r", "\n")
    head = text[:_HEAD_BYTES]
    if not head.strip():
        raise InputError(f"{part.name} is empty")
    if _JSON_START.match(head):
        from relgauge.tables.jsonfiles import read_json

        return read_json(part, text, shape, renames, streamed)
    header = find_header(head, shape, renames)
    if not header.complete:
        if not streamed and (fields := trec.fields_of(head)):
            return trec.read_trec(text, fields, part.name)
        if shape is QUERIES and "\t" in head.partition("\n")[0]:
            pairs = _lines(text).str.splitn("\t", 2).struct.rename_fields(["id", "text"])
            return Parsed(pairs.struct.unnest().lazy())
        if shape in (LOG, REQUESTS) and part.path.suffix.lower() == ".txt" and not streamed and "\t" not in head:
            return Parsed(_lines(text).alias("query").to_frame().lazy())
    return delimited.scan_cells(part, header) if streamed else delimited.read_cells(text, header, part.name)


def _lines(text: str) -> pl.Series:
    return pl.Series([text]).str.split("\n").explode()
