import io
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from judges.toys import Toy, pairs_of, titled
from PIL import Image

import relgauge
from relgauge import InputError
from relgauge.common import http
from relgauge.common.errors import ServiceUnavailable
from relgauge.common.files import home
from relgauge.images import fetching
from relgauge.images.decoding import decode
from relgauge.images.previews import Thumbnails, previews


def saved(picture, kind="PNG", **settings):
    picture.save(file := io.BytesIO(), kind, **settings)
    return file.getvalue()


RED, BLUE = (Image.new("RGB", (32, 32), colour) for colour in ("red", "blue"))


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(http, "FIRST_PAUSE", 0.005)


def labelled(urls, **options):
    items = titled(len(urls)).with_columns(image=pl.Series(urls))
    return relgauge.label(pairs_of(items, "cap"), items=items, judge=Toy().spec(), **options)


@pytest.mark.parametrize(
    ("data", "colour"),
    [
        (saved(RED.convert("CMYK"), "JPEG"), (255, 0, 0)),
        (saved(RED, "WEBP"), (255, 0, 0)),
        (saved(RED, "AVIF"), (255, 0, 0)),
        (saved(RED, "GIF", save_all=True, append_images=[BLUE]), (255, 0, 0)),
        (saved(Image.new("RGBA", (32, 32), (0, 0, 0, 0))), (255, 255, 255)),
        (saved(Image.new("P", (32, 32), 0), "GIF", transparency=0), (255, 255, 255)),
        (saved(Image.new("I;16", (32, 32), 32768)), (128, 128, 128)),
    ],
    ids=["cmyk", "webp", "avif", "animation", "alpha", "transparent palette", "16 bits"],
)
def test_a_picture_comes_out_as_a_person_sees_it(data, colour):
    picture = decode(data, 16)
    assert picture.mode == "RGB"
    assert picture.getpixel((8, 8)) == pytest.approx(colour, abs=6)


def test_exif_rotation_is_applied():
    lying, exif = Image.new("RGB", (64, 32), "blue"), Image.Exif()
    lying.paste(RED)
    exif[0x0112] = 6
    upright = decode(saved(lying, "JPEG", exif=exif), 32)
    assert upright.size == (32, 64)
    assert np.argmax(upright.getpixel((16, 8))) == 0


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")  # pytest resets the module's filter
def test_a_cut_or_huge_picture_is_a_problem():
    with pytest.raises(fetching.ImageProblem, match="damaged"):
        decode(saved(Image.effect_noise((64, 64), 50), "JPEG")[:900], 64)
    with pytest.raises(fetching.ImageProblem, match="million pixels"):
        decode(saved(Image.new("1", (10_000, 9000))), 16)


def test_a_download_is_kept_checked_for_changes_and_outlives_its_server(serve):
    state, bodies = {"picture": BLUE, "tag": '"1"'}, []

    def answer(request):
        if request.headers["If-None-Match"] == state["tag"]:
            return 304, {}, b""
        bodies.append(request.path)
        return 200, {"ETag": state["tag"]}, saved(state["picture"])

    server = serve(answer)
    urls = [f"{server.url}/a.png"]
    assert [labelled(urls).labels_new for _ in range(2)] == [1, 0]
    assert len(bodies) == 1
    state.update(picture=RED, tag='"2"')
    assert labelled(urls).labels["label"].to_list() == [5]
    server.shutdown()
    server.server_close()
    assert labelled(urls).labels["label"].to_list() == [5]
    shown = previews(titled(1).with_columns(image=pl.Series(urls)), ["i0", "unknown"], size=8)
    assert list(shown) == ["i0"]
    assert Image.open(io.BytesIO(shown["i0"].jpeg)).size == (8, 8)


