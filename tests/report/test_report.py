import json
import re
from pathlib import Path
from types import SimpleNamespace

import experiments
import numpy as np
import polars as pl
import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import relgauge
from relgauge.analysis.run import open_run
from relgauge.auditing.sheet import audit_pairs
from relgauge.judges.protocol import JudgeSpec
from relgauge.report.axis import Axis, Span
from relgauge.report.examples import shown_pairs
from relgauge.report.lists import item_rows
from relgauge.report.ranks import grades_by_rank
from relgauge.stats.metric import discounts

MIXED = {"worst": ("abc", "dca"), "worse": ("abc", "bac"), "same": ("abc", "abc"), "better": ("dc", "abc")}
HARMED = {f"shoes {n}": ("abc", "dcb" if n % 2 else "cba") for n in range(30)}
HOSTILE = """<script>alert(1)</script><img src=x onerror=alert(2)>"' {{ 7*7 }} </style></title>"""


def read(path="run/report.html"):
    return BeautifulSoup(Path(path).read_text(encoding="utf-8"), "html.parser")


def texts(page, selector):
    return [" ".join(found.get_text(" ").split()) for found in page.select(selector)]


def marks(example):
    """Each result's grade and move."""
    return [text.removeprefix("Grade ") for text in texts(example, ".marks")]


def correct_in_reverse(run):
    """People who prefer the items that the judge liked least."""
    relgauge.audit(run, size=100)
    labels = pl.col("item_id").replace_strict({"a": 1, "b": 2, "c": 4, "d": 5})
    return relgauge.correct(run, human=audit_pairs(open_run(run)).with_columns(label=labels))


def test_examples_come_in_order_with_grades_and_moves(shop):
    shop(MIXED)
    page = read()
    assert texts(page, ".lost h3") == ["worst", "worse"]
    assert texts(page, ".gained h3") == ["better"]
    worst = page.select_one(".lost .example")
    assert marks(worst) == ["5 → #3", "4 out", "2 → #2", "1 new", "2 ▲1", "5 ▼2"]
    assert texts(worst, ".title") == [f"Item {letter}" for letter in "abcdca"]
    assert texts(worst, ".badge") == [f"{discounts(3) @ [1 - 5, 2 - 4, 5 - 2]:+.3f}"]
    assert marks(page.select_one(".gained")) == ["1 out", "2 → #3", "5 new", "4 new", "2 ▼1"]
    assert texts(page, ".gained li.empty") == ["3 No result"]


def test_examples_are_weighed_by_traffic(shop):
    shop(MIXED, log=pl.DataFrame({"query": list(MIXED), "count": [1, 1000, 5, 5]}))
    assert texts(read(), ".lost h3") == ["worse", "worst"]


def test_a_harmed_segment_is_marked_and_gets_examples(shop):
    lists = HARMED | {f"hats {n}": ("abc", "bac") for n in range(30)} | {f"bags {n}": ("dc", "ab") for n in range(200)}
    kinds = pl.DataFrame({"query": list(lists), "kind": [query.split()[0] for query in lists]})
    result = shop(lists, segments=kinds)
    page = read()
    assert result.verdict == "improved"
    assert texts(page, ".verdict .badge") == ["Improved overall", "2 segments harmed"]
    assert texts(page, ".segment > :first-child") == ["shoes harmed", "hats harmed", "bags"]
    assert texts(page, ".lost h2") == ["Queries that lost most", "Queries that lost most in kind: hats"]


def test_grades_by_rank_add_up_to_delta(shop):
    result = shop(MIXED, log=pl.DataFrame({"query": list(MIXED), "count": [1, 2, 3, 4]}))
    grades = grades_by_rank(open_run(result))
    assert grades.control[0].shares == pytest.approx({"g1": 0.4, "g2": 0, "g3": 0, "g4": 0, "g5": 0.6, "unlabelled": 0})
    assert sum(grades.control[2].shares.values()) == pytest.approx(0.6)
    assert discounts(3) @ grades.changes == pytest.approx(result.delta)


