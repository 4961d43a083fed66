"""Finding a file's format from its content, since pipes have no extension and exports often have the wrong one."""

import re
from codecs import BOM_UTF8
from dataclasses import replace

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.formats import (
    argilla,
    delimited,
    json_files,
    label_studio,
    merchant_feed,
    quepid,
    rank_eval,
    ranklib,
    rre,
    shop_exports,
    trec,
    ubi,
    workbench,
    workbook,
)
from relgauge.tables.formats.encoding import as_utf8
from relgauge.tables.formats.header import Header, find_header
from relgauge.tables.formats.records import known_layout
from relgauge.tables.parsed import MAX_COLUMNS, ROW, Parsed
from relgauge.tables.shapes import ITEMS, LOG, QUERIES, REQUESTS, Renames, Shape
from relgauge.tables.source import Part

# Each reader returns None for a file that is not in its format.
HEADERLESS_TEXT = (ranklib.read_text, trec.read_text)
"""(UTF-8 bytes, shape, file name) to a `Parsed`."""

JSON_DOCUMENTS = (quepid.read_json, workbench.read_json, rank_eval.read_json, rre.read_json, label_studio.read_json)
"""(parsed JSON, shape, file name) to `Records`."""

COLUMN_LAYOUTS = (ubi.reshape, argilla.reshape, label_studio.reshape, quepid.reshape, shop_exports.reshape)
"""(a `Parsed` of any format, shape, renames, file name) to a `Parsed`: for exports that are known by their columns."""

STREAM_ABOVE_BYTES = 128 << 20
_HEAD_BYTES = 1 << 20
_JSON_START = re.compile(r'(\s*(//|#).*\n)?\s*(\{\s*["}]|\[\s*[\[\]{"])')
# MS MARCO's queries and passages have no header. The first lines each have an id with a digit, a tab and some words.
_ID_AND_TEXT = re.compile(r"(?=[^\t]*+\t.*[^\W\d])(\s*+(?=\S*\d)\S++ *\t[^\t\n]*+\t?\r?(\n|\Z)|\s*+\Z){5}")


def parse_file(part: Part, shape: Shape, renames: Renames) -> Parsed:
    with part.path.open("rb") as file:
        start = file.read(1024)
    if start.startswith(b"PAR1"):
        return Parsed(pl.scan_parquet(part.path, glob=False, hive_partitioning=False))
    if start.startswith(b"ARROW1"):
        return Parsed(pl.scan_ipc(part.path, glob=False, hive_partitioning=False))
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return workbook.read_workbook(part, shape, renames)
    if merchant_feed.is_xml(start):
        return merchant_feed.read_feed(part)
    return _parse_text(part, shape, renames)


def _parse_text(part: Part, shape: Shape, renames: Renames) -> Parsed:
    """A log or a catalogue that is large is left on disk, and must be UTF-8. Anything else is parsed now."""
    streamed = shape.streams and part.path.stat().st_size > STREAM_ABOVE_BYTES
    with part.path.open("rb") as file:
        data = file.read(_HEAD_BYTES).removeprefix(BOM_UTF8) if streamed else as_utf8(file.read(), part.name)
    if b"\n" not in data[:_HEAD_BYTES] and not streamed:
        data = data.replace(b"\r", b"\n")
    if data.startswith(b"```") and not streamed:  # copied from a chat or a README
        data = re.sub(rb"(?m)^```.*", b"", data)
    head = data[:_HEAD_BYTES].decode(errors="replace")
    if not head.strip():
        raise InputError(f"{part.name} is empty")
    if _JSON_START.match(head):
        return json_files.read_json(part, data, shape, renames, JSON_DOCUMENTS, streamed=streamed)
    header = find_header(head, shape, renames, part.name)
    if not header.complete and not streamed:
        for read in HEADERLESS_TEXT:
            if parsed := read(data, shape, part.name):
                return parsed
    if not header.complete and shape in (QUERIES, REQUESTS, ITEMS) and _ID_AND_TEXT.match(head):
        header = Header(["id", "text"], lines=0, separator="\t")
    is_list = shape in (LOG, REQUESTS) and part.path.suffix.lower() == ".txt" and "\t" not in head
    if is_list and not (header.complete and (header.lines == 1 or header.known > 1)):
        return Parsed(pl.scan_lines(part.path if streamed else data, name="query", glob=False))
    if header.lines and not header.known:  # skip the rows, so that the error is about the missing header
        data, streamed = b"", False
    return delimited.scan_cells(part, header) if streamed else delimited.read_cells(data, header, part.name)


def flat_table(parsed: Parsed, shape: Shape, renames: Renames, name: str) -> Parsed:
    """Number the rows, flatten nested fields to parent.child, and reshape another tool's export to our layout."""
    rows = parsed.rows
    while pl.Struct in rows.collect_schema().dtypes():
        rows = rows.unnest(pl.selectors.struct(), separator=".")
    if len(rows.collect_schema()) > MAX_COLUMNS + 1:
        raise InputError(f"{name} has more columns than the limit of {MAX_COLUMNS:,}")
    parsed = replace(parsed, rows=rows if ROW in rows.collect_schema() else rows.with_row_index(ROW, 1))
    with known_layout(name, shape):
        return next(filter(None, (reshape(parsed, shape, renames, name) for reshape in COLUMN_LAYOUTS)), parsed)
