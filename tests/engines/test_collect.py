import functools
import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from itertools import pairwise
from pathlib import Path

import polars as pl
import pytest

import relgauge
from relgauge import InputError, ServiceUnavailable
from relgauge.cli import main
from relgauge.engines import journal, replay
from relgauge.tables.arms import read_arm
from relgauge.tables.items import read_items


def collect(queries, engine, **options):
    table = pl.DataFrame(queries if isinstance(queries, dict) else {"query": queries})
    return relgauge.collect(table, engine=engine, **{"out": "arm.csv", "rate": 10_000} | options)


def asked(api):
    return sorted(request.params["q"] for request in api.requests)


def failing(api, query, *answers):
    """`query` gets these answers in turn, and the last one from then on. "ok" is the usual answer."""
    usual, turns = api.answer, list(answers)

    def answer(request):
        turn = "ok" if request.params["q"] != query else turns.pop(0) if len(turns) > 1 else turns[0]
        return usual(request) if turn == "ok" else turn

    api.answer = answer


def test_from_the_command_line(api, capsys):
    products = [
        {"sku": 7, "name": "Hat", "photos": [{"path": "7.jpg"}], "boards": ["Red", "Wool"], "stock": "low"},
        {"sku": "007", "name": "=Cap", "photos": []},
        {"sku": 9},
    ]
    api.answer = lambda request: {"data": {"products": products if request.body["text"] == "hat" else []}}
    Path("sample.csv").write_text("query,stratum,weight\nhat,head,9\nnothing,tail,1\nhat,head,9\n")
    Path("shop.toml").write_text(f"""
        engine = "json"
        url = "{api.url}/search"
        body = '{{"text": "%SearchText%", "limit": "{{{{k}}}}"}}'
        hits = "data.products"
        id = "sku"
        [fields]
        title = "name"
        boards = "boards"
        image = "https://cdn.example/{{{{photos[0].path}}}}"
    """)
    words = "collect sample.csv --engine shop.toml --out arm.csv --items items.csv --k 2 --json"
    assert main(words.split()) == 0
    assert json.loads(capsys.readouterr().out).items() >= {"searches": 2, "no_results": 1, "failed": []}.items()
    assert [request.body["limit"] for request in api.requests] == [2, 2]
    assert read_arm("arm.csv").rows() == [("hat", 1, "7"), ("hat", 2, "007"), ("nothing", None, None)]
    assert read_items("items.csv", None).rows() == [
        ("007", None, "=Cap", None),
        ("7", "https://cdn.example/7.jpg", "Hat", ["Red", "Wool"]),
    ]


def test_each_row_brings_its_own_fields(api):
    api.answer = lambda request: {"results": [f"{request.path}-{request.headers['x-user']}"]}
    engine = api.engine | {"url": api.url + "/{{market}}?q={{query}}", "headers": {"X-User": "{{user_id}}"}}
    rows = {"query": ["hat"] * 4, "market": ["de", "de", "de", "fr"], "User ID": [1, 2, 1, 1]}
    expected = [("hat", "de", "1", 1, "/de-1"), ("hat", "de", "2", 1, "/de-2"), ("hat", "de", "3", 1, "/de-1")]
    assert collect(rows, engine).arm.rows() == read_arm("arm.csv").rows() == [*expected, ("hat", "fr", "4", 1, "/fr-1")]
    assert len(api.requests) == 3


@pytest.mark.parametrize("name", ["items.csv", "items.parquet"])
def test_both_arms_fill_one_catalogue(api, name):
    for hits in (
        [{"id": 1, "title": "-Hat"}, {"id": 2, "title": "Cap"}],
        [{"id": 2, "title": "Wool cap", "brand": "Acme"}, {"id": 1}],
    ):
        api.answer = lambda _, hits=hits: {"results": hits}
        collect(["hat"], api.engine, items=name)
    assert read_items(name, None).sort("item_id").rows() == [("1", None, "-Hat", None), ("2", None, "Wool cap", "Acme")]


def test_the_users_own_files_are_not_replaced(api):
    Path("items.csv").write_text("item_id,price\n1,9.99\n")
    Path("sample.csv").write_text("query\nhat\n")
    with pytest.raises(InputError, match="not written by `relgauge collect`"):
        collect(["hat"], api.engine, items="items.csv")
    Path("human.csv").write_text("query,item_id,label\nhat,1,5\n")
    with pytest.raises(InputError, match="not written by `relgauge collect`"):
        collect(["hat"], api.engine, out="human.csv")
    with pytest.raises(InputError, match="--out would replace"):
        relgauge.collect("sample.csv", engine=api.engine, out="./sample.csv")
    assert not api.requests


