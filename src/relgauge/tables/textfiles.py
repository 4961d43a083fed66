"""A text file to its parser: JSON, TREC, or delimited."""

import re

import polars as pl

from relgauge.common.errors import InputError
from relgauge.common.text import notice
from relgauge.tables import delimited, trec
from relgauge.tables.header import Header, find_header
from relgauge.tables.parsed import Parsed
from relgauge.tables.shapes import ITEMS, LOG, QUERIES, REQUESTS, Renames, Shape
from relgauge.tables.source import Part

STREAM_ABOVE_BYTES = 128 << 20
_HEAD_BYTES = 1 << 18
# Four accents in a row, or a piece of UTF-8. A judge would grade the garbled text without complaint.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}|\xc3[\x80-\xbf]|\xe2\x80")
_JSON_START = re.compile(r'(\s*(//|#).*\n)?\s*(\{\s*["}]|\[\s*[\[\]{"])')
# MS MARCO's queries and passages have no header. The first lines each have an id with a digit, a tab and some words.
_ID_AND_TEXT = re.compile(r"(?=[^\t]*\t.*[^\W\d])(\s*(?=\S*\d)\S+ *\t[^\t\n]*\t?\r?(\n|\Z)|\s*\Z){5}")


def decode(data: bytes, name: str) -> str:
    if data.isascii():  # the import alone takes as long as parsing half a million rows
        return data.decode()
    from bs4.dammit import UnicodeDammit

    # The order is fixed: a byte-order mark, then UTF-8, then what Excel writes in the West.
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup or ""
    if decoded.contains_replacement_characters or not str(decoded.original_encoding).startswith("utf"):
        if decoded.original_encoding != "windows-1252" or _NOT_WESTERN.search(data):
            raise InputError(f"{name} is not all UTF-8, nor all in Windows' Western encoding. Save it as UTF-8")
        notice(f"{name} is not UTF-8, and was read as windows-1252. If that is wrong, save it as UTF-8.")
    return text


def read_text(part: Part, shape: Shape, renames: Renames) -> Parsed:
    """A log or a catalogue that is large is left on disk, and must be UTF-8. Anything else is parsed now."""
    streamed = shape.streams and part.path.stat().st_size > STREAM_ABOVE_BYTES
    with part.path.open("rb") as file:
        text = file.read(_HEAD_BYTES).decode("utf-8-sig", "replace") if streamed else decode(file.read(), part.name)
    if "\n" not in text[:_HEAD_BYTES] and not streamed:
        text = text.replace("\r", "\n")
    if text.startswith("```") and not streamed:  # copied from a chat or a README
        text = re.sub(r"(?m)^```.*", "", text)
    head = text[:_HEAD_BYTES]
    if not head.strip():
        raise InputError(f"{part.name} is empty")
    if _JSON_START.match(head):
        from relgauge.tables.jsonfiles import read_json

        return read_json(part, text, shape, renames, streamed)
    header = find_header(head, shape, renames)
    if not header.complete and not streamed and (fields := trec.fields_of(head)):
        return trec.read_trec(text, fields, part.name)
    if not header.complete and shape in (QUERIES, REQUESTS, ITEMS) and _ID_AND_TEXT.match(head):
        header = Header(["id", "text"], lines=0, separator="\t")
    is_list = shape in (LOG, REQUESTS) and part.path.suffix.lower() == ".txt" and "\t" not in head
    if is_list and not (header.complete and (header.lines == 1 or header.merit[0] > 1)):
        return Parsed(pl.scan_lines(part.path if streamed else text.encode(), name="query", glob=False))
    if header.merit[0] == 0:  # with no header, a complaint about the rows would hide the cause
        text, streamed = "", False
    return delimited.scan_cells(part, header) if streamed else delimited.read_cells(text, header, part.name)
