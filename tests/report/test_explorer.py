"""The explorer, in Chromium."""

import shutil
from pathlib import Path

import httpx
import polars as pl
import pytest
from bs4 import BeautifulSoup

import relgauge
from relgauge import InputError, view
from relgauge.analysis.run import open_run
from relgauge.auditing.sheet import audit_pairs
from relgauge.tables.labels import read_labels

HOSTILE = """<script>alert(1)</script><img src=x onerror=alert(2)>"' {{ 7*7 }} &query=a#b%"""
LISTS = {"worst": ("abc", "dca"), "Café worse": ("abc", "bac"), "same": ("abc", "abc"), "better": ("dc", "abc")}
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True}


def visit(page, link):
    page.goto(link)
    return settle(page)


def settle(page):
    page.wait_for_selector("body[aria-busy=false]")
    return page


def press(page, key):
    page.keyboard.press(key)
    settle(page)


def listed(page):
    return settle(page).locator("#queries .words > bdi").all_inner_texts()


def marks(page):
    return [text.removeprefix("Grade ") for text in texts(BeautifulSoup(page.content(), "html.parser"), ".marks")]


def part(link, name, state=""):
    """One part of the page as the server renders it, which needs no browser."""
    reply = httpx.post(f"{link}parts", json={"view": state, "parts": [name]}, trust_env=False)
    return BeautifulSoup(reply.raise_for_status().json()[name], "html.parser")


def texts(html, selector):
    return [" ".join(found.get_text(" ").split()) for found in html.select(selector)]


def test_search_sort_filter_and_open_by_keyboard_with_no_network(shop, start, new_page, check_page):
    kinds = pl.DataFrame({"query": list(LISTS), "kind": ["shoes", "drinks", "shoes", "shoes"]})
    shop(LISTS, segments=kinds, log=pl.DataFrame({"query": list(LISTS), "count": [10, 1000, 30, 20]}))
    link, page, requests = start(view, "run").link, new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    assert listed(visit(page, link)) == ["Café worse", "worst", "same", "better"]
    check_page(page)
    for sort, order in (
        ("loss", ["worst", "Café worse", "same", "better"]),
        ("traffic", ["Café worse", "same", "better", "worst"]),
    ):
        page.select_option("[name=sort]", sort)
        assert listed(page) == order
    page.select_option("[name='in.kind']", "shoes")
    assert listed(page) == ["same", "better", "worst"]
    page.select_option("[name='in.kind']", "")
    page.locator("#detail").focus()

    press(page, "/")
    page.keyboard.type("WORS cafe")
    assert listed(page) == ["Café worse"]
    page.locator("#search").fill("wors")
    page.keyboard.press("Enter")
    page.wait_for_selector("#detail:focus h1:text-is('Café worse'), #detail:focus h1 :text-is('Café worse')")
    press(page, "j")
    assert page.locator("#detail h1").inner_text() == "worst"
    assert marks(page) == ["5 → #3", "4 out", "2 → #2", "1 new", "2 ▲1", "5 ▼2"]
    assert page.locator("#detail .title").all_text_contents() == [f"Item {letter}" for letter in "abcdca"]
    page.wait_for_function("() => document.querySelectorAll('#detail img').length === 6")
    page.locator("[data-layout=rows]").click()
    page.wait_for_selector(".rows > svg path", state="attached")
    assert page.locator(".rows > svg path").count() == 2
    check_page(page)

    copy = visit(new_page(), page.url)
    assert (listed(copy), marks(copy), copy.input_value("#search")) == (listed(page), marks(page), "wors")
    page.go_back()
    page.wait_for_selector("#detail h1 :text-is('Café worse')")
    assert all(url.startswith((link, "blob:", "data:")) for url in requests)


def test_a_grade_that_is_set_is_kept_and_shown_and_counts_in_nothing(shop, start, new_page, check_page):
    before = shop({f"query {n}": ("abc", "dcb") for n in range(20)})
    relgauge.audit("run", size=80)
    files = {path: path.read_bytes() for path in Path("run").glob("*.*")}
    server = start(view, "run")
    page = visit(new_page(), f"{server.link}#query=query+3")
    for item, label in (("b", 1), ("d", 5)):
        control = page.locator(f".result[title={item}] .override").last
        control.locator("summary").press("Enter")
        if item == "b":
            check_page(page)
        control.locator(f"[data-label='{label}']").press("Enter")
        control.get_by_text("Set here").wait_for()
    assert page.locator(".override .chip").all_inner_texts() == ["1", "5", "1"]  # b is in both lists
    control.locator("summary").click()
    control.get_by_text("Remove").click()
    control.get_by_text("Set grade").wait_for()
    assert server.stop().overrides == 1

    link = start(view, "run").link
    assert texts(part(link, "queries", "show=overridden"), ".words > bdi") == ["query 3"]
    assert texts(part(link, "detail", "query=query+3"), ".override .chip") == ["1", "1"]
    assert read_labels("run/overrides.csv", for_training=True).rows() == [("query 3", "b", 1, True)]
    assert all(path.read_bytes() == content for path, content in files.items())
    for refused in (
        lambda: shop(LISTS, labels=[before.labels.select("query", "item_id", "label"), "run/overrides.csv"], out=None),
        lambda: relgauge.validate("run/overrides.csv", judged=["run/labels.csv"]),
        lambda: relgauge.correct("run", human="run/overrides.csv"),
    ):
        with pytest.raises(InputError, match="set in the explorer"):
            refused()
    with pytest.raises(InputError, match="not yet labelled"):
        relgauge.correct("run")