@pytest.mark.parametrize(
    "stumble",
    [None, (429, "slow down"), (503, ""), (500, "oops"), {"results": [], "timed_out": True}],
    ids=["dropped", "429", "503", "500", "partial"],
)
def test_a_stumble_is_tried_again(api, stumble):
    failing(api, "b", stumble, stumble, "ok")
    assert collect(["a", "b"], api.engine).arm["item_id"].to_list() == ["a-1", "a-2", "b-1", "b-2"]
    assert asked(api) == ["a", "b", "b", "b"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((400, {"error": {"root_cause": [{"reason": "too many clauses"}]}}), "HTTP 400: too many clauses"),
        ((500, {"error": {"msg": "out of memory"}}), "HTTP 500: out of memory"),
        ((302, "", {"Location": "/login"}), "a redirect, which is not followed"),
        ("<html>Sign in</html>", "not valid JSON"),
        ({"status": "ok"}, "no list of hits at 'results'. Its keys are 'status'"),
        ({"results": None}, "no list of hits"),
        ({"results": [{"sku": 1}]}, "a hit has no id at 'id'. Its keys are 'sku'"),
        ({"results": [], "errors": [{"message": "index is loading"}]}, "holds an error: index is loading"),
        ({"results": [], "timed_out": True}, "results are partial"),
        ({"results": [], "responseHeader": {"partialResults": True}}, "results are partial"),
        ({"results": [], "_shards": {"total": 2, "successful": 1, "failures": ["too deep"]}}, "1 of 2 shards.*deep"),
        ({"results": [], "_shards": {"total": 0, "successful": 0}}, "no index that exists"),
        ('{"results": ' + "[" * 999 + "]" * 999 + "}", "deeper than the limit of 64"),
        ({"results": ["x" * 5000]}, "larger than the limit"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_failure_is_never_an_empty_result(api, answer, cause, monkeypatch):
    monkeypatch.setattr(replay, "MAX_ANSWER_BYTES", 4000)
    failing(api, "b", answer)
    with pytest.raises(InputError, match=f"(?s)such as 'b': .*{cause}.*--allow-failures 1"):
        collect(["a", "b"], api.engine)
    assert not Path("arm.csv").exists()
    result = collect(["a", "b"], api.engine, allow_failures=1)
    assert ([failure.query for failure in result.failed], {*read_arm("arm.csv")["query"]}) == (["b"], {"a"})
    assert asked(api).count("a") == 1


def test_a_last_search_that_is_always_turned_away_can_be_left_out(api):
    failing(api, "b", (503, ""))
    assert collect(["a", "b"], api.engine, concurrency=1, patience=0.02, allow_failures=1).searches == 1


def test_a_slow_answer_is_a_failure(api):
    api.answer = lambda _: time.sleep(0.2)
    with pytest.raises(InputError, match=r"no answer in 0.02 s"):
        collect(["a"], api.engine, timeout=0.02)


@pytest.mark.parametrize(("answer", "most"), [((401, "who?"), 2), ((404, "no such index"), 100), ((503, ""), 20)])
def test_an_engine_that_answers_nothing_is_left_alone_and_the_old_arm_stays(api, answer, most):
    Path("arm.csv").write_text("query,rank,item_id\nyesterday,1,a\n")
    api.answer = lambda _: answer
    with pytest.raises(InputError, match=f"(?s)stopped asking 127.0.0.1.*HTTP {answer[0]}") as raised:
        collect(list(map(str, range(1000))), api.engine, concurrency=1, rate=200, patience=0.05)
    assert isinstance(raised.value, ServiceUnavailable) == (answer[0] == 503)
    assert len(api.requests) <= most
    assert Path("arm.csv").read_text() == "query,rank,item_id\nyesterday,1,a\n"


def test_a_wrong_address_fails_without_waiting_for_a_restart(api, capsys):
    api.shutdown()
    api.server_close()
    with pytest.raises(ServiceUnavailable, match="no connection"):
        collect(["a"], api.engine, patience=30)
    assert "Trying again" not in capsys.readouterr().err


def test_an_outage_is_waited_out_and_missing_shards_are_no_answer(api):
    failing(api, "b", *[None] * 4, {"results": ["half"], "_shards": {"total": 2, "successful": 1, "failed": 0}}, "ok")
    assert collect(["a", "b"], api.engine, concurrency=1).arm["item_id"].to_list() == ["a-1", "a-2", "b-1", "b-2"]


def test_killed_midway_it_resumes(api):
    Path("queries.txt").write_text("\n".join("abcdef"))
    Path("engine.json").write_text(json.dumps(api.engine))
    words = ["collect", "queries.txt", "--engine", "engine.json", "--out", "arm.csv", "--concurrency", "1"]
    usual = api.answer
    api.answer = lambda request: process.kill() if request.params["q"] == "e" else usual(request)
    process = subprocess.Popen([sys.executable, "-m", "relgauge", *words])
    assert process.wait(60) == -9
    (kept,) = Path(os.environ["RELGAUGE_HOME"]).glob("collect/*")
    kept.write_bytes(kept.read_bytes()[:-5])
    api.answer, api.requests = usual, []
    assert main(words) == 0
    assert read_arm("arm.csv")["item_id"].to_list() == [f"{query}-{rank}" for query in "abcdef" for rank in (1, 2)]
    assert {"e", "f"} < {*asked(api)} <= {*"cdef"}


def test_ctrl_c_does_not_wait_for_a_silent_engine(api):
    Path("queries.txt").write_text("hat")
    Path("engine.json").write_text(json.dumps(api.engine))
    answered = threading.Event()

    def interrupt(_):
        time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        answered.wait(60)

    api.answer = interrupt
    words = ["collect", "queries.txt", "--engine", "engine.json", "--out", "arm.csv", "--timeout", "100"]
    # A shell's background job, as CI may be, starts with Ctrl-C ignored.
    restore = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = subprocess.Popen([sys.executable, "-m", "relgauge", *words], preexec_fn=restore)
    assert process.wait(30) == 130
    answered.set()


@pytest.mark.parametrize("change", ["fresh", "out", "k", "request", "setting", "a day", "finished"])
def test_old_answers_are_not_reused_for_another_job(api, change, monkeypatch):
    monkeypatch.setenv("RANKER", "old")
    engine = api.engine | {"headers": {"X-Ranker": "${RANKER}"}}
    failing(api, "b", (400, ""), "ok")
    if change == "finished":
        collect(["a", "b"], engine, allow_failures=1)
    else:
        with pytest.raises(InputError):
            collect(["a", "b"], engine)
    monkeypatch.setenv("RANKER", "new" if change == "setting" else "old")
    monkeypatch.setattr(journal, "KEPT_SECONDS", 0 if change == "a day" else 60)
    options = {"fresh": {"fresh": True}, "out": {"out": "other.csv"}, "k": {"k": 3}}.get(change, {})
    assert collect(["a", "b"], engine | {"params": {"v": 2}} if change == "request" else engine, **options).resumed == 0


def test_concurrency_is_reached_and_not_passed(api):
    together, usual, active, peaks = threading.Barrier(3, timeout=30), api.answer, set(), []

    def answer(request):
        active.add(request.params["q"])
        together.wait()
        peaks.append(len(active))
        active.remove(request.params["q"])
        return usual(request)

    api.answer = answer
    collect(list("abcdefghi"), api.engine, concurrency=3)
    assert max(peaks) == 3


def test_the_rate_and_retry_after_are_kept(api):
    started = time.monotonic()
    collect(list("abcdefghi"), api.engine, rate=40)
    assert api.requests[-1].time - started >= 8 / 40
    api.requests.clear()
    failing(api, "a", (429, "", {"Retry-After": "0.3"}), "ok")
    collect(["a"], api.engine)
    assert [later.time - earlier.time >= 0.3 for earlier, later in pairwise(api.requests)] == [True]


def test_no_cookie_passes_from_one_search_to_the_next(api):
    api.answer = lambda _: (200, {"results": []}, {"Set-Cookie": "bucket=treatment"})
    collect(["a", "b"], api.engine, concurrency=1)
    assert [request.headers["cookie"] for request in api.requests] == [None, None]


def test_secrets_reach_the_engine_and_nothing_else(api, monkeypatch, capsys, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("SHOP_KEY", "hush/hush+1")
    monkeypatch.setenv("SHOP_PASSWORD", "hush-too")
    engine = api.engine | {"params": {"key": "${SHOP_KEY}"}, "username": "ann", "password": "${SHOP_PASSWORD}"}

    def echo(request):
        if request.params["q"] == "hat":
            return {"results": [{"id": 1, "image": f"https://cdn.example/1.jpg?key={request.params['key']}"}]}
        return 403, f"{request.params} with {request.headers['authorization']} is refused"

    api.answer = echo
    with pytest.raises(InputError) as raised:
        collect(["hat", "${SHOP_KEY}"], engine, items="items.csv")
    unfinished = [file.read_text() for file in tmp_path.rglob("*") if file.is_file()]
    result = collect(["hat", "${SHOP_KEY}"], engine, items="items.csv", allow_failures=1)
    written = [str(raised.value), *unfinished, result.to_json(), *capsys.readouterr(), caplog.text]
    written += [file.read_text() for file in tmp_path.rglob("*") if file.is_file()]
    assert (api.requests[0].params["key"], api.requests[0].headers["authorization"]) == (
        "hush/hush+1",
        "Basic YW5uOmh1c2gtdG9v",
    )
    assert "${SHOP_KEY}" in asked(api)
    assert not [text for text in written if "hush" in text or "YW5u" in text]