def test_a_budget_shows_no_grade_that_it_did_not_buy(shop):
    result = shop(HARMED, budget=20)
    page, bought = read(), set(result.labels.select("query", "item_id").iter_rows())
    for example in page.select(".example"):
        for slot in example.select("li"):
            assert slot.select_one(".chip").get_text().isdigit() == ((example.h3.get_text(), slot["title"]) in bought)
    assert page.select(".example .chip.unlabelled")
    assert "not a fair sample" in texts(page, "#grades")[0]
    assert texts(page, "#grades h3") == ["Control", "Treatment"]


@pytest.mark.parametrize("budget", [60, 200, 400])
def test_under_a_budget_no_query_is_listed_the_wrong_way_and_no_estimate_as_exact(budget):
    control, treatment, labels = experiments.shop(60, k=5)
    truth = dict(relgauge.compare(control, treatment, labels=labels).per_query.select("query", "delta").iter_rows())
    result = relgauge.compare(control, treatment, labels=labels, budget=budget, out="run")
    page = read()
    assert page.select(".example")
    assert all(truth[query] > 0 for query in texts(page, ".gained h3"))
    assert all(truth[query] < 0 for query in texts(page, ".lost h3"))
    assert result.level_estimated == (f"about {result.control:.2f}" in texts(page, ".verdict dd"))


def test_with_missing_labels_what_can_be_detected_is_no_less_than_the_interval_allows():
    control, treatment, labels = experiments.shop(60, k=5)
    result = relgauge.compare(control, treatment, labels=labels.sample(fraction=0.7, seed=0), out="run")
    tiles = dict(zip(texts(read(), ".verdict dt"), texts(read(), ".verdict dt + dd"), strict=True))
    assert float(tiles.get("Can detect", "100%")[:-1]) >= 100 * min(
        result.lift - result.lift_low, result.lift_high - result.lift
    )


def test_the_page_has_the_judges_own_answer_the_advice_and_the_notices_with_no_path():
    control, treatment, labels = experiments.shop(40, k=5, noise=(1.0, 1.3))
    files = [Path(name).absolute() for name in ("bm25.csv", "hybrid.csv", "judged.csv")]
    for table, file in zip((control, treatment, labels), files, strict=True):
        table.write_csv(file)
    Path("relgauge.toml").write_text(f"judged = {json.dumps(str(files[2]))}")
    result = relgauge.compare(*files[:2], metrics=["P@3"], out=Path("run").absolute())
    page = read()
    assert texts(page, ".masthead span") == ["hybrid against bm25"]
    assert texts(page.select_one(".example"), ".arm-name") == ["Control: bm25", "Treatment: hybrid"]
    assert texts(page, ".bar-name b")[1].startswith("The judge's own answer")
    assert result.advice.text[:40] in texts(page, "#advice")[0]
    assert texts(page, "#advice .command")[0].startswith("relgauge ")
    assert "judged = judged.csv" in texts(page, "#notices li")[0]
    assert f"{result.outcomes.wins} / {result.outcomes.ties} / {result.outcomes.losses}" in texts(page, "#changes dd")
    assert texts(page, "#changes tbody td")[:2] == ["P@3", f"{result.metrics[0].control:.4f}"]
    assert not any(str(Path.cwd()) in Path("run", name).read_text("utf-8") for name in ("report.html", "summary.md"))


def test_the_item_that_cost_most_is_named_with_its_part_in_the_lift(shop):
    result = shop({f"query {n}": ("ab", "ad" if n < 20 else "ab") for n in range(30)}, k=2)
    assert texts(read(), "#costly .title") == ["Item b", "Item d"]
    assert texts(read(), "#costly li .muted") == [
        "Fell or left in 20 queries; mean grade 4",
        "Rose or entered in 20 queries; mean grade 1",
    ]
    parts = [float(text.rstrip("%")) for text in texts(read(), "#costly .badge")]
    assert sum(parts) == pytest.approx(100 * result.lift, abs=0.02)


def test_a_judge_is_asked_for_the_reasons_of_just_the_pairs_that_are_shown(shop):
    run = open_run(result := shop(HARMED))
    shown = {
        (example.h3.get_text(), slot["title"]) for example in read().select(".example") for slot in example.select("li")
    }
    assert set(run.experiment.named_pairs(shown_pairs(result, run.graded)).iter_rows()) == shown != set()


