"""The labelling page, in Chromium."""

import json
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import polars as pl
import pytest

import relgauge
from relgauge import InputError, annotate
from relgauge.analysis.run import open_run
from relgauge.auditing.answers import read_answers
from relgauge.auditing.sheet import audit_pairs
from relgauge.web.server import access_token

SCRIPT = "<script>alert(1)</script><img src=x onerror=alert(2)>"
TOKEN = "a-token-for-these-tests"
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True}
GUIDELINE = f"Judge it {SCRIPT}\n3: Perfect. It answers.\n2: Good\n1: Related\n0: Irrelevant"


@pytest.fixture
def pairs(shop):
    shop({f"{SCRIPT} {n}": ("abc", "dcb") for n in range(20)})
    relgauge.audit("run", size=8)
    return audit_pairs(open_run("run"))


@pytest.fixture
def start_process():
    """Starts the real command, and gives its process and its link."""
    processes = []

    def start(port=0):
        command = [sys.executable, "-m", "relgauge", "annotate", "run", "--port", str(port), "--json"]
        processes.append(process := subprocess.Popen(command, stdout=-1, stderr=subprocess.PIPE, text=True))
        return process, next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def sign_in(page, link, name="rater 1"):
    page.goto(link)
    page.locator("#name").fill(name)
    press(page, "Enter")
    return page


def press(page, key):
    page.keyboard.press(key)
    settle(page)


def settle(page):
    page.wait_for_selector("body[aria-busy=false]")


def grade(page, keys):
    for key in keys:
        press(page, key)


def on_screen(page):
    page.wait_for_selector("#task:visible")
    return page.locator("#query").inner_text(), page.locator("#title").inner_text().removeprefix("Item ")


def saved():
    return read_answers(open_run("run"))["label"].to_list()


def test_label_by_keyboard_through_a_reload_and_a_kill(pairs, start_process, new_page, check_page):
    wanted = pairs.select("query", "item_id").rows()
    process, link = start_process()
    page = sign_in(new_page(), link)
    assert on_screen(page) == wanted[0]
    assert page.locator("main script:not([src]), [onerror]").count() == 0
    assert page.locator("#picture img").evaluate("image => image.naturalWidth") == 40
    grade(page, "5s2")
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
    check_page(page)

    process, _ = start_process(httpx.URL(link).port)
    grade(page, "41111")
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


def test_two_raters_of_one_name_with_a_token(pairs, start, new_page, check_page, monkeypatch):
    monkeypatch.setenv("RELGAUGE_TOKEN", TOKEN)
    wanted, link = pairs.select("query", "item_id").rows(), start(annotate, "run").link
    desktop, loaded = new_page(), []
    desktop.on("request", lambda sent: sent.url.endswith("/card") and loaded.append(sent.post_data_json["pair"]))
    desktop.goto(link)
    assert "whole link" in desktop.locator("#trouble:visible").inner_text()
    sign_in(desktop, f"{link}#token={TOKEN}", "Sam")
    phone = sign_in(new_page(**PHONE), f"{link}#token={TOKEN}", "sam")
    assert phone.locator("#same-name h1").inner_text() == "Are you the same Sam?"
    check_page(phone)
    press(phone, "Enter")  # the safe answer has the focus
    assert (on_screen(desktop), on_screen(phone)) == (wanted[0], wanted[2])
    press(desktop, "Control+1")
    assert loaded == pairs["pair"][:2].to_list()  # the next one too, before it is needed

    phone.locator("[data-label='4']").tap()
    settle(phone)
    press(phone, "Enter")
    for _ in range(2):  # a key that is held repeats
        desktop.keyboard.down("1")
        settle(desktop)
    assert read_answers(open_run("run")).rows() == [(pairs["pair"][2], "Sam (2)", 4), (pairs["pair"][0], "Sam", 1)]