def test_on_a_phone_users_text_stays_text_and_each_list_has_the_screen(shop, start, new_page, check_page):
    lists = {f"{HOSTILE} {query}": arms for query, arms in LISTS.items()}
    long_text = "Words and more words. " * 100 + "The end."
    items = pl.DataFrame({"item_id": [i + HOSTILE for i in "abcd"], "title": "&lt;b&gt;Bold", "description": long_text})
    shop(lists, suffix=HOSTILE, items=items, segments=pl.DataFrame({"query": list(lists), "<b>kind": HOSTILE}))
    page = visit(new_page(**PHONE), start(view, "run").link)
    check_page(page)
    page.locator("#filters select").last.select_option(HOSTILE)
    assert len(listed(page)) == 4
    page.locator("#queries li a").first.tap()
    settle(page).reload()
    assert settle(page).locator("#detail h1").inner_text() == f"{HOSTILE} worst"
    assert page.locator("main script:not([src]), [onerror], .title b").count() == 0
    assert page.locator("#browser").is_hidden()
    assert page.locator(".marks .chip:visible").all_inner_texts() == ["1", "2", "5"]
    page.get_by_role("button", name="Control").tap()
    assert page.locator(".marks .chip:visible").all_inner_texts() == ["5", "4", "2"]
    check_page(page)
    page.locator("#unfold").tap()
    assert page.locator(".whole dd:visible").all_inner_texts() == [long_text] * 3
    page.locator(".back").tap()
    page.wait_for_selector("#browser:visible")


def test_an_evaluation_sets_any_two_rankers_side_by_side(shop, start, new_page, check_page):
    labels = shop({f"query {n}": ("abc", "dcb") for n in range(9)}).labels.select("query", "item_id", "label")
    for name, order in {"weak": "dcb", "best": "abc", "middle": "bac"}.items():
        ranks = pl.col("item_id").replace_strict({item: rank for rank, item in enumerate(order, 1)}, default=None)
        labels.select("query", "item_id", rank=ranks).drop_nulls().write_csv(f"{name}.csv")
    relgauge.evaluate("weak.csv", "best.csv", "middle.csv", labels=labels, metrics=["nDCG@3", "P@2"], out="board")
    page = visit(new_page(), start(view, "board").link)
    assert page.locator(".standings bdi").all_inner_texts() == ["best", "middle", "weak"]
    check_page(page)
    page.locator(".standings").get_by_text("weak").click()
    page.get_by_text("weak against best").wait_for()
    page.select_option("[name=metric]", "P@2")
    settle(page).locator("#detail").focus()
    press(page, "j")
    assert page.locator(".arm-name").all_inner_texts() == ["best", "weak"]
    assert page.locator(".score").inner_text().split() == ["P@2", "1.000", "→", "0.000", "-1.000"]

    relgauge.evaluate("middle.csv", labels=labels, metrics=["P@3"], out="one")
    link = start(view, "one").link
    assert texts(part(link, "detail"), "dt + dd") == ["0.667"]
    assert texts(part(link, "detail", "query=query+1"), ".marks .chip") == ["4", "5", "2"]


