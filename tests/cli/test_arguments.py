import io
import os
import subprocess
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


def test_a_second_file_of_labels_is_not_taken_for_an_arm():
    Path("more").write_text("query,item_id,label,score\nhat,a,3,3.1\n")
    Path("qrels").write_text("q1 0 a 1\nq1 0 b 0\n")
    Path("scored").write_text("query,item_id,score\nhat,a,3\n")
    Path("ranked").write_text("query,rank,item_id,label\nhat,1,a,3\n")
    Path("trec").write_text("q1 Q0 a 1 2.5 bm25\nq1 Q0 b 2 1.5 bm25\n")
    for arm in ("scored", "ranked", "trec"):
        given = parse(["compare", "--labels", "first", "more", "qrels", arm, "b", "c"])[1]
        assert (given["labels"], given["control"], given["more"]) == (["first", "more", "qrels"], arm, ["c"])
    given = parse(["validate", "--judged", "first", "more", "qrels"])[1]
    assert (given["judged"], given["human"]) == (["first", "more"], "qrels")


def test_a_closed_pipe_keeps_the_status_and_a_full_disk_is_named(monkeypatch, capsys):
    reading, writing = os.pipe()
    os.close(reading)
    monkeypatch.setattr(sys, "stdout", os.fdopen(writing, "w"))
    assert main(["store"]) == 0
    monkeypatch.setattr(sys, "stdout", Path("/dev/full").open("w"))  # noqa: SIM115
    assert main(["store"]) == 2
    assert capsys.readouterr().err == "relgauge store: cannot print the result: No space left on device\n"


def test_store_starts_without_a_table_library():
    script = "import sys; from relgauge.cli import main; main(['store']); assert 'polars' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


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
