"""The default judge's allowance is smaller only for the text that its product model grades."""

import polars as pl
import pytest
from experiments import arm

import relgauge
from relgauge.judges.default.spec import default_spec
from relgauge.judges.protocol import Case


@pytest.mark.parametrize(
    ("query", "fields"),
    [
        ("why is the sky blue", {"text": ["Sunlight is scattered by the gases of the atmosphere. " * 6]}),
        ("红色沙发", {"title": ["客厅三人位红色布艺沙发"]}),
    ],
)
def test_passages_and_other_languages_keep_the_default(query, fields):
    assert default_spec().judge_error([Case(fields, None, [query])]) is None


def test_product_text_gets_its_own_also_when_read_back():
    things = ["sofa", "lamp", "kettle", "garden hose"]
    items = pl.DataFrame({"item_id": things, "title": [f"Red {thing} for the home" for thing in things]})
    arms = [arm({f"red {thing}": things[::step] for thing in things}) for step in (1, -1)]
    first = relgauge.compare(*arms, items=items, out="run")
    again = relgauge.compare(*arms, labels="run/labels.csv")
    assert first.label_error.judge_error == again.label_error.judge_error == 0.15
    assert again.ci_low == pytest.approx(first.ci_low)
