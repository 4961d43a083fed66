"""What is particular to labels, items, logs, segments, samples and query texts."""

import json
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

from relgauge import InputError
from relgauge.tables import logs
from relgauge.tables.formats import detect
from relgauge.tables.items import read_items, text_fields
from relgauge.tables.labels import Scale, read_labels, read_labels_and_scale
from relgauge.tables.logs import read_log
from relgauge.tables.queries import read_queries, read_requests, read_sample, read_segments


def test_qrels(save):
    file = save("# judged in March\n1 0 a 3.0\n1\tQ0\t007\t0\n", "qrels.txt")
    assert read_labels(file, "0-3").rows() == [("1", "a", 3), ("1", "007", 0)]


def test_a_blank_label_is_no_label(save):
    labels = read_labels(save("query,sku,rating,annotator\nq,a,5,ann\nq,a,4,bo\nq,b,,ann\nq,c,N/A,ann\nstar,,,\n"))
    assert labels.rows() == [("q", "a", 5, "ann"), ("q", "a", 4, "bo")]


def test_labels_that_are_words(save):
    file = save("query,product_id,label\nq,a,Exact\nq,b,irrelevant\nq,c, Partial\n")
    labels, scale = read_labels_and_scale(file, "Irrelevant, Partial, Exact")
    assert scale.to_grades(labels["label"]).to_list() == [5, 1, 3]
    assert Scale.parse(str(scale)) == scale
    with pytest.raises(InputError, match=r"'Exact', which is not a number.*--scale bad,fair,good"):
        read_labels(file)


def test_a_judges_label_that_was_edited_replaces_its_score(save):
    file = save("query,item_id,label,score,p1,p2,p3,p4,p5\nq,a,5,4.8,0,0,0,.2,.8\nq,b,1,4.8,0,0,0,.2,.8\n")
    assert read_labels(file)["score"].to_list() == [4.8, 1]
    assert read_labels(file, "0-8").select("label", "score").rows() == [(8, pytest.approx(7.6)), (0, 0)]


@pytest.mark.parametrize("header", ["as_judged", "As Judged"])
def test_a_trained_judges_label_is_edited_only_if_it_is_not_the_one_nearest_its_level(save, header):
    rows = "q,a,5,4.4,0,0,0,.6,.4,5\nq,b,4,4.4,0,0,0,.6,.4,5\nq,c,1,4.4,0,0,0,.6,.4,\n"
    labels = read_labels(save(f"query,item_id,label,score,p1,p2,p3,p4,p5,{header}\n{rows}"))
    assert labels.select("label", "score").rows() == [(5, 4.4), (4, 4), (1, 1)]
    assert labels["as_judged"].to_list() == [5, 4, 1]


def test_items_give_the_wanted_rows_their_words_and_their_picture(save):
    file = save(
        "sku,price,image_url,boards,Description,name,updated_at\n"
        """007,9.99,img\\7.jpg,"['Gifts', 'Red']",Soft wool,Hat,2026-03-01\n"""
        "7,1,//cdn.example/8.jpg,,,1984,2026-03-01\n8,1,,,,Unwanted,\n",
        "shop/items.csv",
    )
    hat, book = read_items(file, ["007", "7"]).iter_rows(named=True)
    assert (hat["image"], book["image"]) == (str(Path.cwd() / "shop/img/7.jpg"), "https://cdn.example/8.jpg")
    assert list(text_fields(pl.DataFrame([hat]))[0].items()) == [
        ("name", ["Hat"]),
        ("description", ["Soft wool"]),
        ("boards", ["Gifts", "Red"]),
    ]
    assert text_fields(pl.DataFrame([book]))[0] == {"name": ["1984"]}
    assert read_items(file, ["007"], columns=["text=price", "image="]).rows() == [("007", None, "9.99")]


def test_pictures_under_an_unknown_name_are_found(save):
    file = save('{"id": 1, "media": {"hero": ["https://cdn.example/1.JPG?w=9"]}, "title": "Hat"}\n' * 2)
    assert read_items(file, None).rows() == [("1", "https://cdn.example/1.JPG?w=9", "Hat")]


