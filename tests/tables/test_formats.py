"""The files that teams keep for other tools, and the exports of analytics tools and shops."""

import json

import polars as pl
import pytest

from relgauge import InputError
from relgauge.labelling.query_text import in_words
from relgauge.tables.arms import read_arm
from relgauge.tables.items import read_items, text_fields
from relgauge.tables.labels import read_labels
from relgauge.tables.logs import read_log
from relgauge.tables.queries import read_queries, read_requests


@pytest.mark.parametrize(
    ("encoding", "titles"),
    [
        ("cp1254", ["Güneş gözlüğü kadın", "Kırmızı çanta", "Işıklı oyuncak araba"]),
        ("cp1250", ["Łóżko dziecięce białe", "Ręcznik kąpielowy", "Świeca zapachowa"]),
        ("cp1251", ["Красные туфли", "Шерстяная шапка", "Детский зонт"]),
        ("cp1252", ["Piñata", "Crème brûlée torch", "Men’s 27” belt"]),
        ("cp932", ["赤い靴", "毛糸の帽子", "子供用の傘"]),
        ("gb18030", ["红色的鞋子", "儿童雨伞", "羊毛帽子"]),
        ("cp949", ["빨간 신발", "어린이 우산", "양모 모자"]),
        ("latin-1", ["Façade paint", "Pâté dish \x89\x9d 2 pack", "45° elbow"]),
    ],
)
def test_excels_encodings(encoding, titles, save, capsys):
    text = "item_id;title\r\n" + "".join(f"{number};{title}\r\n" for number, title in enumerate(titles))
    assert read_items(save(text.encode(encoding)), None)["title"].to_list() == titles
    assert "is not UTF-8, and was read as" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "queries"),
    [
        (",query\n0,hat\n1,search\n2,cap\n", ["hat", "search", "cap"]),
        ("query,page\nhat,home\nsearch,volume\ncap,home\n", ["hat", "search", "cap"]),
        ("query\nhat\nsearch, pictures\ncap\n", ["hat", "search, pictures", "cap"]),
        ("Search terms,,\nMarch,,\nSearch term,Page,Device\nhat,home,phone\n", ["hat"]),
        ("Query,all\n\nQuery,Market\nhat,de\n", ["hat"]),
    ],
)
def test_the_first_row_that_names_the_columns_is_the_header(content, queries, save):
    assert read_log(save(content), columns=["count="])["query"].to_list() == queries


@pytest.mark.parametrize("content", ["Suchbegriff,Anzahl\nhat,3\nsearch,2\ncap,1\n", "hat\ncap\nsearch\nbag\n"])
def test_a_search_for_search_is_no_header(content, save):
    with pytest.raises(InputError, match="has no query column"):
        read_log(save(content))


@pytest.mark.parametrize(
    "placeholder", ["(not set)", "(other)", "<empty search>", "[No query]", "(nicht festgelegt)", "__empty__", "*:*"]
)
def test_placeholders_are_no_queries(placeholder, save, capsys):
    file = save(f"Search term,Event count\n{placeholder},90\nnull,5\nother,3\n[rec],2\n")
    assert read_log(file).rows() == [("null", 5), ("other", 3), ("[rec]", 2)]
    assert "90 of 100 searches (90.0%)" in capsys.readouterr().err
    assert read_requests(file)["query"].to_list() == ["null", "other", "[rec]"]


@pytest.mark.parametrize("totals", [",12,Grand total", "Total,12", ",12,Gesamtsumme"])
def test_totals_above_the_rows(totals, save):
    file = save(f"# ------\n# All users\n# ------\n\nSearch term,Event count\n{totals}\nhat,5\ncap,7\n")
    assert read_log(file).rows() == [("hat", 5), ("cap", 7)]


@pytest.mark.parametrize(
    "content",
    [
        "5\t90\t2\n5\t80\t1\n",
        '"5"\t"80"\t"1"\n"5"\t"90"\t"2"\n',
        "5 90 0.25\n5 80 0.5\n",
        "5\t80\t1\t21.5\n5\t90\t2\t20.25\n",
        "5 Q0 80 1 2.5\n5 Q0 90 2 1.5\n",
        "5 Q0 80 1 2.5 bm25 with 2 fields\n5 Q0 90 2 1.5 bm25\n",
        "5 0 80 1 2.5 2026 run\n5 0 90 2 1.5 2026 run\n",
    ],
)
def test_runs_with_no_header(content, save):
    assert read_arm(save(content)).rows() == [("5", 1, "80"), ("5", 2, "90")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("5 Q0 a 1 2.5 run\n5 Q0 doc 12 2 1.5 run\n", "line 2: a TREC line has 6 fields"),
        ("5\t1\t7187\n5\t2\t9001\n", "add a header row"),
    ],
)
def test_a_run_whose_fields_are_in_doubt(content, cause, save):
    with pytest.raises(InputError, match=cause):
        read_arm(save(content))


