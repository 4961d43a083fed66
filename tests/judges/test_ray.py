"""A real cluster of two workers, on the loopback address."""

import hashlib
import os
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import psutil
import pytest
import tiny_vlms
from hypothesis import given
from hypothesis import strategies as st
from judges import mortal
from judges.toys import paint, pairs_of, titled
from polars.testing import assert_frame_equal

import relgauge
from relgauge import InputError
from relgauge.images import decoding, loader
from relgauge.images.fetching import Fetcher
from relgauge.judges.choose import choose_judge
from relgauge.judges.distributed import images
from relgauge.judges.distributed.spec import _load_by_name, chosen_judge

ray = pytest.importorskip("ray")
from relgauge.judges.distributed import cluster, pool  # noqa: E402

ITEMS = titled(30)
PAIRS = pl.concat([pairs_of(ITEMS, "hat", "cap"), pairs_of(ITEMS[:3], *"abcdefgh")])


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "PYTHONPATH", os.pathsep.join(str(Path(file).parents[1]) for file in (__file__, relgauge.__file__))
        )
        patch.setenv("RELGAUGE_HOME", str(tmp_path_factory.mktemp("workers")))
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        with cluster.ray_cluster("local"):
            yield ray.get_runtime_context().gcs_address
        assert not ray.is_initialized()


def label(judge, items=ITEMS, **options):
    return relgauge.label(PAIRS, items=items, judge=judge, **options)


def test_two_workers_give_the_labels_of_one_process_though_one_is_killed(address, capsys):
    items = ITEMS.with_columns(image=pl.Series([paint(f"{n}.png", (n, 0, 0)) for n in range(ITEMS.height)]))
    spread = label(mortal.spec("spread", deaths=1, pause=0.05), items, ray=2)
    assert_frame_equal(spread.labels, label(mortal.spec("alone"), items).labels, check_exact=True)
    assert "A Ray worker was lost" in capsys.readouterr().err
    assert not any(psutil.pid_exists(int(file.stem)) for file in Path("spread").glob("*.dead"))

    work = pl.DataFrame(mortal.graded("spread"), ["worker", "title", "query"], orient="row")
    assert work["worker"].n_unique() >= 2
    assert str(os.getpid()) not in work["worker"]
    assert work.group_by("title", "worker").len().group_by("title").agg(pl.max("len"))["len"].sum() == PAIRS.height
    assert label(mortal.spec("spread"), items).labels_new == 0


def test_workers_download_and_decode_and_the_driver_does_neither(address, serve, monkeypatch):
    def answer(request):
        if request.path == "/0" or request.headers["X-Key"] != "secret":
            return 404, {}, b""
        return 200, {}, files[int(request.path[1:])]

    files = [Path(paint(f"{number}.png", (number, 0, 0))).read_bytes() for number in range(40)]
    url = serve(answer).url
    items = titled(40).with_columns(image=pl.format(url + "/{}", pl.row_index()))
    settings = {"pairs": pairs_of(items, "hat"), "items": items, "headers": ["X-Key: secret"]}
    with monkeypatch.context() as driver:
        driver.setattr(decoding, "decode", pytest.fail)
        driver.setattr(Fetcher, "get", pytest.fail)
        spread = relgauge.label(**settings, judge=mortal.spec("spread"), ray=2)
    assert (spread.labels_new, spread.images_gone) == (40, 1)
    assert_frame_equal(spread.labels, relgauge.label(**settings, judge=mortal.spec("alone")).labels, check_exact=True)


def test_files_that_only_the_driver_has_are_sent_and_damaged_ones_are_named(address, tmp_path):
    names = [paint(f"{number}.png", (number, 0, 0)) for number in range(3)]
    Path(names[2]).write_text("<html>")
    only_here = Path("/proc/self/cwd")  # this path means another folder in each process
    if not only_here.is_dir():
        pytest.skip("needs Linux")
    items = titled(3).with_columns(image=pl.Series([str(only_here / name) for name in names]))
    spread, alone = (
        relgauge.label(pairs_of(items, *"abcd"), items=items, judge=mortal.spec(f"ray {ray}"), ray=ray).labels
        for ray in (1, None)
    )
    assert spread["problem"].str.contains("not in a known format").sum() == spread["label"].null_count() == 4
    assert_frame_equal(spread, alone, check_exact=True)


