"""Every command on a small and a large generated shop: as a whole process, and as a call in a running Python."""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from timing import free_port, timed

from relgauge import cli

RELEASED = Path(__file__).resolve().parents[2] / "tests/released/0.2/run"
K, POOL = 25, 30
WORDS = np.array("red oak lamp größe sofa 靴 linen wool boots mug chair été steel kids garden travel".split())  # noqa: SIM905
ARMS = "control.csv treatment.csv"
COMPARE_OUT = f"compare {ARMS} --labels machine.csv --items items.csv --segments segments.csv --out"
METRICS = "--metrics nDCG@10 P@5 RR@10 AP R@25"
# Each timing starts with an empty store, an empty folder `work`, and there a copy of any run that it names.
COMMANDS = {
    "sample": "sample log.csv --size {size.queries} --segments segments.csv --out work/sample.csv",
    "collect": "collect few-queries.csv --engine engine.json --rate 100000 --out work/collected.csv",
    "label": "label few-labels.csv --items items.csv --out work/judged.csv",
    "compare": f"compare {ARMS} --labels machine.csv --log log.csv --absent skip --segments segments.csv",
    "compare-mixed": f"compare {ARMS} --labels some-human.csv --judged machine.csv",
    "compare-metrics": f"compare {ARMS} --labels machine.csv {METRICS}",
    "compare-mde": f"compare {ARMS} --labels machine.csv --mde 0.25%",
    "compare-until": f"compare {ARMS} --labels machine.csv --until verdict",
    "compare-dry-run": f"compare {ARMS} --items items.csv --dry-run",
    "compare-out": f"{COMPARE_OUT} work/new",
    "evaluate": f"evaluate control.csv --labels human.csv --log log.csv --segments segments.csv {METRICS}",
    "evaluate-out": "evaluate control.csv --labels human.csv --items items.csv --out work/new",
    "leaderboard": f"evaluate {ARMS} third.csv fourth.csv --labels human.csv",
    "history": "history runs --out work/history.html",
    "view": "view work/run --port {port}",
    "power": "power work/run",
    "audit": "audit work/run --size {size.audit}",
    "annotate": "annotate work/audited --port {port}",
    "correct": "correct work/audited --human human.csv",
    "train": "train few-labels.csv --items items.csv --base default --out work/judge",
    "validate": "validate human.csv --judged machine.csv --control control.csv --treatment treatment.csv "
    "--log log.csv --segments segments.csv",
    "export": "export labels human.csv --to trec --market de --out work/qrels.txt",
    "store": "store",
}


class Size(NamedTuple):
    queries: int
    items: int
    searches: int  # in the log
    judged: int  # the pairs for a model
    audit: int
    collected: int
    runs: int  # for history


SIZES = {
    "small": Size(40, 600, 2_000, 100, 100, 40, 5),
    "large": Size(50_000, 500_000, 5_000_000, 3_000, 5_000, 5_000, 500),
}


def phrases(rng: np.random.Generator, count: int, words: int) -> pl.Series:
    drawn = pl.DataFrame([pl.Series(f"{n}", WORDS).gather(rng.integers(len(WORDS), size=count)) for n in range(words)])
    return drawn.select(pl.concat_str(pl.all(), pl.int_range(count), separator=" ")).to_series()


def write_shop(size: Size) -> None:
    queries, items, searches = size.queries, size.items, size.searches
    rng, ids = np.random.default_rng(0), "sku-" + pl.int_range(items, eager=True).cast(pl.String)
    texts = {"title": phrases(rng, items, 6), "description": phrases(rng, items, 25)}
    pl.DataFrame({"item_id": ids, **texts}).write_csv("items.csv")
    asked = pl.DataFrame({"query": phrases(rng, queries, 3), "market": rng.choice(["de", "jp"], queries)})
    asked.with_columns(interest=rng.choice(WORDS, queries)).write_csv("segments.csv")
    asked[np.r_[:queries, rng.zipf(1.1, searches - queries) % queries]].write_csv("log.csv")
    asked.head(size.collected).write_csv("few-queries.csv")
    pools, grades = (rng.integers(items, size=(queries, 1)) + 7 * np.arange(POOL)) % items, rng.random((queries, POOL))
    pairs = asked[np.arange(queries).repeat(POOL)].with_columns(item_id=ids.gather(pools.ravel()))
    for name in ("human", "machine"):
        labels = pairs.with_columns(
            label=(1 + 4 * grades + rng.normal(0, 0.5, grades.shape)).round().clip(1, 5).ravel()
        )
        labels.write_csv(f"{name}.csv")
        labels.sample(fraction=0.2, seed=0).write_csv(f"some-{name}.csv")
    labels.sample(size.judged, seed=0).write_csv("few-labels.csv")
    for name, noise in (("control", 0.3), ("treatment", 0.33), ("third", 0.36), ("fourth", 0.4)):
        ranks = 1 + (noise * rng.normal(size=grades.shape) - grades).argsort(axis=1).argsort(axis=1)
        pairs.with_columns(rank=ranks.ravel()).filter(pl.col("rank") <= K).write_csv(f"{name}.csv")


