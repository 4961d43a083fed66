"""Each engine's requests and answers, in the form that its documentation gives."""

import json
from pathlib import Path
from urllib.parse import parse_qsl

import polars as pl
import pytest

import relgauge
from relgauge import InputError, ServiceUnavailable
from relgauge.engines.engine import Engine
from relgauge.tables.items import read_items, text_fields

HAT = {"id": "7", "title": "Wool hat"}
MARKED = "Wool <em>hat</em>"
VESPA_HIT = {
    "id": "id:shop:product::7",
    "relevance": 0.5,
    "fields": {"sddocname": "product", "title": "Wool <hi>hat</hi>"},
}
TYPESENSE_HIT = {"document": HAT, "text_match": 9, "highlight": {"title": {"snippet": MARKED}}}
ALGOLIA_HIT = {"objectID": "7", "title": "Wool hat", "_highlightResult": {"title": {"value": MARKED}}}
JSON_TYPESENSE, JSON_VESPA = {"hits": "hits", "id": "document.id"}, {"hits": "root.children"}


def vespa(*hits, **more):
    root = {"id": "toplevel", "fields": {"totalCount": len(hits)}, "coverage": {"full": True}}
    return {"root": root | ({"children": list(hits)} if hits else {}) | more}


def degraded(cause):
    return {"full": False, "degraded": {"match-phase": False, "timeout": False} | {cause: True}}


def collect(api, engine, answer, queries=("hat",), **options):
    api.answer = answer if callable(answer) else lambda _: answer
    engine = {"engine": "json"} | engine if isinstance(engine, dict) else {"engine": engine}
    settings = {"url": api.url, "params": {"q": "{{query}}"}} | engine
    options = {"out": "arm.csv", "items": "items.csv", "rate": 10_000, "concurrency": 1} | options
    return relgauge.collect(pl.DataFrame({"query": queries}), engine=settings, **options)


@pytest.mark.parametrize(
    ("engine", "answer"),
    [
        ("vespa", vespa({"id": "group:root:0", "children": []}, VESPA_HIT)),
        ("vespa", vespa(VESPA_HIT, coverage=degraded("match-phase"))),
        ("typesense", {"search_cutoff": False, "hits": [TYPESENSE_HIT]}),
        ("typesense", {"grouped_hits": [{"group_key": ["a"], "hits": [TYPESENSE_HIT]}]}),
        ("typesense", {"results": [{"hits": [TYPESENSE_HIT]}]}),
        (JSON_TYPESENSE, {"hits": [TYPESENSE_HIT]}),
        ("meilisearch", {"hits": [HAT | {"_formatted": {"title": MARKED}, "_rankingScoreDetails": {"words": {}}}]}),
        ("algolia", {"hits": [ALGOLIA_HIT], "exhaustive": {"nbHits": False}}),
        ("algolia", {"results": [{"hits": [ALGOLIA_HIT]}]}),
        ({"hits": "hits"}, {"hits": [HAT | {"snippet": MARKED, "highlights": {"title": [MARKED]}}]}),
    ],
)
def test_a_hit_gives_its_id_and_only_its_documents_text(api, engine, answer):
    assert collect(api, engine, answer).arm.rows() == [("hat", 1, "7")]
    assert text_fields(read_items("items.csv", None)) == [{"title": ["Wool hat"]}]
    assert Path("items.csv").read_text().count("hat") == 1


@pytest.mark.parametrize(
    ("engine", "answer"),
    [
        ("vespa", vespa()),
        (JSON_VESPA, vespa()),
        ("typesense", {"found": 0, "hits": []}),
        ("typesense", {"found": 0, "grouped_hits": []}),
        ("meilisearch", {"hits": []}),
        ("algolia", {"nbHits": 0, "hits": []}),
    ],
)
def test_no_results(api, engine, answer):
    assert collect(api, engine, answer).arm.rows() == [("hat", None, None)]


