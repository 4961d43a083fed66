"""Odd and damaged files give a table or an InputError, in bounded time and memory."""

import io
import json
import struct
import zipfile
from contextlib import suppress
from pathlib import Path

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from xlsxwriter import Workbook

from relgauge import InputError
from relgauge.tables.arms import read_arm, read_pairs
from relgauge.tables.formats import workbook
from relgauge.tables.items import read_items
from relgauge.tables.labels import read_labels
from relgauge.tables.logs import read_log
from relgauge.tables.queries import read_queries, read_requests, read_sample, read_segments

HAT = [("a", None, "Hat")]


def xlsx(cell, *, blank=False):
    file = io.BytesIO()
    with Workbook(file) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["item_id", "a"])
        sheet.write_column(0, 1, ["title", "Hat"])
        sheet.write(cell, None if blank else "note", book.add_format({"bold": True}))
    return file.getvalue()


def archive(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as packed:
        for name, content in members.items():
            packed.writestr(name, content)
    return file.getvalue()


def ods(rows, columns):
    def row(*texts, before=""):
        cells = (f'<table:table-cell office:value-type="string"><text:p>{t}</text:p></table:table-cell>' for t in texts)
        return f"<table:table-row>{before}{''.join(cells)}</table:table-row>"

    spaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    gap = f'<table:table-row table:number-rows-repeated="{rows}"><table:table-cell/></table:table-row>'
    stray = row("note", before=f'<table:table-cell table:number-columns-repeated="{columns}"/>')
    table = f'<table:table table:name="Items">{row("item_id", "title")}{row("a", "Hat")}{gap}{stray}</table:table>'
    return archive(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": f"<office:document-content {spaces}>{table}</office:document-content>",
        }
    )


UNPLACED_CELLS = f'<worksheet><x:row r="1048576">{"<x:c/>" * 16_000}<x:c><x:v>1</x:v></x:c></x:row></worksheet>'
BINARY_CELL = struct.pack("<BBI", 0, 4, 1_048_575) + struct.pack("<BBIId", 5, 16, 16_383, 0, 1.0)


@pytest.mark.parametrize(
    ("content", "place"),
    [
        (xlsx("XFD1048576"), "row 1,048,576 and column 16,384"),
        (xlsx("CV500000"), "row 500,000 and column 100"),
        (ods(500_000, 99), "row 500,003 and column 100"),
        (archive({"xl/worksheets/sheet1.xml": UNPLACED_CELLS}), "row 1,048,576 and column 16,001"),
        (archive({"xl/worksheets/sheet1.bin": BINARY_CELL}), "row 1,048,576 and column 16,384"),
    ],
    ids=["last cell", "far cell", "ods", "cells with no place", "xlsb"],
)
def test_a_far_stray_value_is_refused_before_the_sheet_is_allocated(content, place, save, monkeypatch):
    monkeypatch.setattr(workbook, "_BLOCK_CHARACTERS", 300 if len(content) > 4000 else 1 << 20)
    with pytest.raises(InputError, match=place):
        read_items(save(content), None)


@pytest.mark.parametrize("content", [xlsx("XFD1048576", blank=True), xlsx("H2000"), ods(2000, 7)], ids=range(3))
def test_formatting_or_a_near_stray_value_does_no_harm(content, save):
    assert read_items(save(content), None).rows() == HAT


def wide(name, columns):
    return f"item_id,title,{','.join(map(name.format, range(columns)))}\na,Hat{',x' * columns}\n"


def test_wide_catalogues(save):
    assert read_items(save(wide("column_{}", 3000)), ["a"]).rows() == HAT
    with pytest.raises(InputError, match=r"limit of 500.*--columns text="):
        read_items(save(wide("attribute_{}", 500)), ["a"])
    assert read_items("table.csv", ["a"], columns=["text=title"]).rows() == HAT
    with pytest.raises(InputError, match="more columns than the limit of 16,384"):
        read_items(save(wide("column_{}", 16_383)), ["a"])