def test_workers_hash_files_but_not_in_place_of_another_file_at_the_same_path(address, monkeypatch):
    monkeypatch.setattr(images, "MIN_NEW_IMAGES", 1)
    old, fresh = os.__file__, str(Path(paint("fresh.png", "red")).resolve())
    os.utime(fresh, (time.time() + 600,) * 2)  # too fresh for its dates to be trusted
    hashed_here, version = [], loader.Images.version
    monkeypatch.setattr(loader.Images, "version", lambda *given: hashed_here.append(given[1]) or version(*given))
    with chosen_judge(mortal.spec("unused"), ray=1) as spec:
        found = dict(spec.open_images(()).versions({old: None, fresh: None}))
    assert hashed_here == [fresh]
    for name in (old, fresh):
        assert found[name].digest == hashlib.sha256(Path(name).read_bytes()).hexdigest()
    assert not images._holds_on_driver(old, found[old]._replace(stamp=found[old].stamp + "0"))  # another inode


def test_a_worker_that_never_gets_a_node_holds_up_nothing(address, monkeypatch):
    monkeypatch.setattr(pool, "STALLED_SECONDS", 1)
    monkeypatch.setattr(cluster, "divide", lambda *_: [{"num_cpus": 1}, {"resources": {"absent node": 1}}])
    assert_frame_equal(label(mortal.spec("spread"), ray=2).labels, label(mortal.spec("alone")).labels, check_exact=True)


@pytest.mark.parametrize(
    "name",
    ["ray_constants.ENABLE_RAY_CLUSTER", "ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR", "node.Node.start_api_server"],
)
def test_a_ray_release_without_a_private_name_starts_nothing(monkeypatch, name):
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    monkeypatch.delattr(f"ray._private.{name}")
    with pytest.raises(InputError, match="starts no cluster"):
        cluster.start_local_cluster()


def test_the_overrides_hold_while_ray_starts_and_are_then_undone(monkeypatch):
    def settings(*_, **__):
        constants, node = ray._private.ray_constants, ray._private.node.Node
        variables = [
            os.environ.get(name) for name in ("RAY_USAGE_STATS_ENABLED", constants.ENABLE_RAY_CLUSTERS_ENV_VAR)
        ]
        seen.append((constants.ENABLE_RAY_CLUSTER, node.start_api_server.__name__, *variables))

    seen = []
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    monkeypatch.setattr(ray, "init", settings)
    settings(), cluster.start_local_cluster(), settings()
    assert seen[1] == (False, "<lambda>", "0", "0")
    assert seen[2] == seen[0]


def test_the_cluster_keeps_to_this_machine(address):
    processes = [each for each in psutil.Process().children(recursive=True) if each.status() != psutil.STATUS_ZOMBIE]
    assert not any("dashboard/dashboard.py" in word for each in processes for word in each.cmdline())
    servers = [each for each in processes if each.name() in ("raylet", "gcs_server")]
    ends = {end.ip for each in servers for link in each.net_connections() for end in (link.laddr, link.raddr) if end}
    assert len(servers) == 2
    assert ends <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_finished_shards_survive_the_driver(address):
    PAIRS.write_csv("pairs.csv"), ITEMS.write_csv("items.csv")
    mortal.spec("driven")
    program = (
        "import relgauge; from judges import mortal; from relgauge.judges.distributed import cluster\n"
        "open('driven/second.loaded', 'w')\n"
        "with cluster._without_outside_contact():\n"  # so that the second driver keeps to loopback too
        f"    relgauge.label('pairs.csv', items='items.csv', judge=mortal.spec('driven', pause=0.15), ray='{address}')"
    )
    with subprocess.Popen([sys.executable, "-c", program]) as driver:
        while driver.poll() is None and len(mortal.graded("driven")) < 40:
            time.sleep(0.02)
        driver.kill()
    resumed = label(mortal.spec("driven"), ray="auto")
    assert 0 < resumed.labels_new < PAIRS.height
    assert_frame_equal(resumed.labels, label(mortal.spec("alone")).labels, check_exact=True)