def rated(item, grade, user, **more):
    result = [{"from_name": "grade", "type": "rating", "value": {"rating": grade}}]
    return {
        "data": {"query": "hat", "item_id": item},
        "annotations": [{"completed_by": user, "result": result, **more}],
    }


def argilla(item, *responses):
    answers = [{"value": value, "user_id": "ann", "status": status} for value, status in responses]
    return {
        "id": f"record-{item}",
        "fields": {"query": "hat"},
        "metadata": {"item_id": item},
        "suggestions": {"grade": {"value": 1}},
        "responses": {"grade": answers},
    }


RATINGS = [{"docId": "007", "rating": "3.0"}, {"docId": "b", "rating": "0.0"}]
JUDGMENTS = {"name": "March", "judgmentRatings": [{"query": "hat", "ratings": RATINGS}]}
RANK_EVAL = {
    "id": "first",
    "request": {"query": {"bool": {"must": {"match": {"title": "hat"}}, "filter": {"match": {"shop": "de"}}}}},
    "ratings": [{"_index": "shop", "_id": "007", "rating": 3}, {"_index": "shop", "_id": "b", "rating": 0}],
}
RRE_GROUP = {"queries": [{"template": "q.json", "placeholders": {"$query": "hat"}}]}
LABEL_FILES = {
    "label studio": [rated("007", 3, 1), rated("b", 0, 1), rated("c", 2, 1, was_cancelled=True)],
    "label studio, minimal": [
        {"id": 1, "query": "hat", "item_id": item, "grade": [{"rating": grade}], "annotator": 1}
        | {"annotation_id": 1, "lead_time": 2.5}
        for item, grade in (("007", 3), ("b", 0))
    ],
    "argilla": [argilla("007", (3, "submitted")), argilla("b", (0, "submitted")), argilla("c", (2, "discarded"))],
    "argilla, flattened": [
        {"id": "r", "query": "hat", "item_id": item, "grade.responses": [grade], "grade.responses.users": ["ann"]}
        | {"grade.responses.status": [status], "grade.suggestion": 1}
        for item, grade, status in (("007", 3, "submitted"), ("b", 0, "submitted"), ("c", 2, "draft"))
    ],
    "workbench reply": {"took": 1, "hits": {"hits": [{"_id": "1", "_source": JUDGMENTS}]}},
    "rank eval": {"requests": [RANK_EVAL]},
    "rre": {"topics": [{"query_groups": [RRE_GROUP | {"relevant_documents": {"007": {"gain": 3}, "b": {"gain": 0}}}]}]},
    "rre, by gain": {"query_groups": [RRE_GROUP | {"relevant_documents": {"3": ["007"], "0": ["b"]}}]},
    "ranklib": "# qid:1: hat*1\n3 qid:1 1:0.5 2:7 # 007 Wool hat\n0 qid:1 1:0.1 2:3 # b Cap\n",
    "ranklib, queries in comments": "3\tqid:1\t# 007\that\n0\tqid:1\t# b\that\n",
    "three columns": "hat\t007\t3\nhat\tb\t0\n",
}


@pytest.mark.parametrize("tool", LABEL_FILES)
def test_other_tools_labels(tool, save):
    content = LABEL_FILES[tool]
    labels = read_labels(save(content if isinstance(content, str) else json.dumps(content, indent=1)), "0-3")
    assert labels.select("query", "item_id", "label").rows() == [("hat", "007", 3), ("hat", "b", 0)]


def test_files_of_labels_name_their_queries(save):
    assert read_queries(save(json.dumps(LABEL_FILES["rank eval"]))).rows() == [("first", "hat")]
    assert read_queries(save(LABEL_FILES["ranklib"])).rows() == [("1", "hat")]


def test_the_workbenchs_llm_judgments_are_a_models(save):
    labels = read_labels(save(json.dumps(JUDGMENTS | {"type": "LLM_JUDGMENT"})), "0-8")
    assert labels.drop("query", "item_id").rows() == [(3, 0, 0.5, 0.5, 0, 0), (0, 1, 0, 0, 0, 0)]
    assert labels.columns[3:] == ["p1", "p2", "p3", "p4", "p5"]


def test_the_workbenchs_replies(save):
    query_set = {"_source": {"name": "Head", "querySetQueries": [{"queryText": "hat"}, {"queryText": "cap"}]}}
    assert read_requests(save(json.dumps({"hits": {"hits": [query_set]}}))).rows() == [("hat",), ("cap",)]
    with pytest.raises(InputError, match="several of the Workbench's lists: 'Head', 'March'"):
        read_labels(save(json.dumps({"hits": {"hits": [query_set, {"_source": JUDGMENTS}]}})))