def test_items_from_a_bulk_file(save):
    lines = [{"index": {"_id": "a"}}, {"title": "Hat"}, {"index": {"_id": "b"}}, {"title": "Shoe"}]
    assert read_items(save("\n".join(map(json.dumps, lines))), ["b"]).rows() == [("b", None, "Shoe")]


def test_ids_and_texts_with_no_header(save):
    file = save('1\t"free" tv, 27"\n2\twhat is a query\n', "queries.tsv")
    assert read_queries(file).rows() == [("1", '"free" tv, 27"'), ("2", "what is a query")]
    assert read_requests(file).rows() == [('"free" tv, 27"',), ("what is a query",)]
    assert read_items(file, ["2"]).rows() == [("2", None, "what is a query")]


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(detect, "STREAM_ABOVE_BYTES", 0)
        monkeypatch.setattr(logs, "STREAM_ABOVE_ROWS", 1)


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("log.csv", "query\nsearch\nred, blue\n\nsearch \n"),
        ("log.txt", "red, blue\r\nsearch\r\nsearch\r\n"),
        ("log.csv", 'time,search_term,ms\n1,search,20\n2,"red, blue",31\n3,,5\n4,search,9\n'),
        ("log.csv", 'day,query,searches\n1,search,1\n2,search,1\n2,"red, blue",1\n2,never,0\n'),
        ("log.tsv", "query\trequest_id\trank\nsearch\t1\t1\nsearch\t1\t2\nsearch\t2\t1\nred, blue\t3\t1\n"),
        ("log.jsonl", '{"query": "search"}\n{"query": "red, blue", "user": 7}\n{"query": "search"}\n'),
    ],
)
def test_logs(name, content, save):
    assert sorted(read_log(save(content, name)).rows()) == [("red, blue", 1), ("search", 2)]


@pytest.mark.usefixtures("any_size")
def test_a_log_by_market():
    log = pl.DataFrame({"query": ["gift", "gift", "gift ", "gift"], "market": ["de", None, "de", ""]})
    assert sorted(read_log(log.cast(pl.Categorical)).rows()) == [("gift", "", 2), ("gift", "de", 2)]
    assert read_log(log.with_columns(market=None)).rows() == [("gift", "", 4)]


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("query,count\na,1\nb,-2\n", "query 'b' needs a count of 0 or more"),
        ("query,count\na,1\nb,2\nred, blue,3\n", "line 4: 3 cells under a header of 2"),
        ("query,hits\na,90\nb,3\n", "looks counted.*--columns count=hits"),
        ("date,query,impressions\nMon,a,90\nMon,b,3\nTue,a,80\nTue,b,3\n", "looks counted.*count=impressions"),
    ],
)
def test_a_doubtful_log(content, cause, save):
    with pytest.raises(InputError, match=cause):
        read_log(save(content))


def test_columns_that_are_not_read_may_hold_anything():
    others = {"took": [timedelta(1)] * 2, "hash": [b"\xff", b"\0"], "^a.*$": [{"b": 1}] * 2, "*": [[1.5], []]}
    assert read_log(pl.DataFrame({"query": "hat", **others})).rows() == [("hat", 2)]
    assert read_items(pl.DataFrame({"id": [1, 2], "title": "Hat", **others}), ["1"]).rows() == [("1", None, "Hat")]


def test_a_fault_late_in_a_large_log_is_reported(save, monkeypatch):
    monkeypatch.setattr(detect, "STREAM_ABOVE_BYTES", 0)
    monkeypatch.setattr(logs, "STREAM_ABOVE_ROWS", 1)
    monkeypatch.setattr("relgauge.tables.formats.delimited.BLOCK_BYTES", 4000)
    with pytest.raises(InputError, match="line 100002: 3 cells"):
        read_log(save("query,count\n" + "a,1\n" * 100_000 + "red, blue,3\n"))


