"""Each table as people really save it gives the clean file's rows, or a message that names the cause."""

import csv
import io
import json
import unicodedata

import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from xlsxwriter import Workbook

from relgauge import InputError
from relgauge.tables.arms import read_arm
from relgauge.tables.formats import delimited, detect
from relgauge.tables.items import read_items
from relgauge.tables.labels import read_labels
from relgauge.tables.logs import read_log
from relgauge.tables.queries import read_queries, read_sample, read_segments
from relgauge.tables.values import SETTLED


def all_items(source):
    return read_items(source, None)


PICTURE = "https://cdn.example/1.jpg"
# The reader, and a table that it gives back unchanged.
TABLES = {
    "arm": (read_arm, ["query", "rank", "item_id"], [("café", 1, "007"), ("café", 2, "1e3"), ('27" tv, flat', 1, "7")]),
    "labels": (read_labels, ["query", "item_id", "label"], [("café", "007", 4.5), ("NA", "7", 1), ("a; b", "7", 2.25)]),
    "items": (all_items, ["item_id", "image", "title"], [("007", PICTURE, "Café set"), ("7", None, '27" tv, flat')]),
    "log": (read_log, ["query", "count"], [("café", 20000), ("null", 987), ("red shoes", 3)]),
    "segments": (read_segments, ["query", "interest"], [("café", "Food, drink"), ("red shoes", "Footwear")]),
    "sample": (read_sample, ["query", "stratum", "weight"], [("café", "head", 1234.5), ("red shoes", "tail", 2.25)]),
    "queries": (read_queries, ["id", "text"], [("01", "café"), ("1", "red shoes")]),
}


