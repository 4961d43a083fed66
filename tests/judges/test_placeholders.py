"""A "no image" picture that unrelated items share is left out, whichever pairs are asked for."""

import io
import random
import string
from contextlib import closing, contextmanager

import polars as pl
import pytest
from judges.toys import Toy, pairs_of
from PIL import Image, ImageDraw

import relgauge
from relgauge.images import placeholders
from relgauge.images.loader import Images
from relgauge.judges.store import LabelStore
from relgauge.labelling.catalogue import Catalogue


def png(picture):
    picture.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def photo(seed):
    return png(Image.frombytes("RGB", (8, 8), random.Random(seed).randbytes(192)))


def no_image():
    ImageDraw.Draw(picture := Image.new("RGB", (120, 120), "lightgrey")).text((35, 55), "No image", fill="grey")
    return png(picture)


def unrelated(count):
    rng = random.Random(0)
    return [" ".join("".join(rng.choices(string.ascii_lowercase, k=5)) for _ in range(3)) for _ in range(count)]


def table(titles, images):
    return pl.DataFrame({"item_id": [f"i{n}" for n in range(len(titles))], "title": titles, "image": images})


@contextmanager
def opened(items):
    with closing(Images()) as images, closing(LabelStore(Toy().spec())) as store:
        catalogue = Catalogue(items, (), images, store)
        catalogue.expect(items["item_id"])
        yield lambda rows: catalogue.describe(pairs_of(items[rows], "hat"))


@pytest.mark.parametrize("copies", [False, True], ids=["one file", "copies"])
@pytest.mark.parametrize(
    ("titles", "picture", "is_shown"),
    [
        (["Oak dining table", "Garden hose", "Men's red shoes", "Men's wool hat", "USB-C cable"], no_image(), False),
        (["实木餐桌", "花园水管", "男士跑鞋", "羊毛帽子", "充电线"], no_image(), False),
        (unrelated(4), no_image(), True),
        ([f"Hex bolt M{size} x 20, zinc" for size in range(40)], no_image(), True),
        ([f"Oslo sofa, {word}" for word in unrelated(40)], no_image(), True),
        ([f"男士跑鞋{colour}色" for colour in "红蓝绿黑白灰"], no_image(), True),
        (unrelated(10), photo(0), True),
        (unrelated(30), photo(0), False),
    ],
    ids=["products", "Chinese", "few", "sizes", "colours", "Chinese colours", "a popular photo", "a stock photo"],
)
def test_which_shared_pictures_the_judge_sees(tmp_path, capsys, titles, picture, is_shown, copies):
    files = [tmp_path / f"{number * copies}.png" for number in range(len(titles))] + [tmp_path / "own.png"]
    for file in files:
        file.write_bytes(photo(1) if file.name == "own.png" else picture)
    items, judge = table([*titles, "own"], list(map(str, files))), Toy()
    assert relgauge.label(pairs_of(items, "hat"), items=items, judge=judge.spec()).labels_missing == 0
    seen = {case.fields["title"][0]: case.image is not None for _, case in judge.seen}
    assert seen == dict.fromkeys(titles, is_shown) | {"own": True}
    assert ("placeholder" in capsys.readouterr().err) != is_shown


def test_the_decision_is_the_same_for_any_subset_and_any_cache(serve, monkeypatch):
    monkeypatch.setattr(placeholders, "FIRST_SAMPLE", 16)
    monkeypatch.setattr(placeholders, "SAMPLE", 40)
    blank = no_image()
    url = serve(lambda request: (200, {}, photo(request.path) if int(request.path[1:]) % 4 else blank)).url
    items = table(unrelated(60), [f"{url}/{number}" for number in range(60)])
    with opened(items) as describe:
        first_alone = describe([8])["key"]
    with opened(items) as describe:
        together = describe(slice(None))
    with opened(items) as describe:
        one_by_one = pl.concat(describe([row]) for row in reversed(range(60))).reverse()
    assert together["digest"].is_null().to_list() == [number % 4 == 0 for number in range(60)]
    assert one_by_one["key"].equals(together["key"])
    assert first_alone[0] == together["key"][8]


def test_only_the_images_asked_for_and_a_small_sample_are_fetched(serve):
    fetched = []
    url = serve(lambda request: fetched.append(request.path) or (200, {}, photo(request.path))).url
    with opened(table(unrelated(2000), [f"{url}/{number}" for number in range(2000)])) as describe:
        assert describe(slice(0, 10))["digest"].count() == describe(slice(5, 15))["digest"].count() == 10
    assert 15 <= len(fetched) == len(set(fetched)) <= 15 + placeholders.FIRST_SAMPLE
