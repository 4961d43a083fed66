"""Against a real OpenSearch, which `scripts/opensearch start` runs on loopback."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import httpx
import polars as pl
import pytest

import relgauge
from relgauge import InputError
from relgauge.tables.items import read_items

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "opensearch"
COLOURS = ["red", "blue", "green", "black", "white", "yellow"]
THINGS = ["hat", "shoe", "scarf", "coat", "bag", "belt", "sock", "shirt"]
# Each item's advertisement names the next thing, which leads a ranker that trusts it astray.
ITEMS = {
    f"{number:03}": {"title": f"{colour} {thing}", "advert": f"goes with a {THINGS[THINGS.index(thing) - 1]}"}
    for number, (colour, thing) in enumerate(product(COLOURS, THINGS))
}
QUERIES = pl.DataFrame({"query": [item["title"] for item in ITEMS.values()] + ["submarine"]})
LABELS = pl.DataFrame(
    [
        (
            query,
            item,
            1
            + sum(worth for word, worth in zip(query.split(), (1, 3), strict=True) if word in fields["title"].split()),
        )
        for query in QUERIES["query"][:-1]
        for item, fields in ITEMS.items()
    ],
    schema=["query", "item_id", "label"],
    orient="row",
)


@pytest.fixture(scope="module")
def index():
    found = subprocess.run([SCRIPT, "url"], capture_output=True, text=True)
    if found.returncode:
        pytest.skip("OpenSearch is not running: scripts/opensearch install, then start")
    url = f"{found.stdout.strip()}/relgauge-test"
    httpx.delete(url, timeout=60)
    httpx.put(url, json={"settings": {"number_of_shards": 2, "number_of_replicas": 0}}, timeout=60).raise_for_status()
    bulk = "".join(
        f"{json.dumps({'index': {'_id': item}})}\n{json.dumps(fields | {'image_url': f'https://cdn.example/{item}.jpg'})}\n"
        for item, fields in ITEMS.items()
    )
    headers = {"content-type": "application/x-ndjson"}
    httpx.post(f"{url}/_bulk?refresh=true", content=bulk, headers=headers, timeout=60).raise_for_status()
    return url


def engine(index, *fields):
    query = {"multi_match": {"query": "{{query}}", "fields": fields}}
    return {"engine": "opensearch", "url": f"{index}/_search", "body": {"query": query}}


def test_collect_then_compare_with_a_restart_midway(index, capsys):
    control, treatment = engine(index, "title"), engine(index, "title", "advert^5")
    relgauge.collect(QUERIES, engine=control, out="control.csv", items="items.csv", k=5)
    undisturbed = relgauge.collect(QUERIES, engine=treatment, out="undisturbed.csv", k=5)

    with ThreadPoolExecutor() as pool:
        replay = pool.submit(
            relgauge.collect, QUERIES, engine=treatment, out="treatment.csv", items="items.csv", k=5, rate=8
        )
        while not replay.done() and not list(Path("home/collect").iterdir()):
            time.sleep(0.02)
        subprocess.run([SCRIPT, "restart"], check=True)
    assert "Trying again" in capsys.readouterr().err
    assert (replay.result().no_results, replay.result().arm.rows()) == (1, undisturbed.arm.rows())

    result = relgauge.compare("control.csv", "treatment.csv", labels=LABELS, k=5)
    assert (result.verdict, result.queries) == ("harmed", 49)
    assert read_items("items.csv", ["001"], columns=["text=title,advert"]).rows() == [
        ("001", "https://cdn.example/001.jpg", "red shoe", "goes with a hat")
    ]


@pytest.mark.parametrize("parser", ["query_string", "simple_query_string", "q"])
def test_a_query_is_never_syntax(index, parser):
    typed = [
        "red -hat",
        "advert:hat",
        "*",
        "red AND hat",
        "NOT red",
        'red" hat',
        "(red",
        "/r.*/",
        ">a",
        "re?",
        "red\\",
        "red || {hat}",
    ]
    parsed = {"body": {"query": {parser: {"query": "{{query}}", "fields": ["title"]}}}}
    if parser == "q":
        parsed = {"body": {}, "params": {"q": "{{query}}", "df": "title"}}
    arms = [
        relgauge.collect(
            pl.DataFrame({"query": typed}), engine=engine(index, "title") | request, out="arm.csv", k=50
        ).arm
        for request in (parsed, {})
    ]
    assert {*arms[0].drop("rank").rows()} == {*arms[1].drop("rank").rows()}


@pytest.mark.parametrize(
    ("name", "cause"), [("-gone", "HTTP 404: no such index"), ("-gone*", "names no index that exists")]
)
def test_a_missing_index_is_not_an_empty_result(index, name, cause):
    with pytest.raises(InputError, match=cause):
        relgauge.collect(QUERIES.head(2), engine=engine(index + name, "title"), out="arm.csv")


def test_rank_eval_takes_what_export_writes(index):
    relgauge.export("labels", LABELS, to="rank-eval", out="eval.json", engine=engine(index, "title"), k=1)
    answer = httpx.post(f"{index}/_rank_eval", json=json.loads(Path("eval.json").read_bytes()), timeout=60).json()
    assert (answer["metric_score"], len(answer["details"]), answer["failures"]) == (1, 48, {})