def test_a_double_tap_grades_one_pair_and_undo_follows_a_lost_reply(pairs, start, new_page):
    wanted, page = pairs.select("query", "item_id").rows(), new_page(**PHONE)
    page.clock.install()
    sign_in(page, start(annotate, "run").link)
    # With the clock stopped, the second tap comes just after the next pair appears, however slow the machine is.
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    place = page.locator("[data-label='5']").bounding_box()
    page.touchscreen.tap(place["x"] + 9, place["y"] + 9)
    page.get_by_text("1 of 8 answered").wait_for()
    page.clock.run_for(300)
    page.touchscreen.tap(place["x"] + 9, place["y"] + 9)
    page.clock.resume()
    settle(page)
    assert (saved(), on_screen(page)) == ([5], wanted[1])

    page.route("**/answer", lambda route: (route.fetch(), route.abort()))
    press(page, "2")
    assert (saved(), page.locator("#trouble").is_visible()) == ([5, 2], True)
    page.unroute("**/answer")
    press(page, "u")
    assert (saved(), on_screen(page)) == ([5], wanted[1])


def test_any_pairs_on_a_scale_of_words_with_overlap(start, new_page, check_page):
    arm = pl.DataFrame({"query": "101", "rank": [1, 2, 3], "item_id": list("abc")})
    items = pl.DataFrame(
        {"item_id": list("abc"), "title": [f"Item {i}" for i in "abc"], "size": 42, "description": "Long. " * 900}
    )
    options = {"items": items, "out": "labels.csv", "scale": "bad,fair,good", "k": 2, "overlap": "100%"}
    with pytest.raises(InputError, match="--queries"):
        start(annotate, arm, **options)
    texts = pl.DataFrame({"id": ["101"], "text": ["red boots"]})
    server = start(annotate, arm, queries=texts, **options)
    phone = new_page(**PHONE)
    phone.goto(server.link)
    settle(phone)
    check_page(phone)
    sign_in(phone, server.link)
    assert on_screen(phone)[0] == "red boots"
    assert phone.locator("#attributes dd").all_inner_texts() == ["42"]
    assert phone.locator("#grades b").all_text_contents() == ["bad", "fair", "good"]
    controls = phone.locator("#controls").bounding_box()
    assert controls["y"] + controls["height"] <= 640
    check_page(phone)

    for page, keys in (
        (phone, {"a": "3", "b": "1"}),
        (sign_in(new_page(), server.link, "rater 2"), {"a": "3", "b": "2"}),
    ):
        for _ in keys:
            press(page, keys[on_screen(page)[1]])
    assert page.locator("#agreement dd").all_inner_texts()[:3] == ["2", "50%", "100%"]
    check_page(page)
    result = server.stop()
    assert (result.answered, result.agreement.pairs, result.agreement.accuracy) == (2, 2, 0.5)
    assert "agree exactly 50%" in " ".join(result.summary().split())
    # The table states its scale: a is 5, and b the mean of 1 and 3.
    scored = relgauge.evaluate(arm, labels="labels.csv", queries=texts, k=2)
    assert scored.labels.sort("item_id").select("item_id", "label").rows() == [("a", 5), ("b", 2)]


def test_a_guideline_on_0_to_3_gets_four_buttons_and_counts_on_that_scale(pairs, start, new_page):
    Path("guideline.txt").write_text(GUIDELINE)
    with pytest.raises(InputError, match="describes the scale 0-3"):
        start(annotate, "run", guideline="guideline.txt", scale="1-5")
    server = start(annotate, "run", guideline="guideline.txt")
    page = sign_in(new_page(), server.link)
    assert page.locator("#grades button").all_text_contents() == ["0Irrelevant", "1Related", "2Good", "3Perfect"]
    assert SCRIPT in page.locator("#guideline").inner_text()
    grade(page, "5301")
    assert saved() == pytest.approx([5, 1, 7 / 3])
    server.stop()
    with pytest.raises(InputError, match="are on the scale 0-3, not 1-5"):
        start(annotate, "run", scale="1-5")


def test_a_slow_picture_holds_up_nothing(pairs, start, new_page):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        images = [f"http://127.0.0.1:{silent.getsockname()[1]}/{letter}.png" for letter in "abcd"]
        items = pl.DataFrame({"item_id": list("abcd"), "title": [f"Item {i}" for i in "abcd"], "image": images})
        page = sign_in(new_page(), start(annotate, "run", items=items).link)
        grade(page, "12u3")
        assert (saved(), page.locator("#picture").inner_text()) == ([1, 3], "Loading the picture…")
    page.get_by_text("The picture could not be loaded").wait_for()