@pytest.mark.parametrize("unlabelled", ["bound", "lowest"])
def test_what_is_left_out_is_named_and_never_shown_as_a_grade(shop, unlabelled):
    labels = shop(MIXED).labels.filter((pl.col("query") != "worst") | (pl.col("item_id") != "c"))
    shop(MIXED | {"lonely": ("ab", "")}, labels=labels, unlabelled=unlabelled)
    page = read()
    assert re.search(r"'lonely'.* not in both arms.*3 pairs got no label", texts(page, "#left-out")[0])
    assert texts(page.select_one(".lost .example"), "li b") == ["5", "4", "?", "1", "?", "5"]
    assert "lonely" not in texts(page, ".example h3")
    assert "Nothing was left out" not in page.get_text()


def test_a_run_with_no_catalogue_shows_ids_and_one_with_lost_images_shows_titles(shop):
    shop(MIXED, items=None)
    assert texts(read(), ".gained li p") == ["d", "c", "a", "b", "c"]
    shop(MIXED, items=pl.DataFrame({"item_id": ["a", "b"], "title": ["Anorak", "Boot"], "image": ["gone.png", None]}))
    assert texts(read(), ".gained li p")[2:] == ["Anorak", "Boot", "c"]


@pytest.mark.parametrize("options", [{}, {"budget": 10}, {"margin": "0%"}])
def test_identical_arms_have_a_page(shop, options):
    shop({f"query {n}": ("abc", "abc") for n in range(9)}, **options)
    assert texts(read(), "h1") == ["The arms gave the same top 3 for every query."]
    assert not read().select(".example")


def test_a_personalised_log_shows_one_list_of_each_arm(shop):
    def arm(*lists):
        rows = [("boots", f"s{n}", rank, item) for n, ids in enumerate(lists) for rank, item in enumerate(ids, 1)]
        return pl.DataFrame(rows, ["query", "search_id", "rank", "item_id"], orient="row")

    labels = pl.DataFrame({"query": "boots", "item_id": list("abcd"), "label": [5, 4, 2, 1]})
    log = pl.DataFrame({"query": ["boots"], "count": [9]})
    relgauge.compare(arm("ab", "ba"), arm("cd", "dc"), labels=labels, log=log, out="run")
    assert sorted(texts(read(), ".example li p")) == list("abcd")
    assert "one list of each arm is shown" in texts(read(), ".example .tags")[0]


def test_a_blind_judge_is_shown_as_one_and_its_folder_stays_private(shop):
    judge = SimpleNamespace(batch_pairs=64, grade=lambda cases: np.eye(5)[[3 for case in cases for _ in case.queries]])
    shop(HARMED, labels=None, judge=JudgeSpec(str(Path("all-fours").absolute()), {}, lambda: judge))
    page = read()
    assert texts(page, ".badge") == ["Inconclusive", "Failed", "Not validated"]
    assert texts(page, "#judge td")[0] == "all-fours"
    assert not any(str(Path.cwd()) in Path("run", name).read_text("utf-8") for name in ("report.html", "summary.md"))


def test_several_treatments_get_an_index(shop):
    shop({query: (*lists, "abc") for query, lists in HARMED.items()})
    index = read()
    assert texts(index, "h1")[0].startswith("1 of 2 treatments passed")
    own = [read(Path("run", link["href"])) for link in index.select("h3 a")]
    assert [texts(page, ".verdict .badge") for page in own] == [["No harm"], ["Harmed"]]
    assert "1 of 2 treatments passed" in Path("run/summary.md").read_text(encoding="utf-8")
    assert len(index.select(".verdict tbody tr")) == 3

    harmed = Path("run", index.select("h3 a")[1]["href"]).parent
    for _ in range(2):  # a second correction replaces the first one's notice
        correct_in_reverse(harmed)
    assert texts(read(), "#corrections li b") == ["Improved, passed"]
    assert Path("run/summary.md").read_text(encoding="utf-8").count(f"{harmed.name}/report.html`: improved") == 1


