import shutil
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
import waitress
from PIL import Image
from waitress import wasyncore

from relgauge import compare


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def new_page(browser):
    """Opens pages that share nothing. An error in a script, or a dialog from users' text, fails the test."""
    pages, faults = [], []

    def open_page(**settings):
        pages.append(page := browser.new_page(**settings))
        page.set_default_timeout(30_000)
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not faults


@pytest.fixture
def check_page():
    """Fails if the page scrolls sideways, or if axe-core finds a serious problem in the light or the dark scheme."""
    axe = pytest.importorskip("axe_playwright_python.sync_playwright").Axe()

    def check(page):
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
        if not page.evaluate("'axe' in window"):
            page.evaluate(axe.axe_script)
        for scheme, rules in (("dark", {"runOnly": ["color-contrast", "link-in-text-block"]}), ("light", {})):
            page.emulate_media(color_scheme=scheme)
            found = page.evaluate(
                "rules => axe.run({ ...rules, resultTypes: ['violations'] }).then(all => all.violations)", rules
            )
            serious = [rule for rule in found if rule["impact"] in ("serious", "critical")]
            assert not [(scheme, rule["id"], node["html"]) for rule in serious for node in rule["nodes"]]

    return check


@pytest.fixture
def start(monkeypatch):
    """Runs `annotate` or `view` on a thread. Gives its link, and `stop`, which returns the command's result."""
    create_server, running = waitress.create_server, []

    def start_command(command, *arguments, **options):
        listening, sockets = Future(), {}

        def create(*arguments, **settings):
            listening.set_result(server := create_server(*arguments, map=sockets, **settings))
            return server

        def stop():
            if not job.done():
                server.task_dispatcher.shutdown()
                server.trigger.pull_trigger(lambda: wasyncore.close_all(sockets))
            return job.result(30)

        monkeypatch.setattr(waitress, "create_server", create)
        job = pool.submit(command, *arguments, **{"port": 0} | options)
        server = wait([listening, job], return_when=FIRST_COMPLETED).done.pop().result()
        running.append(stop)
        return SimpleNamespace(link=f"http://127.0.0.1:{server.effective_port}/", stop=stop)

    with ThreadPoolExecutor() as pool:
        yield start_command
        for stop in running:
            stop()


@pytest.fixture
def shop():
    """Runs `compare` into the folder `run`, on queries whose items a to d have the grades 5, 4, 2 and 1."""

    def run(lists, *, suffix="", **options):
        """`lists` gives each query's control and treatment, as letters. `suffix` ends every title and item id."""
        for letter, colour in zip("abcd", ("red", "green", "blue", "black"), strict=True):
            Image.new("RGB", (40, 30), colour).save(f"{letter}.png")
        items = pl.DataFrame(
            [{"item_id": i + suffix, "title": f"Item {i}{suffix}", "image": f"{i}.png"} for i in "abcd"]
        )
        grades = dict(zip("abcd", (5, 4, 2, 1), strict=True))
        labels = pl.DataFrame([{"query": q, "item_id": i + suffix, "label": grades[i]} for q in lists for i in grades])
        arms = [
            pl.DataFrame(
                {"query": query, "rank": rank, "item_id": letter + suffix}
                for query, letters in zip(lists, arm, strict=True)
                for rank, letter in enumerate(letters, 1)
            )
            for arm in zip(*lists.values(), strict=True)
        ]
        return compare(*arms, **{"labels": labels, "items": items, "k": 3, "out": Path("run")} | options)

    return run