@pytest.mark.parametrize(
    ("engine", "answer", "cause"),
    [
        ("vespa", vespa(VESPA_HIT, coverage=degraded("timeout")), r"degraded \(timeout\)"),
        (JSON_VESPA, vespa(coverage=degraded("non-ideal-state")), "non-ideal-state"),
        ("vespa", vespa(errors=[{"code": 12, "message": "Timed out"}]), "Timed out"),
        ("typesense", {"search_cutoff": True, "hits": [TYPESENSE_HIT]}, "partial"),
        ("typesense", {"results": [{"code": 503, "error": "Not Ready"}]}, "Not Ready"),
        ({"hits": "data.results[0].hits"}, {"data": {"results": [{"search_cutoff": True, "hits": []}]}}, "partial"),
        ("meilisearch", {"hits": [HAT | {"_rankingScoreDetails": {"skipped": {"order": 0}}}]}, "partial"),
        ("meilisearch", {"hits": [], "remoteErrors": {"eu": {"message": "unreachable"}}}, "unreachable"),
        ("algolia", {"hits": [], "timeoutHits": True}, "partial"),
        ("algolia", {"hits": [], "exhaustive": {"rulesMatch": False}}, "partial"),
        ("opensearch", {"_clusters": {"total": 2, "successful": 1, "skipped": 1}}, "1 of 2 clusters"),
        ({"hits": "hits"}, {"_clusters": {"total": 2, "successful": 1, "partial": 1}, "hits": []}, "1 of 2 clusters"),
    ],
)
def test_a_partial_answer_is_a_failed_search(api, engine, answer, cause):
    with pytest.raises(ServiceUnavailable, match=cause):
        collect(api, engine, answer)
    assert not Path("arm.csv").exists()


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (vespa(fields={"totalCount": 9}), "no list of hits"),
        (vespa(VESPA_HIT | {"id": "index:shop/0/9f"}), "has no documentid"),
        ((400, vespa(errors=[{"code": 4, "message": "No such rank profile"}])), "HTTP 400: No such rank profile"),
    ],
)
def test_a_fault_of_the_request_is_no_outage(api, answer, cause):
    with pytest.raises(InputError, match=cause) as raised:
        collect(api, "vespa", answer)
    assert not isinstance(raised.value, ServiceUnavailable)


@pytest.mark.parametrize("queries", [["books toys"], ["books", "toys"]])
def test_two_indices_that_use_one_id(api, queries):
    def answer(request):
        hits = [{"_index": name, "_id": "1", "_source": {"title": name}} for name in request.params["q"].split()]
        return {"hits": {"hits": hits}}

    with pytest.raises(InputError, match="the id '1' names two documents, in 'books', 'toys'") as raised:
        collect(api, "opensearch", answer, queries)
    advised = {"engine": "opensearch", "id": str(raised.value).split('"')[1]}
    assert collect(api, advised, answer, queries).arm["item_id"].to_list() == ["books:1", "toys:1"]


def test_half_an_emoji_does_not_lose_the_run(api):
    collect(api, "meilisearch", {"hits": [{"id": 1, "title": "Hat \ud83d"}]})
    assert read_items("items.csv", None)["title"].item() == "Hat ?"


def test_an_item_that_is_returned_twice_is_reported(api):
    copies = [{"_index": name, "_id": "1", "_source": HAT} for name in ("live", "replica")]
    result = collect(api, "opensearch", {"hits": {"hits": copies}})
    assert result.repeated == 1
    assert "1 search returned an item twice, such as '1' for 'hat'" in result.summary()


def sent(engine, query="hat", **settings):
    request = Engine({"engine": engine, "url": "http://search.example"} | settings, k=5).request({"query": query})
    return dict(request.url.params), json.loads(request.content or "null")


Q = "{{query}}"
ALGOLIA = {"hitsPerPage": 5, "analytics": False, "enableABTest": False, "getRankingInfo": True}
DETAILS = {"showRankingScoreDetails": True}


@pytest.mark.parametrize(
    ("engine", "settings", "params", "body"),
    [
        ("vespa", {"params": {"query": Q, "hits": 10}}, {"query": "hat", "hits": "5"}, None),
        ("vespa", {"body": {"query": Q}}, {}, {"query": "hat", "hits": 5}),
        (
            "typesense",
            {"body": {"searches": [{"q": Q, "per_page": 10}]}},
            {"per_page": "5", "enable_analytics": "false"},
            {"searches": [{"q": "hat"}]},
        ),
        ("meilisearch", {"body": {"q": Q, "page": 1}}, {}, {"q": "hat", "page": 1, "hitsPerPage": 5} | DETAILS),
        (
            "meilisearch",
            {"body": {"federation": {}, "queries": [{"q": Q}, {"q": Q}]}},
            {},
            {"federation": {"limit": 5}, "queries": [{"q": "hat"} | DETAILS] * 2},
        ),
        ("algolia", {"body": {"query": Q, "analytics": True}}, {}, ALGOLIA | {"query": "hat", "analytics": True}),
    ],
)
def test_the_request_asks_for_k_results(engine, settings, params, body):
    assert sent(engine, **settings) == (params, body)


def test_a_query_stays_text_in_each_engines_language():
    text = "a\\\" or `b' &x=1"
    assert sent("vespa", text, body={"yql": f'where title contains "{Q}"'})[1]["yql"] == (
        'where title contains "a\\\\\\" or `b\' &x=1"'
    )
    assert sent("meilisearch", text, body={"filter": [f"tag = '{Q}'"]})[1]["filter"] == [
        "tag = 'a\\\\\" or `b\\' &x=1'"
    ]
    assert sent("typesense", text, params={"filter_by": f"tag:=`{Q}`"})[0]["filter_by"].count("`") == 2
    (search,) = sent("algolia", text, body={"requests": [{"params": f"query={Q}&hitsPerPage=9"}]})[1]["requests"]
    assert dict(parse_qsl(search["params"])).items() >= {"query": text, "hitsPerPage": "5"}.items()
    with pytest.raises(InputError, match="no quotes around it"):
        sent("algolia", text, body={"filters": f"tag:{Q}"})