def test_a_correction_stands_beside_the_judges_answer(shop):
    judged = shop(HARMED)
    result = correct_in_reverse("run")
    assert json.loads(Path("run/result.json").read_bytes())["corrected"]["verdict"] == "improved"
    page = read("run/corrected.html")
    assert (judged.verdict, texts(page, ".verdict .badge")) == ("harmed", ["Improved"])
    expected = [f"{delta:+.4f}" for delta in (result.delta, judged.delta, result.bias.delta)]
    assert texts(page, "#bias dt + dd") == expected
    assert "it favours control" in texts(page, "#bias")[0]
    assert texts(page, ".bar-name b") == ["Corrected by people", "The judge alone"]
    assert all(figure in Path("run/corrected.md").read_text(encoding="utf-8") for figure in expected)
    for forwarded, copy in (("report.html", "corrected.html"), ("summary.md", "corrected.md")):
        assert Path("run", forwarded).read_bytes() == Path("run", copy).read_bytes()
    shown = {(slot["title"], *texts(slot, ".people")) for slot in page.select(".corrected li:has(.people)")}
    assert shown and shown <= {("a", "People 1"), ("b", "People 2"), ("c", "People 4"), ("d", "People 5")}


def test_the_page_stays_under_10_mb():
    """Pictures that do not compress, long texts, deep lists and more segments than are shown."""
    rng, ids, queries = (
        np.random.default_rng(0),
        [f"i{n}" for n in range(400)],
        [f"{n} {'q' * 900}" for n in range(400)],
    )
    for item in ids:
        Image.fromarray(rng.integers(0, 2, (144, 144, 3), np.uint8) * 255).save(f"{item}.bmp")
    items = pl.DataFrame({"item_id": ids, "title": "<&>" * 3000, "image": [f"{item}.bmp" for item in ids]})
    rows = {"query": np.repeat(queries, 40), "rank": np.tile(np.arange(1, 41), 400)}
    arms = [pl.DataFrame(rows | {"item_id": np.ravel([rng.permutation(ids)[:40] for _ in queries])}) for _ in range(2)]
    labels = pl.concat(arms).select("query", "item_id").unique(maintain_order=True)
    labels = labels.with_columns(label=rng.integers(1, 6, labels.height))
    segments = pl.DataFrame({"query": queries} | dict.fromkeys("abcdef", queries[:200] * 2))
    relgauge.compare(*arms, labels=labels, items=items, segments=segments, k=40, out="run")
    assert Path("run/report.html").stat().st_size < 10e6
    assert "200 more are in result.json" in Path("run/report.html").read_text(encoding="utf-8")
    assert Path("run/summary.md").stat().st_size < 65_000  # the most that a pull request's comment holds


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_opens_offline_and_users_text_stays_text(shop, new_page, check_page, width):
    lists = {f"{HOSTILE} {query}": arms for query, arms in HARMED.items()}
    shop(lists, suffix=HOSTILE, segments=pl.DataFrame({"query": list(lists), "<b>kind": HOSTILE * 2}))
    page, requests = new_page(viewport={"width": width, "height": 800}, offline=True), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := Path("run/report.html").absolute().as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert page.locator("script, [onerror]").count() == 0
    assert page.locator(".lost h3").first.inner_text().startswith(HOSTILE)
    assert page.locator(".segment bdi").inner_text() == HOSTILE * 2
    assert page.locator(".segment > :first-child").evaluate("name => name.scrollWidth <= name.clientWidth")
    assert HOSTILE in page.locator(".lost li").first.get_attribute("title")
    assert page.evaluate("[...document.querySelectorAll('.example img')].map(image => image.naturalWidth)") == [40] * 30
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        ink = page.evaluate("getComputedStyle(document.querySelector('h1')).color")
        assert (int(re.search(r"\d+", ink)[0]) > 128) == (scheme == "dark")
    check_page(page)
    bar, margin, zero = (page.locator(f".zoned .{part}").bounding_box() for part in ("range", "margin", "zero"))
    assert 0 < bar["x"] < bar["x"] + bar["width"] < margin["x"] < zero["x"] < width


