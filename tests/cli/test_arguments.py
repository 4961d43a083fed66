import io
import sys
from pathlib import Path

import polars as pl
import pytest

import relgauge
from relgauge.cli import main, parse


def test_no_repeated_option_drops_a_value(capsys):
    assert parse(["compare", "a", "--columns", "x=1", "y=2", "--columns", "z=3"])[1]["columns"] == ["x=1", "y=2", "z=3"]
    assert parse(["compare", "a", "--k", "5", "--k", "5"])[1]["k"] == 5
    with pytest.raises(SystemExit, match="2"):
        parse(["compare", "a", "--log", "monday.csv", "--log", "tuesday.csv"])
    assert "--log: takes one value, and was given both monday.csv and tuesday.csv" in capsys.readouterr().err


@pytest.mark.parametrize(
    "line",
    [
        "--labels l a b --columns x=1 y=2",
        "--columns x=1 y=2 --labels l a b",
        "--labels l --columns x=1 y=2 a b",
        "--labels=l a b --columns x=1 --columns y=2",
    ],
)
def test_a_list_option_may_come_before_the_files(line):
    Path("a").touch()
    expected = {"control": "a", "treatment": "b", "more": [], "labels": ["l"], "columns": ["x=1", "y=2"]}
    assert parse(["compare", *line.split()])[1] == expected


def test_missing_files_are_named(capsys):
    with pytest.raises(SystemExit, match="2"):
        parse(["compare", "--columns", "x=1"])
    assert "required: CONTROL" in capsys.readouterr().err


def test_an_outage_has_its_own_status_and_is_still_an_input_error(monkeypatch):
    def store():
        raise relgauge.ServiceUnavailable("down")

    monkeypatch.setattr(relgauge, "store", store)
    assert main(["store"]) == 4
    with pytest.raises(relgauge.InputError):
        store()


def test_a_cp1252_console_gets_escapes(monkeypatch):
    arm = pl.DataFrame({"query": ["沙发", "hat"], "rank": 1, "item_id": "a", "label": 3})
    arm.write_csv("a.csv")
    arm.tail(1).write_csv("b.csv")
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["compare", "a.csv", "b.csv", "--labels", "a.csv"]) == 0
    assert rb"\u6c99\u53d1" in console.buffer.getvalue()