def prepare(size: Size) -> None:
    """The shop's files, and the runs that other commands read. Half of those for history are of version 0.2."""
    write_shop(size)
    as_call(shlex.split(f"{COMPARE_OUT} run"))
    shutil.copytree("run", "audited", dirs_exist_ok=True)
    as_call(["audit", "audited", "--size", str(size.audit)])
    for number in range(size.runs):
        run = RELEASED if number % 2 else "../small/run"
        shutil.copytree(run, f"runs/{number}", dirs_exist_ok=True)
    Path("prepared").touch()


class Engine(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self) -> None:
        reply = json.dumps({"hits": [{"id": f"{hash(self.path)}-{rank}"} for rank in range(K)]}).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(reply), reply))


def until_listening(port: int, started: float) -> float:
    while time.perf_counter() < started + 60:
        with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return time.perf_counter() - started
        time.sleep(0.01)
    raise SystemExit("the server did not start")


def as_process(words: list[str]) -> float:
    command = [sys.executable, "-m", "relgauge", *words]
    if "--port" not in words:
        return timed(command)[0]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        seconds = until_listening(int(words[-1]), started)
        server.kill()
    return seconds


def as_call(words: list[str]) -> float:
    """`cli.main` only parses the words, calls the function and prints its result."""
    started = time.perf_counter()
    if "--port" in words:
        threading.Thread(target=cli.main, args=[words], daemon=True).start()
        return until_listening(int(words[-1]), started)
    with contextlib.redirect_stdout(io.StringIO()):
        if cli.main(words):
            raise SystemExit(f"{words} failed")
    return time.perf_counter() - started


def measure(way: Callable[[list[str]], float], command: str, folder: Path, engine_port: int) -> float:
    size = SIZES[folder.name]
    with contextlib.chdir(folder), tempfile.TemporaryDirectory() as os.environ["RELGAUGE_HOME"]:
        shutil.rmtree("work", ignore_errors=True)
        for run in ("run", "audited"):
            if f"work/{run} " in f"{command} ":
                shutil.copytree(run, f"work/{run}")
        params = {"q": "{{query}}", "m": "{{market}}", "k": "{{k}}"}
        engine = {"engine": "json", "url": f"http://127.0.0.1:{engine_port}", "hits": "hits", "params": params}
        Path("engine.json").write_text(json.dumps(engine))
        return way(shlex.split(command.format(size=size, port=free_port())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the generated files, which later runs use again")
    parser.add_argument("--sizes", nargs="+", default=list(SIZES), choices=SIZES)
    parser.add_argument("--commands", nargs="*", default=list(COMMANDS), choices=COMMANDS)
    options = parser.parse_args()
    engine, folder = ThreadingHTTPServer(("127.0.0.1", 0), Engine), options.folder.resolve()
    multiprocessing.get_context("fork").Process(target=engine.serve_forever, daemon=True).start()
    for size in dict.fromkeys(["small", *options.sizes]):
        if not (folder / size / "prepared").exists():
            (folder / size).mkdir(parents=True, exist_ok=True)
            with contextlib.chdir(folder / size):
                prepare(SIZES[size])
    for name in options.commands:
        command, port, cells = COMMANDS[name], engine.server_port, []
        measure(as_call, command, folder / "small", port)  # so that no call is timed with its imports
        for size in options.sizes:
            process, call = (measure(way, command, folder / size, port) for way in (as_process, as_call))
            cells.append(f"{size}: process {process:6.2f} s, call {call:6.2f} s")
        print(f"{name:16}", *cells, sep="   ", file=sys.__stdout__, flush=True)


if __name__ == "__main__":
    main()
