import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import polars as pl
import pytest

import relgauge
from relgauge.analysis.run import open_run
from relgauge.auditing.answers import read_answers
from relgauge.auditing.sheet import audit_pairs
from relgauge.web.server import access_token

SCRIPT = "<script>alert(1)</script><img src=x onerror=alert(2)>"
TOKEN = "a-token-for-these-tests"


@pytest.fixture
def pairs(shop):
    shop({f"{SCRIPT} {n}": ("abc", "dcb") for n in range(20)}, suffix=SCRIPT)
    relgauge.audit("run", size=8)
    return audit_pairs(open_run("run"))


@pytest.fixture
def serve():
    """Starts the real command, and gives its process and its link."""
    processes = []

    def start(port=0, **environment):
        command = [sys.executable, "-m", "relgauge", "annotate", "run", "--port", str(port), "--json"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(process := subprocess.Popen(command, env=os.environ | environment, **pipes))
        return process, next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def sign_in(page, link, name):
    page.goto(link)
    page.locator("#name").fill(name)
    press(page, "Enter")
    return page


def press(page, key):
    page.keyboard.press(key)
    page.wait_for_selector("body[aria-busy=false]")


def on_screen(page):
    page.wait_for_selector("#task:visible")
    return page.locator("#query").inner_text(), page.locator("#title").inner_text().removeprefix("Item ") + SCRIPT


def saved():
    return read_answers(open_run("run"))["label"].to_list()


def test_label_by_keyboard_through_a_reload_and_a_kill(pairs, serve, new_page):
    wanted = pairs.select("query", "item_id").rows()
    process, link = serve()
    page = sign_in(new_page(), link, "rater 1")
    assert on_screen(page) == wanted[0]
    assert page.locator("main script:not([src]), [onerror]").count() == 0
    assert page.locator("#picture img").evaluate("image => image.naturalWidth") == 40
    for key in "5s2":
        press(page, key)
    assert (saved(), on_screen(page)) == ([5, None, 2], wanted[3])

    page.reload()
    assert on_screen(page) == wanted[3]
    press(page, "u")
    assert (saved(), on_screen(page)) == ([5, None], wanted[2])
    press(page, "3")

    process.kill()
    process.wait()
    press(page, "4")
    assert page.locator("#trouble").inner_text().startswith("Not confirmed")
    assert (saved(), on_screen(page)) == ([5, None, 3], wanted[3])

    process, _ = serve(httpx.URL(link).port)
    for key in "41111":
        press(page, key)
    assert page.locator("#finished").is_visible()
    assert page.locator("#trouble").is_hidden()
    page.locator("#reopen").click()
    assert on_screen(page) == wanted[1]
    press(page, "2")

    process.send_signal(signal.SIGINT)
    summary = json.loads(process.communicate()[0])
    assert (process.returncode, summary["answered"], summary["raters"]) == (0, 8, {"rater 1": 8})
    corrected = relgauge.correct("run")
    assert corrected.human_labels + corrected.human_labels_waiting == 8
    assert relgauge.validate("run/human.csv", judged=["run/labels.csv"]).judges[0].pairs == 8
    human = pl.read_csv("run/human.csv")
    assert {row[:2]: row[2] for row in human.iter_rows()} == dict(zip(wanted, [5, 2, 3, 4, 1, 1, 1, 1], strict=True))


def test_two_raters_with_a_token_and_one_on_a_phone(pairs, serve, new_page):
    wanted = pairs.select("query", "item_id").rows()
    _, link = serve(RELGAUGE_TOKEN=TOKEN)
    desktop, loaded = new_page(), []
    desktop.on("request", lambda sent: sent.url.endswith("/card") and loaded.append(sent.post_data_json["pair"]))
    desktop.goto(link.partition("#")[0])
    assert "whole link" in desktop.locator("#trouble:visible").inner_text()
    sign_in(desktop, link, "rater 1")
    phone = sign_in(new_page(viewport={"width": 360, "height": 640}, has_touch=True), link, "rater 2")
    assert (on_screen(desktop), on_screen(phone)) == (wanted[0], wanted[2])
    press(desktop, "Control+1")
    assert loaded == pairs["pair"][:2].to_list()  # the next one too, before it is needed

    button = phone.locator("[data-label='4']")
    assert phone.evaluate("document.documentElement.scrollWidth") == 360
    assert button.bounding_box()["y"] + button.bounding_box()["height"] < 640
    button.tap()
    phone.wait_for_selector("body[aria-busy=false]")
    press(phone, "Enter")
    desktop.keyboard.down("1")
    desktop.wait_for_selector("body[aria-busy=false]")
    desktop.keyboard.down("1")  # a key that is held repeats
    desktop.wait_for_selector("body[aria-busy=false]")
    assert read_answers(open_run("run")).rows() == [(pairs["pair"][2], "rater 2", 4), (pairs["pair"][0], "rater 1", 1)]


def test_the_server_refuses_strangers_and_tells_raters_nothing_of_the_run(pairs, serve):
    sheet = pl.read_csv("run/audit.csv", infer_schema=False)
    sheet.with_columns(label=pl.Series(["4"] + [None] * 7)).write_csv("run/audit.csv")
    _, link = serve()
    assert link.startswith("http://127.0.0.1:")
    with httpx.Client(base_url=link, trust_env=False) as client:
        identity = client.post("/start").json()["identity"]
        answer = {"identity": identity, "rater": "x", "device": "1", "pair": pairs["pair"][1], "label": 1}
        assert client.post("/join", json=answer).json()["next_pairs"] == pairs["pair"][1:3].to_list()
        assert set(client.post("/card", json=answer).json()) == {"query", "market", "text", "has_picture"}
        refused = [
            (403, client.get("/", headers={"Host": "shop.test"})),
            (403, client.post("/answer", json=answer, headers={"Host": "localhost.shop.test"})),
            (403, client.post("/answer", json=answer, headers={"Origin": "http://shop.test"})),
            (403, client.post("/answer", json=answer, headers={"Origin": "null"})),
            (415, client.post("/answer", content=json.dumps(answer), headers={"Content-Type": "text/plain"})),
            (400, client.post("/answer", json=answer | {"label": "1"})),
            (400, client.post("/answer", json=[answer])),
            (409, client.post("/answer", json=answer | {"identity": "another"})),
            (413, client.post("/answer", json=answer | {"rater": "x" * 70_000})),
            (400, client.post("/card", json=answer | {"pair": str(Path("a.png").absolute())})),
            *((404, client.get(path)) for path in ("/a.png", "/labels.csv", "/state/run.json", "/%2e%2e/a.png")),
        ]
    assert [response.status_code for _, response in refused] == [status for status, _ in refused]
    assert saved() == []
    with pytest.raises(relgauge.InputError, match="another `relgauge annotate`"):
        relgauge.annotate("run", port=0)


def test_any_address_but_loopback_gets_a_token():
    assert [access_token(host) for host in ("127.0.0.1", "localhost", "::1")] == [None] * 3
    assert len({access_token(host) for host in ("0.0.0.0", "::", "", "shop.test")} - {None}) == 4


def test_what_cannot_be_labelled_is_refused_with_the_way_on(shop):
    shop({f"query {n}": ("abc", "dcb") for n in range(20)}, items=None)
    with pytest.raises(relgauge.InputError, match="relgauge audit"):
        relgauge.annotate("run", port=0)
    relgauge.audit("run", size=20)
    on_two_hosts = {"item_id": list("abcd"), "image": ["http://127.0.0.1:1/a", "http://localhost:1/b"] * 2}
    for options, message in (
        ({}, "give --items"),
        ({"items": pl.DataFrame({"item_id": ["z"], "title": ["Zip"]})}, "none of the items"),
        ({"items": pl.DataFrame(on_two_hosts), "headers": ["Authorization: secret"]}, "2 hosts"),
    ):
        with pytest.raises(relgauge.InputError, match=message):
            relgauge.annotate("run", port=0, **options)
