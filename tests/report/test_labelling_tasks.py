"""Which pairs raters get, and on which scale."""

from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from relgauge.judges.vlm.wording import GUIDELINE
from relgauge.tables.labels import GRADES, Scale
from relgauge.web.guideline import build_guideline, described_scale, scale_levels
from relgauge.web.tasks import pairs_task

ARM = pl.DataFrame({"query": f"query {q}", "rank": r, "item_id": f"i{r}"} for q in range(20) for r in range(1, 41))


def sample(arm=ARM, *, size=None, k=None, seed=0):
    return pairs_task(arm, Path("labels.csv"), size=size, k=k, seed=seed, columns=()).pairs


def test_a_sample_is_from_the_top_of_each_list_and_a_larger_one_extends_it():
    small, large = sample(size=50), sample(ARM.reverse(), size=300)
    assert small.equals(large.head(50))
    assert small["query"].value_counts()["count"].to_list() == [5] * 10
    assert set(large["item_id"]) == {f"i{rank}" for rank in range(1, 26)}
    assert not small.equals(sample(size=50, seed=1))
    assert (sample().height, sample(k=2).height) == (800, 40)


@pytest.mark.parametrize(
    ("text", "scale"),
    [
        (GUIDELINE, "1-5"),
        ("0: bad\n1: fair\n2: good\n3: exact", "0-3"),
        ("- **Grade 2** - exact\n- **Grade 1** - close\n- **Grade 0** - wrong", "0-2"),
        ("Rate each result from 0 to 3, with 3 the best.", "0-3"),
        ("Give 1 if it answers the question, 0 if it does not.", "0-1"),
        ("1. Read the query.\n2. Look at the picture.\n3. Choose a grade.", None),
        ("Shoes for ages 3-5 are children's shoes.", None),
    ],
)
def test_a_guidelines_scale_is_found_and_steps_are_not_taken_for_one(text, scale):
    assert described_scale(text) == (scale and Scale.parse(scale))


def test_people_get_the_judges_levels_without_its_instructions_or_the_teams_own_text():
    ours = build_guideline(None, GRADES).paragraphs
    assert [paragraph.level.label for paragraph in ours if paragraph.level] == [5, 4, 3, 2, 1]
    assert all(paragraph.text in GUIDELINE for paragraph in ours if paragraph.level)
    assert not any("one digit" in paragraph.text for paragraph in ours)
    theirs = build_guideline("Ours\nGood: it fits\nBad: it does not", Scale.parse("bad,good")).paragraphs
    assert [(p.text, p.level and p.level.label) for p in theirs] == [("Ours", None), ("it fits", 2), ("it does not", 1)]


@given(st.integers(-5, 5), st.integers(1, 10))
def test_no_key_gives_two_labels_and_a_digit_gives_the_label_that_it_shows(low, steps):
    levels = scale_levels(Scale(low, low + steps))
    keys = [level.key for level in levels if level.key]
    assert len(levels) == steps + 1 and len(keys) == len({*keys} - {"s", "u"})
    assert all(int(level.key) == level.label % 10 for level in levels if level.key.isdigit())
