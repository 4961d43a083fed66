"""Whatever `compare` can conclude has a page."""

import re
from pathlib import Path

import polars as pl
from hypothesis import given as for_any
from hypothesis import reject, settings
from hypothesis import strategies as st

from relgauge import InputError, compare

QUERIES = [("q", "de"), ("q", "fr"), ("r", "de"), ("s", "de")]
lists = st.lists(st.sampled_from("abcde"), max_size=4).map(lambda ids: ids or [None])
arms = st.dictionaries(st.sampled_from(QUERIES), st.lists(lists, min_size=1, max_size=2), min_size=1)
choices = st.fixed_dictionaries(
    {
        "k": st.sampled_from([1, 3, 40]),
        "budget": st.sampled_from([None, None, 1, 4]),
        "absent": st.sampled_from(["bound", "empty", "skip"]),
        "unlabelled": st.sampled_from(["bound", "lowest"]),
        "margin": st.sampled_from(["0%", "0.5%", "50%"]),
    }
)


def table(arm):
    rows = [
        (*query, f"search {number}", rank, item)
        for query, searches in arm.items()
        for number, ids in enumerate(searches)
        for rank, item in enumerate(ids, 1)
    ]
    schema = {"query": str, "market": str, "search_id": str, "rank": int, "item_id": str}
    return pl.DataFrame(rows, schema, orient="row")


@settings(max_examples=30)
@for_any(arms, arms, st.lists(st.sampled_from([1, 2.5, 5, None]), min_size=20, max_size=20), choices, st.booleans())
def test_every_run_has_a_page_with_no_broken_figure(control, treatment, grades, options, weighted):
    queries = pl.DataFrame(QUERIES, ["query", "market"], orient="row")
    labels = queries.join(pl.DataFrame({"item_id": list("abcde")}), how="cross").with_columns(
        label=pl.Series(grades, dtype=pl.Float64)
    )
    given = {
        "items": pl.DataFrame({"item_id": list("abb"), "market": [None, "de", "fr"], "title": list("xyz")}),
        "segments": queries.with_columns(share=pl.Series(["one", "two", None, "one"])),
        "log": queries.with_columns(count=pl.Series([900, 30, 2, 1])) if weighted else None,
    }
    try:
        result = compare(table(control), table(treatment), labels=labels, out="run", **given, **options)
    except InputError:
        reject()
    for text in (Path("run/report.html").read_text(encoding="utf-8"), result.markdown(), result._repr_html_()):
        assert not re.search(r'\b(nan|inf|None)\b|(width|height)="-', text)