def test_a_query_shows_all_k_results_with_reasons_and_peoples_labels(start):
    control = pl.DataFrame({"query": "7", "rank": range(1, 61), "item_id": [f"i{n}" for n in range(60)]})
    judged = control.select(
        "query", "item_id", label=5, p1=0, p2=0, p3=0, p4=0, p5=1, reason="It is " + pl.col("item_id")
    )
    words = pl.DataFrame({"id": ["7"], "text": ["red boots"]})
    treatment = control.with_columns(rank=61 - pl.col("rank"))
    relgauge.compare(control, treatment, judged=judged, queries=words, k=60, out="run")
    people = pl.DataFrame({"query": "7", "item_id": "i59", "label": [0, 1], "rater": ["r1", "r2"]})
    link = start(view, "run", human=people, scale="0-3").link
    query = part(link, "detail", "query=7")
    assert (texts(query, "h1"), len(query.select(".result"))) == (["red boots"], 120)
    assert texts(query, ".arm + .arm .reason bdi")[:2] == ["It is i59", "It is i58"]
    assert texts(query, ".people") == ["r1 1 r2 2.3"] * 2
    for state in ("q=7", "q=boots", "q=item:i3", "show=disputed"):
        assert texts(part(link, "queries", state), ".words > bdi") == ["red boots"]
    assert not part(link, "queries", "q=item:i").select("li")
    assert texts(part(link, "detail", "query=8"), "h1") == ["This run has no such query"]


def test_the_explorer_follows_a_correction_and_never_guesses_a_direction(shop, start):
    lists = {f"query {n}": ("abc", "dcb") for n in range(150)}
    result = shop(lists, budget=100)
    link = start(view, "run").link
    assert texts(part(link, "queries"), "#found, .pages .muted") == ["150 queries", "Page 1 of 2"]
    assert len(part(link, "queries", "page=2").select("li")) == 50
    assert texts(part(link, "detail"), ".outcomes b") == [
        str(n) for n in (result.outcomes.undecided, result.outcomes.losses) if n
    ]
    assert not part(link, "queries", "show=gained").select("li")

    shop(lists)
    assert texts(part(link, "costly"), ".title")[:2] == ["Item a", "Item d"]
    relgauge.audit("run", size=200)
    reverse = pl.col("item_id").replace_strict({"a": 1, "b": 2, "c": 4, "d": 5})
    people = audit_pairs(open_run("run")).with_columns(label=reverse)
    relgauge.correct("run", human=people)
    assert texts(part(link, "header"), ".badge") == ["Improved, as corrected by people"]
    assert part(link, "detail", f"query={people['query'][0]}").select(".people")


def test_several_treatments_other_metrics_and_a_run_of_0_2_open(shop, start):
    shop({query: (*lists, lists[0]) for query, lists in LISTS.items()}, metrics=["P@1", "NoResults"])
    link = start(view, "run").link
    folders = [option["value"] for option in part(link, "header").select("[name=treatment] option")]
    changes = [texts(part(link, "queries", f"treatment={folder}&metric=P@1"), ".badge") for folder in folders]
    assert changes == [["-1.000", "0", "0", "+1.000"], ["0"] * 4]
    assert texts(part(link, "header"), "[name=metric] option") == ["sDCG@3", "P@1", "1 - NoResults"]
    shutil.copytree(Path(__file__).parents[1] / "released/0.2/run", "old")
    link = start(view, "old").link
    assert part(link, "detail").select(".zoned")
    assert part(link, "detail", part(link, "queries").a["href"][1:]).select(".result .title")


def test_requests_reach_only_the_run_and_its_pictures(shop, start, monkeypatch):
    with pytest.raises(InputError, match="not a finished run"):
        start(view, "run")
    Path("secret.txt").write_text("private")
    shop(LISTS, items=pl.DataFrame({"item_id": list("abcd"), "image": ["secret.txt"] * 3 + ["d.png"]}))
    with pytest.raises(InputError, match="none of the run's items"):
        start(view, "run", items=pl.DataFrame({"item_id": ["z"], "title": ["Zip"]}))
    shop(LISTS | {"other": ("a", "b")}, out="other")
    monkeypatch.setenv("RELGAUGE_TOKEN", "sixteen-letters-long")
    with httpx.Client(base_url=start(view, "run").link, trust_env=False) as client:
        assert client.post("/parts", json={"view": "", "parts": ["queries"]}).status_code == 401
        assert "worst" not in client.get("/").text
        client.headers["Authorization"] = "Bearer sixteen-letters-long"
        assert "4 queries" in client.post("/parts", json={"view": "treatment=../other", "parts": ["queries"]}).text
        pictures = [client.post("/picture", json={"view": "", "pair": pair}) for pair in range(3)]
        assert not any(b"private" in reply.content or b"secret.txt" in reply.content for reply in pictures)
        refused = [
            client.post("/picture", json={"view": "", "pair": "secret.txt"}),
            client.post("/picture", json={"view": "", "pair": -1}),
            client.post("/parts", json={"view": "", "parts": ["overrides"]}),
            client.post("/grade", json={"view": "", "pair": 0, "id": "stale", "label": 3}),
        ]
        assert [reply.status_code for reply in refused] == [400] * 4
        assert [client.get(path).status_code for path in ("/labels.csv", "/static/%2e%2e/server.py")] == [404] * 2
    assert not Path("run/overrides.jsonl").exists()