def written(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def decimal_commas(rows):
    return [[str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in row] for row in rows]


def sheet(rows):
    file = io.BytesIO()
    with Workbook(file, {"strings_to_urls": False}) as book:
        book.add_worksheet("Notes").write("A1", "Exported for the launch review")
        table = book.add_worksheet()
        for number, row in enumerate([["Launch review"], [], *rows]):
            table.write_row(number, 1, row)
    return file.getvalue()


def records(rows):
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


FORMS = {
    "clean": written,
    "semicolons and decimal commas": lambda rows: written(decimal_commas(rows), delimiter=";"),
    "quoted decimal commas": lambda rows: written(decimal_commas(rows)),
    "tabs": lambda rows: written(rows, delimiter="\t"),
    "unquoted tabs": lambda rows: written(rows, delimiter="\t", quoting=csv.QUOTE_NONE, quotechar=None),
    "pipes": lambda rows: written(rows, delimiter="|"),
    "sep line": lambda rows: "sep=;\n" + written(rows, delimiter=";"),
    "all quoted": lambda rows: written(rows, quoting=csv.QUOTE_ALL),
    "space after separator": lambda rows: written(rows, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "byte-order mark": lambda rows: written(rows).encode("utf-8-sig"),
    "windows": lambda rows: written(rows, lineterminator="\r\n").encode("cp1252"),
    "unicode text from excel": lambda rows: written(rows, delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "old mac line ends": lambda rows: written(rows, lineterminator="\r"),
    "separate accents": lambda rows: unicodedata.normalize("NFD", written(rows)),
    "no-break spaces": lambda rows: written(rows).replace(" ", "\u00a0"),
    "header case": lambda rows: written([[name.replace("_", " ").title() + " " for name in rows[0]], *rows[1:]]),
    "empty rows": lambda rows: written([[], *rows[:2], [], [""] * len(rows[0]), ["  "], *rows[2:], [], []]),
    "title": lambda rows: written([["Search review, March"], ["Exported", "2026-03-01"], [], *rows]),
    "index column": lambda rows: written([[number - 1 if number else "", *row] for number, row in enumerate(rows)]),
    "trailing separator": lambda rows: written([[*row, ""] for row in rows]),
    "reversed columns": lambda rows: written([row[::-1] for row in rows]),
    "joined with cat": lambda rows: written([*rows[:2], rows[0], *rows[2:]]),
    "code fence": lambda rows: f"```csv\n{written(rows)}```\n",
    "sheet": sheet,
    "json": lambda rows: json.dumps(records(rows), indent=2),
    "json under a key": lambda rows: json.dumps({"exported": "today", "rows": records(rows)}),
    "json from pandas": lambda rows: pd.DataFrame(records(rows)).to_json(),
    "json lines": lambda rows: "\r\n\r\n".join(map(json.dumps, records(rows))).encode("utf-8-sig"),
    "parquet from pandas": lambda rows: pd.DataFrame(records(rows), index=range(len(rows), 1, -1)).to_parquet(
        index=True
    ),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("table", TABLES)
def test_every_form_gives_the_same_rows(table, form, save):
    read, header, rows = TABLES[table]
    frame = read(save(FORMS[form]([header, *rows])))
    assert (frame.columns, frame.rows()) == (header, rows)


@pytest.mark.parametrize("table", TABLES)
def test_tables_in_memory(table):
    read, header, rows = TABLES[table]
    frame = pl.DataFrame(rows, schema=header, orient="row", infer_schema_length=None, strict=False)
    for source in (frame, frame.lazy(), frame.to_arrow(), frame.to_pandas(), frame.to_pandas().set_index(header[0])):
        assert read(source).rows() == rows


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        (['"1,234"', "987"], [1234, 987]),
        (["1 234", "1'000'000"], [1234, 1_000_000]),
        (["1.234.567", "1.234"], [1_234_567, 1234]),
        (['"1.234,5"', "2"], [1234.5, 2]),
        (["1.234", "2.5"], [1.234, 2.5]),
        (["1e3", "１２"], [1000, 12]),
    ],
)
def test_thousands_marks(counts, expected, save):
    assert read_log(save(f"query,count\na,{counts[0]}\nb,{counts[1]}\n"))["count"].to_list() == expected


def test_scores_with_thousands_marks_keep_their_order(save):
    arm = read_arm(save("query;item_id;score\nq;b;987,5\nq;a;1.234,5\nq;c;−0,25\n"))
    assert arm["item_id"].to_list() == ["a", "b", "c"]


def test_a_row_of_totals_is_no_query_but_a_search_for_total_is(save):
    assert read_log(save("query,count\na,5\nb,7\nTotal,12\n")).rows() == [("a", 5), ("b", 7)]
    assert read_log(save("query,count\na,5\nb,7\ntotal,2\n")).rows()[-1] == ("total", 2)


def test_quotes_in_unquoted_tabs_swallow_no_rows(save, capsys):
    log = read_log(save('query\tcount\n"red shoes\t5\nhat\t3\ntv 55"\t2\n'))
    assert log.rows() == [('"red shoes', 5), ("hat", 3), ('tv 55"', 2)]
    assert "quotes are read as part of the text" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("read", "content", "cause"),
    [
        (read_log, "query;count\na;1.234\nb;987\n", "row 2: count '1.234' may have a decimal or a thousands mark"),
        (read_arm, 'query,item_id,score\nq,a,"1,234"\nq,b,987\n', "row 2: score '1,234' may have a decimal or a"),
        (read_sample, "query;weight\na;1.5\nb;2,5\n", "row 3: weight '2,5' has a decimal comma"),
        (read_labels, "query,item_id,label\nq,a,4,5\n", "line 2: 4 cells under a header of 3"),
        (read_labels, "query,item_id,label\n\nq,a,#REF!\n", "row 3: label is '#REF!', which is not a number"),
        (read_arm, 'query,rank,item_id\n"red,1,a\nblue,1,b\n', "line 2: a quote is not closed"),
        (read_arm, "query,rank,item_id\nq,1,a\n(1 row)\n", r"line 3: one cell, '\(1 row\)'"),
        (read_arm, "query,rank,item_id\nq,1,a\n,2,b\n", "row 3: the query is empty"),
        (read_arm, "query,rank,item_id\nq,1,1.23457E+17\n", "a number that a spreadsheet has rounded"),
        (read_log, "query\ncafé\n".encode() + b"caf\xc3\n", "UTF-8 only in part"),
        (read_arm, "q,1,a\nq,2,b\n", "has no item_id column.*add a header row"),
        (read_arm, "query,rank,item_id\n", "has no rows"),
        (read_arm, "", "is empty"),
        (read_arm, '// today\n[{"query": "q"}]', "not valid JSON.*line 1"),
        (
            read_arm,
            '{"query": "q", "ids": [1]}\n{"query": "r", "ids": [2]}\n{"query": "s", "id',
            "line 3, is not valid",
        ),
        (read_arm, b"PAR1 cut short", "could not be read"),
        (read_arm, b"PK\x03\x04 cut short", "not a workbook that can be read"),
    ],
)
def test_a_doubt_names_its_cause(read, content, cause, save):
    with pytest.raises(InputError, match=cause):
        read(save(content))


cells = st.text(st.sampled_from('ab ,;|\t\n"\\#é'), min_size=1).map(str.strip).filter(bool)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(titles=st.lists(cells, min_size=1, max_size=12), separator=st.sampled_from(",;\t"), large=st.booleans())
def test_any_text_survives_whether_the_file_is_small_or_large(titles, separator, large, save, monkeypatch):
    assume(separator != "\t" or not any("\t" in title and "\n" in title for title in titles))  # as in the test of tabs
    monkeypatch.setattr(detect, "STREAM_ABOVE_BYTES", 0 if large else 10**9)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 7)
    file = save(written([("item_id", "title"), *enumerate(titles)], delimiter=separator))
    assert all_items(file)["title"].to_list() == titles


def test_the_characters_that_skip_normalising_need_none():
    everything = pl.Series([chr(code) for code in range(0x30000) if not 0xD800 <= code < 0xE000])
    settled = everything.filter(everything.str.contains(f"[{SETTLED}]"))
    composed = (char for char in everything if unicodedata.is_normalized("NFC", char))
    joining = {later for char in composed for later in unicodedata.normalize("NFD", char)[1:]}
    assert len(settled) > 30_000 and settled.str.normalize("NFC").equals(settled)
    assert not any(unicodedata.combining(char) or char in joining or char in "\xa0\u202f\ufeff\0" for char in settled)