@pytest.mark.parametrize(
    "pages",
    [
        [{"query": json.dumps({"from": start, "size": 10})} for start in (0, 10, 20)],
        [{"query_attributes": {"page": page}} for page in (1, 2, 3)],
        [{"query_id": "s1"}] * 3,
    ],
)
def test_later_pages_of_a_ubi_search_are_not_more_searches(pages, save):
    records = [{"user_query": "hat", "client_id": "c", "query_id": str(n)} | page for n, page in enumerate(pages)]
    assert read_log(save("\n".join(map(json.dumps, records)))).rows() == [("hat", 1)]


GOOGLE = 'xmlns:g="http://base.google.com/ns/1.0"'
FIELDS = "<g:id>007</g:id><title>Hüt</title><g:image_link>https://cdn.example/7.jpg</g:image_link><g:price>9</g:price>"
FEEDS = {
    "rss": f"<rss {GOOGLE}><channel><title>Shop</title><item>{FIELDS}</item></channel></rss>",
    "atom": f'<feed xmlns="http://www.w3.org/2005/Atom" {GOOGLE}><entry>{FIELDS}<id>tag:1</id></entry></feed>',
}


@pytest.mark.parametrize("encoding", ["utf-8", "iso-8859-1", "utf-16"])
@pytest.mark.parametrize("feed", FEEDS)
def test_merchant_feeds(feed, encoding, save):
    file = save(f'<?xml version="1.0" encoding="{encoding}"?>\n{FEEDS[feed]}'.encode(encoding), "feed.xml")
    assert read_items(file, ["007"]).rows() == [("007", "https://cdn.example/7.jpg", "Hüt")]


@pytest.mark.parametrize("entity", ['SYSTEM "secret.txt"', '"Wool"'])
def test_xml_entities_are_never_expanded(entity, save):
    save("hush", "secret.txt")
    feed = f"<!DOCTYPE rss [<!ENTITY x {entity}>]>" + FEEDS["rss"].replace("Hüt", "&x;")
    with pytest.raises(InputError, match="defines XML entities"):
        read_items(save(feed, "feed.xml"), None)


def test_a_shopify_variant_has_its_products_text_and_picture(save):
    file = save(
        "Handle,Title,Body (HTML),Vendor,Option1 Name,Option1 Value,Variant SKU,Image Src,Variant Image\n"
        "hat,Hat,<p>Warm</p>,Acme,Colour,Red,H-R,https://cdn.example/1.jpg,\n"
        'hat,"", ,"",,Blue,H-B,https://cdn.example/2.jpg,\n'
        "hat,,,,,Green,H-G,,https://cdn.example/green.jpg\n"
        "hat,,,,,,,https://cdn.example/3.jpg,\n"
        "cap,Cap,,,Title,Default Title,C,,\n"
    )
    items = read_items(file, ["H-B", "H-G", "C"], columns=["item_id=Variant SKU"])
    assert items["image"].to_list() == ["https://cdn.example/1.jpg", "https://cdn.example/green.jpg", None]
    blue = {"title": ["Hat"], "body (html)": ["Warm"], "brand": ["Acme"], "options": ["Colour: Blue"]}
    assert text_fields(items)[::2] == [blue, {"title": ["Cap"]}]
    (product,) = text_fields(read_items(file, ["hat"], columns=["item_id=Handle"]))
    assert product["options"] == ["Colour: Red, Blue, Green"]


@pytest.mark.parametrize(
    "content",
    [
        "Type,SKU,Name,Description,Parent\nvariable,H,Hat,Warm,\nvariation,H-B,,,H\n",
        "id,item_group_id,title,description\nH-R,H,Hat,Warm\nH-B,H,,\n",
    ],
    ids=["woocommerce", "item group"],
)
def test_other_shops_variants(content, save):
    assert read_items(save(content), ["H-B"]).rows() == [("H-B", None, "Hat", "Warm")]


@pytest.mark.parametrize(
    "ids",
    [
        ["q1"],
        ["31_1", "31_2"],
        ["test-sport-topic-con02b"],
        ["PLAIN-2", "PLAIN-12", "PLAIN-23"],
        ["5a8b57f25542995d1e6f1371", "0e2c9d10-7f3b-4a55-9c1d-2b6f8e4a7c90"],
        ["Zk3xQ9aB", "m7TtP0wq", "c2VhcmNo"],
    ],
)
def test_a_judge_is_not_given_ids_as_queries(ids):
    pairs = pl.DataFrame({"query": ids})
    with pytest.raises(InputError, match=r"look like ids.*--queries"):
        in_words(pairs, None)
    assert in_words(pairs, pl.DataFrame({"id": ids, "text": "hat"}))["query"].to_list() == ["hat"] * len(ids)
    with pytest.raises(InputError, match="has no text for the query ids"):
        in_words(pairs, pl.DataFrame({"id": [*ids[1:], "other"], "text": "hat"}))


@pytest.mark.parametrize("queries", [["wd-40"], ["rtx4090", "wd-40", "t-shirt"], ["ps3", "ps4", "ps5", "red hat"]])
def test_part_numbers_are_queries(queries):
    assert in_words(pl.DataFrame({"query": queries}), None)["query"].to_list() == queries