def test_workers_that_keep_dying_stop_the_run_and_its_labels_are_kept(address, monkeypatch):
    monkeypatch.setattr(pool, "RETRIES", 1)
    with pytest.raises(InputError, match="keep dying"):
        label(mortal.spec("doomed", deaths=99), ray=1)
    assert 0 < label(mortal.spec("doomed")).labels_new < PAIRS.height


def test_a_real_model_gives_one_comparison_either_way(address, tmp_path, monkeypatch):
    model = tiny_vlms.save_qwen(tmp_path / "qwen")
    Path("guideline.txt").write_text("Grade the hat.")
    for number in range(6):
        tiny_vlms.picture(number).save(f"{number}.png")
    items = titled(6).with_columns(image=pl.Series([f"{number}.png" for number in range(6)]))
    arms = [
        pairs_of(items[part], "hat", "cap").with_columns(rank=pl.row_index() % 3 + 1) for part in ([0, 1, 2], [3, 4, 5])
    ]
    settings = {
        "items": items,
        "judge": model.name,
        "guideline": "guideline.txt",
        "image_size": 64,
        "precision": "float32",
    }
    spread = relgauge.compare(*arms, **settings, ray=1)
    monkeypatch.setenv("RELGAUGE_HOME", str(tmp_path / "second"))
    alone = relgauge.compare(*arms, **settings)
    assert (spread.labels_new, spread.inputs) == (12, alone.inputs)
    assert_frame_equal(spread.labels, alone.labels, abs_tol=1e-5)


def test_a_worker_with_another_version_of_the_judge_refuses():
    with pytest.raises(InputError, match="not this machine's"):
        _load_by_name("default", None, None, "float32", choose_judge("default", precision="bfloat16").fingerprint)


def test_an_address_with_no_cluster_is_refused_at_once():
    with socket.socket() as unheard, pytest.raises(InputError, match="no Ray cluster answers"):
        unheard.bind(("127.0.0.1", 0))
        cluster._connect(f"127.0.0.1:{unheard.getsockname()[1]}")


def test_a_cluster_of_other_machines_gets_a_precision_that_gpus_take():
    with chosen_judge("default", ray="auto") as spec:  # Ray is joined only when there is work
        assert spec.identity["precision"] in ("float32", "bfloat16")


def test_a_server_is_not_run_on_ray(serve):
    with pytest.raises(InputError, match="For a server"):
        label(serve(None).url, ray=1)


@pytest.mark.parametrize("asked", ["0", "many", -1])
def test_a_wrong_option_is_refused(asked):
    with pytest.raises(InputError, match="--ray takes"):
        label(mortal.spec("unused"), ray=asked)


@given(
    st.lists(st.tuples(st.integers(1, 96), st.integers(0, 8)), min_size=1, max_size=4), st.none() | st.integers(1, 40)
)
def test_every_gpu_gets_a_worker_and_every_worker_fits(sizes, workers):
    shares = cluster.divide([{"CPU": cpus} | ({"GPU": gpus} if gpus else {}) for cpus, gpus in sizes], workers)
    assert len(shares) == (workers or sum(gpus for _, gpus in sizes) or len(sizes))
    cpus, gpus = shares[0]["num_cpus"], shares[0]["num_gpus"]
    assert bool(gpus) == any(has for _, has in sizes)
    room = [min(own / cpus, has / gpus if gpus else 99) for own, has in sizes]
    assert sum(int(places + 1e-9) for places in room) >= len(shares)