def test_a_damaged_part_late_in_a_large_log_is_reported(save, monkeypatch):
    monkeypatch.setattr(logs, "STREAM_ABOVE_ROWS", 1)
    pl.select(query=pl.int_range(100_000).cast(pl.String)).write_parquet("log.parquet", row_group_size=1000)
    whole = Path("log.parquet").read_bytes()
    middle = len(whole) // 2
    with pytest.raises(InputError, match="could not be read"):
        read_log(save(whole[:middle] + b"\xff" * 5000 + whole[middle + 5000 :], "log.parquet"))


def all_items(source):
    return read_items(source, None)


@pytest.mark.parametrize(
    ("read", "content", "cause"),
    [
        (read_labels, "query,item_id,label\nq,a,3\nq,b,0\n", "row 3: label 0 is outside the scale 1-5.*--scale=0-3"),
        (read_labels, "query,item_id,label\nq,,3\n", "label 3 has no item_id"),
        (read_labels, "query,item_id,rating,relevance\nq,a,3,4\n", "could each be label"),
        (all_items, "item_id,title\na,Hat\na,Shoe\n", "2 rows for item 'a' that differ in 'title'"),
        (all_items, "item_id,front,back\na,1.png,2.png\n", "'front', 'back' could each be image"),
        (read_segments, "query,interest\nq,Hats\nq,Shoes\n", "query 'q' is in two segments"),
        (read_segments, "query\nq\n", "no column beside the query"),
        (read_sample, "query,stratum,weight\nq,head,0\n", "needs a weight above 0"),
        (read_sample, "query,stratum,weight\nq,,2\n", "has no stratum"),
        (read_requests, "ps4\t500\nps5\t20\n", "has no query column"),
        (read_requests, "ps4\tde\nhat\tfr\n", "has no query column"),
        (read_queries, "id,text\n1,hat\n1,shoe\n", "query '1' has a second text"),
    ],
)
def test_a_doubt_names_its_cause(read, content, cause, save):
    with pytest.raises(InputError, match=cause):
        read(save(content))


def test_pictures_stored_as_bytes_are_not_passed_over():
    with pytest.raises(InputError, match=r"pictures as bytes in 'image.bytes'"):
        all_items(pl.DataFrame({"id": [1], "title": ["Hat"], "image": [{"bytes": b"\xff\xd8", "path": None}]}))


DEEP = "[" * 100_000 + "]" * 100_000


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize(
    ("content", "limit"),
    [
        ("item_id,title\n" + "a" * 10_001 + ",Hat\n", "item_id is longer than the limit of 10,000 bytes"),
        ("item_id,title\na," + "x" * 1_000_001, "title is longer than the limit of 1,000,000 bytes"),
        (
            'item_id,title\na,"' + "x\n" * 600_000,
            "longer than the limit of 1,000,000 bytes, or a quote is never closed",
        ),
        (json.dumps([{"item_id": "a", "tags": ["x" * 1000] * 1001}]), "tags is longer than the limit"),
        (f'{{"item_id": "a", "more": {DEEP}}}', "deeper than the limit of 64 levels"),
        (f'{{"item_id": "a"}}\n{{"item_id": "b", "more": {DEEP}}}', "deeper than the limit of 64 levels"),
        ("".join(f'{{"item_id": 1, "by_id": {{"{n}": 1}}}}\n' for n in range(2001)), "keys than the limit of 2,000"),
    ],
    ids=["id", "cell", "open quote", "list", "deep document", "deep line", "keys"],
)
def test_limits(content, limit, save):
    with pytest.raises(InputError, match=limit):
        all_items(save(content))


def test_input_at_the_limits_is_read(save):
    item = {"item_id": "a" * 10_000, "title": "[{" * 500_000, "more": json.loads("[" * 62 + "1" + "]" * 62)}
    assert all_items(save(json.dumps([item]))).rows() == [(item["item_id"], None, item["title"])]


