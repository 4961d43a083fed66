"""Many calls to one labeller, as `compare --budget` and `--until verdict` make them."""

import threading
from pathlib import Path

import polars as pl
import pytest
from judges.toys import Toy, paint, pairs_of, titled

import relgauge
from relgauge.common.database import Database
from relgauge.images import decoding, placeholders
from relgauge.judges.protocol import JudgeSpec
from relgauge.labelling import catalogue, labeller
from relgauge.labelling.options import JudgeOptions


def calls_of(monkeypatch, owner, name):
    original, calls = getattr(owner, name), []
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(given) or original(*given, **named))
    return calls


def test_small_calls_read_the_catalogue_once_load_the_judge_once_and_print_nothing(monkeypatch, capsys):
    items, loads, reads = titled(600), [], calls_of(monkeypatch, catalogue, "read_items")
    pairs = pairs_of(items, "hat 1")
    with JudgeOptions().open(JudgeSpec("toy", {}, lambda: loads.append(1) or Toy()), items) as opened:
        opened.expect(pairs)
        labels = pl.concat(opened.label(part, quiet=True) for part in pairs.iter_slices(150))
    assert (len(reads), len(loads), capsys.readouterr().err) == (1, 1, "")
    assert labels["score"].equals(relgauge.label(pairs, items=items, judge=Toy().spec()).labels["score"])


@pytest.mark.parametrize(
    ("rate_is_stored", "limit", "times"), [(True, 1e-9, 1), (False, 1e-9, 1), (True, 300, 0), (False, 300, 0)]
)
def test_advice_is_given_once_and_only_for_a_slow_call(monkeypatch, capsys, rate_is_stored, limit, times):
    items = titled(120)
    monkeypatch.setattr(labeller, "SLOW_SECONDS", limit)
    monkeypatch.setattr(labeller, "_MIN_TIMED_SECONDS", 1e9 if rate_is_stored else 0)
    if rate_is_stored:
        relgauge.label(pairs_of(items, "bag"), items=items, judge=Toy().spec())
    with JudgeOptions().open(Toy().spec(), items) as opened:
        opened.advice_if_slow = "Try less."
        opened.label(pairs_of(items, "hat")), opened.label(pairs_of(items, "cap"))
    assert capsys.readouterr().err.count("Try less.") == times


def test_a_budget_downloads_and_decodes_only_the_pictures_that_it_judges(serve, monkeypatch):
    monkeypatch.setattr(placeholders, "FIRST_SAMPLE", 8)
    fetched, picture, decoded = (
        [],
        Path(paint("red.png", "red")).read_bytes(),
        calls_of(monkeypatch, decoding, "decode"),
    )
    url = serve(lambda request: fetched.append(request.path) or (200, {}, picture + request.path.encode())).url
    items, judge = titled(1000).with_columns(image=pl.format(url + "/{}", pl.row_index())), Toy()
    arms = [
        items.slice(start, 500).select("item_id", query=pl.format("hat {}", pl.row_index()), rank=1)
        for start in (0, 500)
    ]
    relgauge.compare(*arms, items=items, judge=judge.spec(), budget=60)
    judged = {f"/{case.fields['title'][0][4:]}" for _, case in judge.seen}
    assert len(judged) <= 60 + 50  # with those of the check for blindness
    assert {data[len(picture) :].decode() for data, _ in decoded} == judged
    assert len(fetched) == len(set(fetched)) <= len(judged) + 8


def test_the_judge_loads_while_pictures_are_read_but_only_if_a_label_is_missing(serve, monkeypatch):
    loaded, picture = threading.Event(), Path(paint("red.png", "red")).read_bytes()

    def load():
        judge = Toy()
        judge.cache, judge.load_image_model = Database("cache.sqlite", ""), loaded.set
        return judge

    url = serve(lambda request: (200 if request.path != "/69" or loaded.wait(10) else 400, {}, picture)).url
    monkeypatch.setattr(placeholders, "SAMPLE", 0)
    items = titled(70).with_columns(image=pl.format(url + "/{}", pl.row_index()))
    with labeller.Labeller(JudgeSpec("toy", {}, load, 16), items, in_process=True) as opened:
        assert opened.label(pairs_of(items, "cap"))["label"].to_list() == [5] * 70
        opened.judge().cache.close()  # on another thread than the one that opened it

    relgauge.store("prune")  # every image is now new to the store, as after a merge
    loads = []
    with labeller.Labeller(JudgeSpec("toy", {}, lambda: loads.append(1), 16), items, in_process=True) as opened:
        assert opened.label(pairs_of(items, "cap"))["label"].count() == 70
    assert not loads