@pytest.mark.parametrize("pictures", [True, False])
def test_every_rank_shows_its_picture_and_title_or_its_passage(shop, new_page, pictures):
    shop(MIXED, out=None)  # for its pictures
    ids, passage = [f"i{n}" for n in range(25)], "The same opening words. " * 15
    control = pl.DataFrame({"query": "boots", "rank": range(1, 26), "item_id": ids})
    fields = {"image": "a.png", "title": ids} if pictures else {"text": [passage + item for item in ids]}
    labels = control.select("query", "item_id", label=5 - pl.col("rank") // 6)
    items = pl.DataFrame({"item_id": ids} | fields)
    relgauge.compare(control, control.with_columns(rank=26 - pl.col("rank")), labels=labels, items=items, out="run")
    page = new_page(offline=True)
    page.goto(Path("run/report.html").absolute().as_uri())
    page.get_by_text("to 25").press("Enter")
    shown = page.locator(".example .arm:first-child .about:visible").all_inner_texts()
    assert shown == (ids if pictures else [passage + item for item in ids])
    assert page.locator(".example img:visible").count() == 50 * pictures


def test_the_other_pages_are_accessible_on_a_phone(shop, new_page, check_page):
    shop({query: (*lists, "abc") for query, lists in HARMED.items()}, out="runs/several")
    labels = shop(HARMED, out=None).labels
    shop(HARMED, out="runs/corrected", budget=80, metrics=["P@2"])
    correct_in_reverse("runs/corrected")
    labels = labels.select("query", "item_id", "label")
    arm = labels.select("query", "item_id", rank=pl.col("label").rank("ordinal").over("query"))
    relgauge.evaluate(arm, labels=labels, out="runs/scores")
    relgauge.validate(labels, judged=[labels], out="validated")
    relgauge.history("runs", out="history.html")
    page = new_page(viewport={"width": 360, "height": 640}, offline=True)
    for file in (*Path("runs").glob("*/report.html"), *Path("validated").glob("*.html"), Path("history.html")):
        page.goto(file.absolute().as_uri())
        check_page(page)


def test_a_notebook_shows_the_verdict_and_keeps_its_own_styles(shop, new_page):
    result = shop(HARMED, segments=pl.DataFrame({"query": list(HARMED), "kind": HOSTILE[:55]}), out=None)
    page = new_page(offline=True)
    page.set_content('<h1 class="card" id="own">Mine</h1>')
    style = "id => ['fontSize', 'padding', 'color'].map(name => getComputedStyle(document.querySelector(id))[name])"
    before = page.evaluate(style, "#own")
    page.evaluate("html => document.body.insertAdjacentHTML('beforeend', html)", result._repr_html_())
    assert page.evaluate(style, "#own") == before
    assert page.evaluate(style, ".verdict .badge") == ["15px", "3px 14px", "rgb(187, 45, 42)"]
    assert " ".join(page.locator(".verdict h1, .rider").all_inner_texts()) == result.headline


def test_any_other_result_shows_its_summary_in_a_notebook(shop):
    shop(HARMED, out="<i>run")
    result = relgauge.audit("<i>run", size=10)
    assert BeautifulSoup(result._repr_html_(), "html.parser").pre.get_text() == result.summary()


def test_an_item_is_shown_as_its_market_has_it():
    items = pl.DataFrame({"item_id": list("aaab"), "market": ["de", None, "fr", "de"], "title": list("1234")})
    pairs = pl.DataFrame({"item_id": list("aabc"), "market": ["fr", "it", "fr", "fr"]})
    assert item_rows(items, pairs)["title"].to_list() == ["3", "2", None, None]


@given(st.lists(st.floats(-1, 50), min_size=3, max_size=3).map(sorted), st.floats(0, 0.99))
def test_the_axis_holds_the_interval_zero_and_the_margin(ends, margin):
    low, lift, high = ends
    axis = Axis.around([Span(lift, low, high)], margin)
    assert all(0 < axis.at(value) < 100 for value in (*ends, 0, -margin))
    assert 2 <= len(axis.ticks()) <= 8
    for place, label in axis.ticks():
        assert axis.at(float(label.rstrip("%")) / 100) == pytest.approx(place, abs=0.011)