@pytest.mark.parametrize("title", ["Product Name", "productName", "item_name", "TITLE"])
def test_the_title_leads_however_its_column_is_spelled(title):
    items = pl.DataFrame(
        {"sku": "a", "Description": "Soft", "category_path": "Hats > Wool", "name": "Ann", title: "Hat"}
    )
    assert list(text_fields(read_items(items, ["a"]))[0].values()) == [["Hat"], ["Ann"], ["Soft"], ["Hats > Wool"]]


def test_a_text_column_that_was_asked_for_is_read_whatever_its_name():
    items = read_items(pl.DataFrame({"sku": "a", "label": "Verve"}), ["a"], columns=["text=label"])
    assert text_fields(items) == [{"item label": ["Verve"]}]


def test_pictures_are_found_below_many_items_that_have_none():
    items = pl.DataFrame({"sku": range(300), "hero": [None] * 200 + ["file:///pictures/a%20b.png"] * 100})
    assert read_items(items, ["299"])["image"].item() == "/pictures/a b.png"


def test_a_password_in_an_image_address_is_refused_without_being_repeated():
    with pytest.raises(InputError, match="has a password") as refusal:
        read_items(pl.DataFrame({"sku": "a", "image": "http://bob:hunter2@127.0.0.1/a.png"}), ["a"])
    assert "hunter2" not in str(refusal.value)


def test_many_labels_with_no_five_need_a_scale():
    labels = pl.DataFrame({"query": "q", "item_id": range(50), "label": [1, 3] * 25})
    with pytest.raises(InputError, match=r"50 labels from 1 to 3 and no 5.*--scale 1-3 or --scale 1-5"):
        read_labels(labels)
    assert read_labels(labels, "1-5").height == 50
    assert read_labels(labels.head(49)).height == 49
    assert read_labels(labels.with_columns(p1=0.5, p2=0, p3=0.5, p4=0, p5=0)).height == 50


def test_a_judges_table_keeps_its_probabilities_and_reasons_unless_the_label_was_edited(save):
    rows = "q,a,5,4.8,0,0,0,.2,.8,A hat\nq,b,1,4.8,0,0,0,.2,.8,A hat\n"
    labels = read_labels(save(f"query,item_id,label,score,p1,p2,p3,p4,p5,reason\n{rows}"))
    assert labels.select("p4", "p5", "reason").rows() == [(0.2, 0.8, "A hat"), (None, None, None)]
    assert text_fields(labels) == [{}, {}]


def test_a_scale_column_states_the_scale(save):
    file = save("query,item_id,label,scale\nq,a,3,0 to 3\nq,b,0,0 to 3\n")
    assert read_labels_and_scale(file)[1] == Scale(0, 3)
    with pytest.raises(InputError, match="says that its scale is 0-3, not 0-4"):
        read_labels(file, "0-4")
    assert read_labels(save('query,item_id,label,scale\nq,a,good,"bad,fair,good"\n')).rows() == [("q", "a", 3)]
    assert read_labels_and_scale(save("query,item_id,label,scale\ntrain,a,5,1:87\n"))[1] == Scale(1, 5)


def test_grades_that_were_set_in_the_explorer_serve_only_for_training(save):
    file = save("query,item_id,label,set_in_explorer\nq,a,5,\nq,b,2,TRUE\n")
    with pytest.raises(InputError, match="row 3: this grade was set in the explorer"):
        read_labels(file)
    assert read_labels(file, for_training=True).rows() == [("q", "a", 5, False), ("q", "b", 2, True)]


def test_measurements_are_read_on_request():
    items = pl.DataFrame({"sku": "a", "title": "Shoe", "size": 42, "width_cm": "9.5", "price": 80, "category": "17"})
    assert text_fields(read_items(items, None)) == [{"title": ["Shoe"]}]
    assert text_fields(read_items(items, None, measurements=True)) == [
        {"title": ["Shoe"], "size": ["42"], "width_cm": ["9.5"]}
    ]