def test_failures_are_retried_or_become_missing_labels(serve, monkeypatch):
    monkeypatch.setattr(fetching, "READ_TIMEOUT", 0.3)
    asked = []

    def answer(request):
        asked.append(request.path)
        time.sleep(0.6 * (request.path == "/stalls"))
        return {
            "/busy": (503, {}, b"") if asked.count("/busy") < 3 else (200, {}, saved(RED)),
            "/private": (403, {}, b""),
            "/huge": (200, {"Content-Length": 10**9}, b""),
            "/loop": (302, {"Location": "/loop"}, b""),
        }.get(request.path, (200, {}, b""))

    url = serve(answer).url
    table = labelled([f"{url}/{name}" for name in ("busy", "private", "huge", "loop", "stalls")]).labels
    assert table["label"].to_list() == [5, None, None, None, None]
    causes = "--headers", "over 50 MB", "without end", "cannot be reached"
    assert all(cause in problem for cause, problem in zip(causes, table["problem"][1:], strict=True))


@pytest.mark.parametrize("status", [404, 403])
@pytest.mark.parametrize(("gone", "on_text", "missing"), [(1, 1, 0), (3, 0, 3)])
def test_images_gone_for_good_are_judged_on_text_while_they_are_few(serve, status, gone, on_text, missing):
    url = serve(lambda request: (status, {}, b"") if int(request.path[1:]) < gone else (200, {}, saved(RED))).url
    result = labelled([f"{url}/{number}" for number in range(30)])
    assert (result.images_gone, result.labels_missing) == (on_text, missing)


def test_a_host_that_forbids_all_its_images_has_lost_none(serve):
    public, private = serve(lambda _: (200, {}, saved(RED))), serve(lambda _: (403, {}, b""))
    result = labelled([f"{public.url}/{number}" for number in range(30)] + [f"{private.url}/a"])
    assert (result.images_gone, result.labels_missing) == (0, 1)
    assert "--headers" in result.labels["problem"][-1]


def test_an_unchanged_image_is_downloaded_again_only_to_be_judged(serve):
    bodies = []

    def answer(request):
        if request.headers["If-None-Match"]:
            return 304, {}, b""
        bodies.append(request.path)
        return 200, {"ETag": '"1"'}, saved(RED)

    items = titled(1).with_columns(image=pl.lit(serve(answer).url))
    for query, downloads in [("cap", 1), ("cap", 1), ("hat", 2)]:
        assert relgauge.label(pairs_of(items, query), items=items, judge=Toy().spec()).labels["label"][0] == 5
        assert len(bodies) == downloads
        shutil.rmtree(home() / "images-v1", ignore_errors=True)


def test_a_dead_host_is_not_asked_for_every_image(serve):
    asked = []
    url = serve(lambda request: asked.append(request.path) or (500, {}, b"")).url
    with pytest.raises(ServiceUnavailable, match="answered 500"):
        labelled([f"{url}/{number}" for number in range(500)])
    assert len(set(asked)) <= 2 * fetching.CONNECTIONS


def test_one_pair_is_shown_although_its_image_is_gone(serve):
    result = labelled([serve(lambda _: (404, {}, b"")).url], show=1)
    assert (result.images_gone, result.shown.image) == (1, None)


def test_a_secret_header_stays_with_its_host(serve):
    keys = {}

    def answer(request):
        keys[request.path] = request.headers["X-Key"]
        return (302, {"Location": f"{other.url}/copy"}, b"") if request.path == "/own" else (200, {}, saved(RED))

    own, other = serve(answer), serve(answer)
    assert labelled([f"{own.url}/own"], headers=["X-Key: secret"]).labels_new == 1
    assert keys == {"/own": "secret", "/copy": None}
    with pytest.raises(InputError, match="2 hosts"):
        labelled([f"{own.url}/a", f"http://localhost:{other.server_port}/b"], headers=["X-Key: secret"])


def test_a_slow_picture_delays_no_other_thumbnail(serve):
    asked, released = threading.Event(), threading.Event()

    def answer(request):
        if request.path == "/slow":
            asked.set()
            released.wait(30)
        return 200, {}, saved(RED)

    url = serve(answer).url
    with closing(Thumbnails()) as thumbnails, ThreadPoolExecutor(1) as pool:
        slow = pool.submit(thumbnails.jpeg, f"{url}/slow", 8)
        assert asked.wait(30)
        quick, was_waiting = thumbnails.jpeg(f"{url}/quick", 8), not slow.done()
        released.set()
        assert (was_waiting, slow.result()) == (True, quick)
