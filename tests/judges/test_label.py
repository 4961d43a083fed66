import os
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from judges.toys import Toy, paint, pairs_of, titled

import relgauge
from relgauge import InputError
from relgauge.cli import main
from relgauge.common.database import STORE_FILE
from relgauge.common.files import home
from relgauge.judges.batches import batches
from relgauge.judges.protocol import Case, JudgeSpec

SLOW_RUN = """
import sys, relgauge
from judges.toys import *
items = titled(300)
print(relgauge.label(pairs_of(items, "hat 1"), items=items, judge=Toy(0.02).spec(), out=sys.argv[1]).labels_new)
"""


def start(program, *words):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", program, *words], env=environment, **streams)


def test_the_table_has_label_score_and_chances_for_each_distinct_pair():
    items = titled(2)
    relgauge.label(pairs_of(items, "hat 1", "hat 1"), items=items, judge=Toy().spec(), out="labels.csv")
    table = pl.read_csv("labels.csv")
    assert table.columns == ["query", "item_id", "label", "score", "p1", "p2", "p3", "p4", "p5"]
    assert table.select("item_id", "label", "score").rows() == [("i0", 1, 1.1), ("i1", 5, 4.75)]


def test_a_second_run_loads_no_judge():
    items = titled(20)
    first = relgauge.label(pairs_of(items, "hat", "cap"), items=items, judge=Toy().spec())
    unloadable = JudgeSpec("toy", Toy().spec().identity, pytest.fail, 16)
    second = relgauge.label(pairs_of(items, "hat", "cap"), items=items, judge=unloadable)
    assert (first.labels_new, second.labels_new) == (40, 0)
    assert second.labels.equals(first.labels)


def test_whatever_changes_a_label_is_judged_again(tmp_path):
    items = titled(3).with_columns(image=pl.Series([paint(tmp_path / f"{n}.bmp", "blue") for n in range(3)]))

    def run(items, version=1):
        result = relgauge.label(pairs_of(items, "cap"), items=items, judge=Toy().spec(version))
        return result.labels_new, result.labels["label"].to_list()

    assert run(items) == (3, [1, 1, 1])
    items = items.with_columns(pl.col("title").replace("hat 0", "cap"))
    assert run(items) == (1, [5, 1, 1])
    before = (tmp_path / "2.bmp").stat()
    os.utime(paint(tmp_path / "2.bmp", "red"), ns=(before.st_atime_ns, before.st_mtime_ns))  # same size, same date
    assert run(items) == (1, [5, 1, 5])
    assert run(items, version=2) == (3, [5, 1, 5])


def test_what_cannot_be_judged_is_counted_and_gets_no_grade(tmp_path):
    (tmp_path / "text.png").write_text("<html>")
    items = titled(3).with_columns(image=pl.Series([None, "absent.png", "text.png"]))
    pairs = pl.DataFrame({"query": ["hat"] * 4 + ["fail"], "item_id": ["i0", "i1", "i2", "unknown", "i0"]})
    result = relgauge.label(pairs, items=items, judge=Toy().spec())
    assert result.labels["label"].to_list() == [5, None, None, None, None]
    causes = "cannot be read", "not in a known format", "not in the catalogue", "gave no grade"
    assert all(cause in problem for cause, problem in zip(causes, result.labels["problem"][1:], strict=True))
    assert "'unknown'" in str(result)


def test_an_item_is_read_for_the_pairs_market():
    items = pl.DataFrame({"item_id": ["a", "a"], "market": ["de", None], "title": ["Hut", "hat"]})
    pairs = pl.DataFrame({"query": "Hut", "market": ["de", "fr"], "item_id": "a"})
    assert relgauge.label(pairs, items=items, judge=Toy().spec()).labels["label"].to_list() == [5, 1]


def test_query_ids_are_put_into_words_or_refused():
    items = titled(2)
    with pytest.raises(InputError, match="look like ids"):
        relgauge.label(pairs_of(items, "501"), items=items, judge=Toy().spec())
    texts = pl.DataFrame({"id": ["501"], "text": ["hat 1"]})
    result = relgauge.label(pairs_of(items, "501"), items=items, judge=Toy().spec(), queries=texts)
    assert result.labels.select("query", "label").rows() == [("501", 1), ("501", 5)]


def test_show_gives_the_prompt_the_picture_and_the_answer(tmp_path):
    items = titled(2).with_columns(image=pl.lit(paint(tmp_path / "red.png", "red")))
    shown = relgauge.label(pairs_of(items, "cap"), items=items, judge=Toy().spec(), show=2).shown
    assert (shown.prompt, shown.label, Path(shown.image).exists()) == ("cap | {'title': ['hat 1']}", 5, True)


