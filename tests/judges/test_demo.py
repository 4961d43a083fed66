"""The demo's verdict is tested where the manual's first pages are run."""

from pathlib import Path

import polars as pl
import pytest

import relgauge
from relgauge.demo_shop.shop import write_shop


def test_the_regression_is_planted_in_footwear_alone(tmp_path):
    write_shop(tmp_path)
    items, segments = (pl.read_csv(tmp_path / f"{name}.csv") for name in ("items", "segments"))
    assert all((tmp_path / image).is_file() for image in items["image"])
    bags = items.filter(pl.col("title").str.contains("Handbag|Backpack|Suitcase"))
    for arm, departments in (("control", {"Bags"}), ("treatment", {"Bags", "Footwear"})):
        shown = pl.read_csv(tmp_path / f"{arm}.csv").join(bags, on="item_id").join(segments, on="query")
        assert set(shown["department"]) == departments


def test_a_folder_of_other_files_is_left_alone():
    Path("items.csv").write_text("mine")
    with pytest.raises(relgauge.InputError, match="did not write"):
        relgauge.demo(out=".")
    assert Path("items.csv").read_text() == "mine"