READERS = [
    read_arm,
    read_pairs,
    read_log,
    read_queries,
    read_requests,
    read_sample,
    read_segments,
    lambda file: read_labels(file, "0-5"),
    lambda file: read_items(file, None),
]
SEEDS = [
    "query,rank,item_id,label,count,weight,id,text\nhat,1,a,3,2,1,7,red\nhat,2,b,0,1,2,8,blue\n",
    "1 Q0 a 1 2.5 run\n1 Q0 b 2 1.5 run\n",
    "1 0 a 3\n1 0 b 0\n",
    "# qid:1: hat\n3 qid:1 1:0.5 # a\n",
    '<rss xmlns:g="http://base.google.com/ns/1.0"><item><g:id>a</g:id><title>Hat</title></item></rss>',
    "Handle,Title,Option1 Name,Option1 Value,SKU,Image Src\nhat,Hat,Size,S,a,1.jpg\nhat,,,M,b,\n",
    '{"user_query": "hat", "query_id": "1", "query_response_hit_ids": ["a"], "query": "{}"}\n' * 2,
    '{"hat": {"a": 2, "b": 1}}',
    '[{"data": {"query": "hat", "item_id": "a"}, "annotations": [{"result": [{"value": {"rating": 3}}]}]}]',
    '[{"fields": {"query": "hat", "item_id": "a"}, "responses": {"grade": [{"value": 3, "user_id": "ann"}]}}]',
    '{"requests": [{"id": "hat", "ratings": [{"_id": "a", "rating": 3}]}]}',
    '{"queries": [{"placeholders": {"$query": "hat"}}], "relevant_documents": {"a": {"gain": 3}}}',
    '{"judgmentRatings": [{"query": "hat", "ratings": [{"docId": "a", "rating": "3"}]}]}',
    '{"scale": [0, 5], "query_doc_pairs": [{"query_text": "hat", "doc_id": "a", "judgements": [{"rating": 3}]}]}',
]
_PIECES = [*'\0\t\n\r ",;|#<>[]{}*^$-.', "null", "1e999", "query", "é", "\\ud800"]
pieces = st.binary(max_size=3) | st.sampled_from([piece.encode() for piece in _PIECES])
values = st.sampled_from([None, True, 1, -2.5, "", "x", [], [[]], [None], {}, {"x": {}}, [{"x": 1}, "x"], 10**40])


@st.composite
def damaged(draw):
    """A file of some format with a few bytes changed or, if it is JSON, a value of another type."""
    seed = draw(st.sampled_from(SEEDS))
    if seed[0] in "[{" and "\n" not in seed and draw(st.booleans()):
        document = node = json.loads(seed)
        while isinstance(
            node[key := draw(st.sampled_from(list(node) if isinstance(node, dict) else [0]))], dict | list
        ):
            if draw(st.integers(0, 3)) == 0:
                break
            node = node[key]
        node[key] = draw(values)
        return json.dumps(document).encode()
    data = bytearray(seed.encode())
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        data[start : start + draw(st.integers(0, 6))] = draw(pieces)
    return bytes(data)


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(damaged() | st.binary())
def test_any_bytes_give_a_table_or_an_input_error(content):
    Path("table").write_bytes(content)
    for read in READERS:
        with suppress(InputError):
            assert isinstance(read("table"), pl.DataFrame)


def test_a_totals_row_is_dropped_whatever_the_columns_are_called():
    Path("log.csv").write_text("query,^a$\nhat,5\ncap,7\nTotal,12\n")
    assert read_log("log.csv", columns=["count=^a$"])["query"].sort().to_list() == ["cap", "hat"]


def test_lists_of_ranks_and_ids_must_be_equally_long():
    rows = [{"query": "hat", "item_id": ["a"], "rank": [1]}, {"query": "cap", "item_id": [], "rank": [1, 2]}]
    Path("arm.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(InputError, match="differ in length"):
        read_arm("arm.jsonl")