def stored_labels():
    try:
        with sqlite3.connect(f"file:{home() / STORE_FILE}?mode=ro", uri=True) as database:
            return database.execute("SELECT count(*) FROM labels").fetchone()[0]
    except sqlite3.OperationalError:
        return 0


def test_a_killed_run_keeps_its_labels_and_two_runs_share_the_store():
    killed = start(SLOW_RUN, "killed.csv")
    while stored_labels() < 50 and killed.poll() is None:
        time.sleep(0.01)
    killed.kill()
    killed.communicate()
    kept = stored_labels()
    assert 50 <= kept < 300
    assert not Path("killed.csv").exists()
    runs = [start(SLOW_RUN, name) for name in ("one.csv", "other.csv")]
    assert all(int(run.communicate()[0]) <= 300 - kept for run in runs)
    items = titled(300)
    relgauge.label(pairs_of(items, "hat 1"), items=items, judge=Toy().spec(version=2), out="whole.csv")
    assert Path("one.csv").read_text() == Path("other.csv").read_text() == Path("whole.csv").read_text()


def test_a_full_disk_gives_one_message_and_loses_nothing():
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))"
    errors = start(limit + SLOW_RUN, "out.csv").communicate()[1]
    assert "InputError" in errors.splitlines()[-1]
    assert "disk has room" in errors.splitlines()[-1]
    kept, items = stored_labels(), titled(300)
    assert relgauge.label(pairs_of(items, "hat 1"), items=items, judge=Toy().spec()).labels_new == 300 - kept < 300


def test_an_unreachable_hub_gives_one_message(serve):
    (server := serve(None)).shutdown()
    server.server_close()
    titled(1).with_columns(query=pl.lit("hat")).write_csv("pairs.csv")
    program = f"import os, sys; os.environ.update(HF_ENDPOINT={server.url!r}, HF_HUB_CACHE='hub')\n"
    program += "from relgauge.cli import main; sys.exit(main(['label', 'pairs.csv', '--items', 'pairs.csv']))"
    run = start(program)
    assert "the hub cannot be reached" in run.communicate()[1].splitlines()[-1]
    assert run.returncode == 4


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["items.csv"], "query"),
        (["pairs.csv", "--judge", "./no such folder"], "not a folder"),
        (["pairs.csv", "--judge", "."], "no config.json"),
        (["pairs.csv", "--out", "items.csv"], "items.csv"),
        (["pairs.csv", "--image-size", "64"], "takes no"),
        (["strangers.csv"], "not in the catalogue"),
    ],
)
def test_bad_input_gives_one_line(words, message, capsys):
    titled(2).write_csv("items.csv")
    pairs_of(titled(2), "hat").write_csv("pairs.csv")
    pl.DataFrame({"query": ["hat"], "item_id": ["x"]}).write_csv("strangers.csv")
    assert main(["label", *words, "--items", "items.csv"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_damaged_store_is_named():
    (home() / STORE_FILE).write_text("not a database" * 100)
    with pytest.raises(InputError, match="is damaged"):
        relgauge.label(pairs_of(titled(1), "hat"), items=titled(1), judge=Toy().spec())


@given(st.lists(st.tuples(st.integers(1, 9), st.booleans())), st.integers(1, 6), st.integers(1, 3))
def test_batches_keep_every_pair_in_order_and_within_bounds(shapes, most_pairs, most_pictures):
    cases = [Case({}, pictured or None, [f"{n} {q}" for q in range(size)]) for n, (size, pictured) in enumerate(shapes)]
    made = list(batches(cases, most_pairs, most_pictures))
    assert [q for batch in made for case in batch for q in case.queries] == [q for case in cases for q in case.queries]
    for batch in made:
        assert 0 < sum(len(case.queries) for case in batch) <= most_pairs
        assert sum(bool(case.image) for case in batch) <= most_pictures


def test_only_its_own_unchanged_table_is_replaced():
    items = titled(2)

    def run(query, out):
        relgauge.label(pairs_of(items, query), items=items, judge=Toy().spec(), out=out)

    Path("people.csv").write_text(people := "query,item_id,label\nhat,i0,3\n")
    with pytest.raises(InputError, match="not replaced"):
        run("hat", "people.csv")
    run("hat", "labels.csv"), run("cap", "labels.csv")
    Path("labels.csv").write_text(edited := Path("labels.csv").read_text().replace("i0,1,", "i0,2,"))
    run("hat", "labels.csv")
    kept = [file.read_text() for file in sorted(Path().glob("*.csv")) if file.name != "labels.csv"]
    assert kept == [edited, people]
