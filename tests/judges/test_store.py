import io
import json
import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from judges.toys import Toy, pairs_of, titled
from PIL import Image

import relgauge
from relgauge import InputError
from relgauge.cli import main
from relgauge.common import caches
from relgauge.common.database import STORE_FILE
from relgauge.common.files import home
from relgauge.judges import maintenance
from relgauge.models import feature_cache as features

ITEMS = titled(4)


def label(*queries, judge=None, version=1):
    return relgauge.label(pairs_of(ITEMS, *queries), items=ITEMS, judge=(judge or Toy()).spec(version))


@pytest.fixture
def download(serve):
    """Labels pictures of 3,126 bytes at URLs, one for each shade."""

    def picture(request):
        Image.new("RGB", (32, 32), (int(request.path[1:]), 0, 0)).save(file := io.BytesIO(), "BMP")
        return 200, {}, file.getvalue()

    url = serve(picture).url

    def run(*shades):
        items = pl.DataFrame({"item_id": list(map(str, shades)), "image": [f"{url}/{shade}" for shade in shades]})
        return relgauge.label(pairs_of(items, "hat"), items=items, judge=Toy().spec())

    return run


def test_a_merge_adds_labels_and_changes_none(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(maintenance, "_ROWS_AT_ONCE", 3)
    first = home()
    label("hat", version=2), label("hat", "cap")
    before = (first / STORE_FILE).read_bytes()

    monkeypatch.setenv("RELGAUGE_HOME", str(tmp_path / "second"))
    contrary = Toy()
    contrary._chances = lambda query, case: [0, 0, 1, 0, 0]
    label("cap", judge=contrary)
    assert main(["store", "merge", str(first), str(first / STORE_FILE), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["labels_added"] == 8
    merged = label("hat", "cap")
    assert (merged.labels_new, merged.grades, label("hat", version=2).labels_new) == (0, [0, 0, 4, 0, 4], 0)
    assert (first / STORE_FILE).read_bytes() == before


def test_what_is_not_a_whole_store_is_not_merged(tmp_path, monkeypatch):
    items = titled(2000)
    relgauge.label(pairs_of(items, "hat"), items=items, judge=Toy().spec())
    whole = (home() / STORE_FILE).read_bytes()
    monkeypatch.setenv("RELGAUGE_HOME", str(tmp_path / "second"))
    for content in (b"", b"not a store" * 100, whole[: len(whole) // 2], whole[:-8192] + bytes(8192)):
        Path("copy.sqlite").write_bytes(content)
        with pytest.raises(InputError, match=r"copy\.sqlite is damaged, or not a label store"):
            relgauge.store("merge", "copy.sqlite")
    for other in (home(), "nowhere"):
        with pytest.raises(InputError, match="not another RELGAUGE_HOME"):
            relgauge.store("merge", other)
    assert relgauge.store().judges == []


def test_labels_are_dropped_only_by_a_clear_name_or_by_age_and_validations_never():
    label("hat"), label("hat", "cap", version=2), label("hat", "cap", "bag", version=3)
    one, two = Toy().spec(1).fingerprint, Toy().spec(2).fingerprint
    (validation := home() / f"validations-v1/{one}.json").parent.mkdir()
    validation.write_text('{"date": "2026-05-01"}')
    for name, message in (("toy", "3 stored judges are named"), ("other", "no labels of 'other'")):
        with pytest.raises(InputError, match=message):
            relgauge.store("prune", judge=name)
    assert relgauge.store("prune", judge=one[:12]).labels_dropped == 4
    with closing(sqlite3.connect(home() / STORE_FILE)) as file, file:
        file.execute("UPDATE judges SET used = ? WHERE fingerprint = ?", (time.time() - 40 * 86400, two))
    assert [relgauge.store("prune", unused_days=days).labels_dropped for days in (50, 30)] == [0, 8]
    assert [(each.labels, each.validated) for each in relgauge.store().judges] == [(12, None), (0, "2026-05-01")]
    assert f"--validation {validation}" in str(relgauge.store())
    assert label("hat").labels_new == 4


def test_prune_empties_the_caches_and_nothing_else(download):
    download(1, 2)
    with closing(features.Features("model")) as kept:
        kept.of([str(n) for n in range(500)], lambda things: [bytes(1536)] * len(things))
    spared = [home() / name for name in ("shown/mine.png", "collect/human.csv", f"collect/{'a' * 32}.jsonl")]
    stale = home() / f"collect/{'b' * 32}.jsonl"
    for file in (*spared, stale):
        file.parent.mkdir(exist_ok=True)
        file.write_text("x")
        if file != spared[-1]:
            os.utime(file, (0, 0))
    before, after = relgauge.store(), relgauge.store("prune")
    assert (before.cache_bytes["images"], after.cache_bytes["images"]) == (2 * 3126, 0)
    assert after.cache_bytes["features"] < before.cache_bytes["features"] / 20
    assert [file.exists() for file in (*spared, stale)] == [True, True, True, False]
    assert (download(1, 2).labels_new, "Labels  2 in" in str(after)) == (0, True)


def test_the_caches_keep_to_their_limit_but_for_what_a_run_may_be_using(download, monkeypatch):
    monkeypatch.setenv(caches.LIMIT, str(12_000 / 1e9))  # three pictures
    labelled, files = download(1, 2, 3, 4), caches.cached("images")
    assert labelled.labels_new == len(files) == 4
    for age, file in enumerate(files):
        os.utime(file.path, (age, age))
    download(5)
    left = {file.path for file in caches.cached("images")}
    assert ([file.path in left for file in files], len(left)) == ([False, False, True, True], 3)

    monkeypatch.setenv(caches.LIMIT, "0.005")
    with closing(features.Features("model")) as kept:
        for start in range(0, 2000, 20):
            kept.of([str(start + n) for n in range(20)], lambda things: [bytes(1536)] * len(things))
    assert 0.04 < relgauge.store().cache_bytes["features"] / 5e6 < 0.12

    monkeypatch.setenv(caches.LIMIT, "lots")
    with pytest.raises(InputError, match="takes a number of gigabytes"):
        download(6)
