import shutil
from pathlib import Path

import polars as pl
import pytest
from PIL import Image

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
        page.set_default_timeout(15_000)
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not faults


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