def test_raters_are_told_to_stop_once_the_verdict_is_settled(shop, start, new_page):
    shop({f"query {n}": ("abc", "dcb") for n in range(200)})
    relgauge.audit("run", size=800)
    Path("relgauge.toml").write_text('k = 3\nuntil = "verdict"')  # k is for other commands
    page = sign_in(new_page(), start(annotate, "run").link)
    assert "not settled yet" in page.locator("#stopping").inner_text()
    grades = pl.col("item_id").replace_strict({"a": 5, "b": 4, "c": 2, "d": 1})
    audit_pairs(open_run("run")).head(600).with_columns(label=grades).write_csv("run/audit.csv")
    page.reload()
    page.wait_for_selector("#finished:visible")
    assert re.fullmatch(r"Raters can stop: .* settle the verdict\.", page.locator("#stopping").inner_text())
    assert relgauge.correct("run").verdict == "harmed"


def test_answers_of_0_2_still_count(start):
    shutil.copytree(Path(__file__).parents[1] / "released/0.2/run", "run")
    before = read_answers(open_run("run"))
    result = start(annotate, "run").stop()
    assert (result.answered, result.scale) == (before["pair"].n_unique(), "1-5")
    assert pl.read_csv("run/human.csv")["label"].to_list() == before["label"].drop_nulls().to_list() != []


def test_the_server_refuses_strangers_and_tells_raters_nothing_of_the_run(pairs, start):
    sheet = pl.read_csv("run/audit.csv", infer_schema=False)
    sheet.with_columns(label=pl.Series(["4"] + [None] * 7)).write_csv("run/audit.csv")
    with httpx.Client(base_url=start(annotate, "run").link, trust_env=False) as client:
        identity = client.post("/start").json()["identity"]
        answer = {"identity": identity, "rater": "x", "device": "1", "pair": pairs["pair"][1], "label": 1}
        assert client.post("/join", json=answer).json()["next_pairs"] == pairs["pair"][1:3].to_list()
        assert set(client.post("/card", json=answer).json()) == {"query", "market", "text", "has_picture"}
        paths = ("/a.png", "/labels.csv", "/state/run.json", "/%2e%2e/a.png", "/static/%2e%2e/server.py")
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
            (400, client.post("/picture", json=answer | {"pair": str(Path("a.png").absolute())})),
            *((404, client.get(path)) for path in paths),
        ]
    assert [response.status_code for _, response in refused] == [status for status, _ in refused]
    assert saved() == []
    with pytest.raises(InputError, match="another `relgauge annotate`"):
        start(annotate, "run")


def test_any_address_but_loopback_gets_a_token():
    assert [access_token(host) for host in ("127.0.0.1", "localhost", "::1")] == [None] * 3
    assert len({access_token(host) for host in ("0.0.0.0", "::", "", "shop.test")} - {None}) == 4


def test_what_cannot_be_labelled_is_refused_with_the_way_on(shop, start):
    shop({f"query {n}": ("abc", "dcb") for n in range(20)}, items=None)
    with pytest.raises(InputError, match="relgauge audit"):
        start(annotate, "run")
    relgauge.audit("run", size=20)
    on_two_hosts = {"item_id": list("abcd"), "image": ["http://127.0.0.1:1/a", "http://localhost:1/b"] * 2}
    Path("pairs.csv").write_text("query,item_id\nboots,a\n")
    Path("theirs.csv").write_text("query,item_id,label\nboots,a,5\n")
    for source, options, message in (
        ("run", {}, "give --items"),
        ("run", {"items": pl.DataFrame({"item_id": ["z"], "title": ["Zip"]})}, "none of the items"),
        ("run", {"items": pl.DataFrame(on_two_hosts), "headers": ["Authorization: secret"]}, "2 hosts"),
        ("run", {"size": 5}, "applies to a table of pairs"),
        ("pairs.csv", {}, "--out labels.csv"),
        ("pairs.csv", {"out": "theirs.csv"}, "was not written by `annotate`"),
        ("pairs.csv", {"out": "new.csv"}, "Give --items"),
        ("pairs.csv", {"out": "new.csv", "scale": "0-100"}, "at most 11 levels"),
    ):
        with pytest.raises(InputError, match=message):
            start(annotate, source, **options)
