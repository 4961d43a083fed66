"""Whatever `compare` can conclude has a report, and opens in the explorer."""

import re
from pathlib import Path

import polars as pl
from hypothesis import given as for_any
from hypothesis import reject, settings
from hypothesis import strategies as st

from relgauge import InputError, compare, evaluate
from relgauge.web.explored_run import Additions, open_explored
from relgauge.web.explorer import Explorer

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


def explorer_pages(folder):
    run = open_explored(Path(folder), Additions())
    explorer = Explorer(run, run.arms.names["query"], folder, [])
    yield from (
        part({}) for part in (explorer.header, explorer.filters, explorer.queries, explorer.detail, explorer.costly)
    )
    for name in run.arms.names.iter_rows(named=True):
        yield (page := explorer.detail(name))
        assert "<article" in page


@settings(max_examples=20)
@for_any(arms, arms, st.lists(st.sampled_from([1, 2.5, 5, None]), min_size=20, max_size=20), choices, st.booleans())
def test_every_run_has_pages_with_no_broken_figure(control, treatment, grades, options, weighted):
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
    pages = [Path("run/report.html").read_text(encoding="utf-8"), result.markdown(), result._repr_html_()]
    for text in (*pages, *explorer_pages("run")):
        assert not re.search(r'\b(nan|inf|None)\b|(width|height)="-', text)


def test_an_evaluation_with_missing_labels_and_lists_opens_in_the_explorer():
    one, other = table({QUERIES[0]: ["ab", "ba"], QUERIES[1]: [[None]]}), table({QUERIES[0]: ["c"], QUERIES[2]: ["a"]})
    labels = pl.DataFrame({"query": "q", "market": "de", "item_id": list("ac"), "label": [5, 1]})
    for folder, given in (("one", [one]), ("two", [one, other])):
        evaluate(*given, labels=labels, k=2, short_lists=True, out=folder)
        assert not any(re.search(r"\b(nan|inf|None)\b", page) for page in explorer_pages(folder))
