"""Against a real Meilisearch on loopback, if the `meilisearch` program is on the PATH."""

import shutil
import socket
import subprocess
import time
from contextlib import suppress

import httpx
import polars as pl
import pytest

import relgauge
from relgauge import InputError
from relgauge.tables.items import read_items

ITEMS = [{"id": f"{number:03}", "title": f"red hat {number}", "tag": "wool"} for number in range(30)]


@pytest.fixture
def url():
    if not shutil.which("meilisearch"):
        pytest.skip("meilisearch is not on the PATH: conda-forge has it")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    server = subprocess.Popen(["meilisearch", "--no-analytics", "--http-addr", address], stderr=subprocess.DEVNULL)
    try:
        with httpx.Client(base_url=f"http://{address}", timeout=60) as client:
            until(lambda: client.get("/health").is_success)
            client.patch("/experimental-features", json={"scoreDetails": True})  # needed before version 1.7
            client.patch("/indexes/shop/settings", json={"filterableAttributes": ["tag"]})
            task = client.post("/indexes/shop/documents", json=ITEMS).json()["taskUid"]
            until(lambda: client.get(f"/tasks/{task}").json()["status"] == "succeeded")
        yield f"http://{address}"
    finally:
        server.kill()
        server.wait()


def until(ready):
    for _ in range(1200):
        with suppress(httpx.TransportError):
            if ready():
                return
        time.sleep(0.1)
    pytest.fail("Meilisearch did not get ready")


def test_meilisearch(url):
    queries = pl.DataFrame({"query": ["hat", "submarine"], "tag": 'a "b"'})
    search = {"q": "{{query}}", "attributesToHighlight": ["title"]}
    requests = [
        {"url": f"{url}/indexes/shop/search", "body": search | {"filter": 'tag != "{{tag}}"'}},
        {"url": f"{url}/indexes/shop/search", "body": search | {"page": 1}},
        {"url": f"{url}/indexes/shop/search?q={{{{query}}}}"},
        {"url": f"{url}/multi-search", "body": {"queries": [search | {"indexUid": "shop"}]}},
    ]
    for request in requests:
        result = relgauge.collect(queries, engine={"engine": "meilisearch"} | request, out="arm.csv", items="items.csv")
        assert (result.searches, result.no_results, result.longest) == (2, 1, 25)
    assert read_items("items.csv", ["007"])["title"].item() == "red hat 7"
    assert not [column for column in pl.read_csv("items.csv").columns if column.startswith("_")]
    missing = {"engine": "meilisearch", "url": f"{url}/indexes/gone/search", "body": search}
    with pytest.raises(InputError, match="HTTP 404: Index `gone` not found"):
        relgauge.collect(queries, engine=missing, out="arm.csv")
