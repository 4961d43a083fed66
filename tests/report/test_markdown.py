import re
from pathlib import Path

import polars as pl
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from relgauge.report.markdown import escaped

PIECES = [
    *"\\`*_[]()<>|~&$!#@:\n a1.",
    "&amp;",
    "<b>",
    "http://a.test",
    "www.a.test",
    "@team",
    "#12",
    "![x](y)",
    "GH-1",
]


def rendered(markdown):
    return BeautifulSoup(MarkdownIt().enable(["table", "strikethrough"]).render(markdown), "html.parser")


def seen(element):
    return element.get_text().replace("\u200b", "")


@given(st.lists(st.sampled_from(PIECES), max_size=12).map(lambda pieces: f"({''.join(pieces)})"))
def test_any_text_stays_one_cell_of_plain_text(text):
    cell, after = rendered(f"| a | b |\n| - | - |\n| {escaped(text)} | next |").select("td")
    assert (seen(cell), seen(after)) == (" ".join(text.split()), "next")
    assert not cell.find_all(True)
    assert not re.search(r"[@#]\w|://|www\.|GH-\d", cell.get_text())


def test_the_summary_says_what_the_terminal_says(shop):
    name = "[win](http://a.test) @team | `x` <b>"
    lists = {f"*shoes* {n}": ("abc", "dcb") for n in range(30)} | {"![x](y) _lonely_": ("ab", "")}
    result = shop(lists, segments=pl.DataFrame({"query": list(lists), "kind": name}))
    written = Path("run/summary.md").read_text(encoding="utf-8")
    page = rendered(written)
    assert written == result.markdown() + "\n"
    assert seen(page.h2) == "Search relevance: harmed overall, 1 segment harmed"
    assert seen(page.p) == result.headline
    assert [seen(note) for note in page.select("li")] == [note.replace("`", "") for note in result.notes]
    assert f"kind: {name}" in map(seen, page.select("td"))
    assert "sDCG@3" in written
    assert not page.select("a, img, b, em")
