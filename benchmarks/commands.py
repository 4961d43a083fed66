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
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import polars as pl
from timing import free_port, timed

from relgauge import cli

K, POOL = 25, 30
# Queries, items, searches in the log, pairs for a model, pairs to audit, and queries to collect.
SIZES = {"small": (40, 600, 2_000, 100, 100, 40), "large": (50_000, 500_000, 5_000_000, 3_000, 5_000, 5_000)}
WORDS = np.array("red oak lamp größe sofa 靴 linen wool boots mug chair été steel kids garden travel".split())  # noqa: SIM905
ARMS = "control.csv treatment.csv"
COMMANDS = {
    "sample": "sample log.csv --size {queries} --segments segments.csv --out sample.csv",
    "collect": "collect few-queries.csv --engine engine.json --rate 100000 --out collected.csv",
    "label": "label few-labels.csv --items items.csv --out judged.csv",
    "compare": f"compare {ARMS} --labels machine.csv --log log.csv --absent skip --segments segments.csv",
    "compare --mde": f"compare {ARMS} --labels machine.csv --mde 0.25%",
    "compare --out": f"compare {ARMS} --labels machine.csv --items items.csv --segments segments.csv --out run",
    "power": "power run",
    "audit": "audit run --size {audit}",
    "annotate": "annotate run --port {port}",
    "correct": "correct run --human human.csv",
    "train": "train few-labels.csv --items items.csv --base default --out judge",
    "validate": "validate human.csv --judged machine.csv --control control.csv --treatment treatment.csv "
    "--log log.csv --segments segments.csv",
    "export": "export labels human.csv --to trec --market de --out qrels.txt",
    "store": "store",
}


def phrases(rng: np.random.Generator, count: int, words: int) -> pl.Series:
    drawn = pl.DataFrame([pl.Series(f"{n}", WORDS).gather(rng.integers(len(WORDS), size=count)) for n in range(words)])
    return drawn.select(pl.concat_str(pl.all(), pl.int_range(count), separator=" ")).to_series()


def write_shop(queries: int, items: int, searches: int, few: int, collected: int, port: int) -> None:
    rng, ids = np.random.default_rng(0), "sku-" + pl.int_range(items, eager=True).cast(pl.String)
    texts = {"title": phrases(rng, items, 6), "description": phrases(rng, items, 25)}
    pl.DataFrame({"item_id": ids, **texts}).write_csv("items.csv")
    asked = pl.DataFrame({"query": phrases(rng, queries, 3), "market": rng.choice(["de", "jp"], queries)})
    asked.with_columns(interest=rng.choice(WORDS, queries)).write_csv("segments.csv")
    asked[np.r_[:queries, rng.zipf(1.1, searches - queries) % queries]].write_csv("log.csv")
    asked.head(collected).write_csv("few-queries.csv")
    pools, grades = (rng.integers(items, size=(queries, 1)) + 7 * np.arange(POOL)) % items, rng.random((queries, POOL))
    pairs = asked[np.arange(queries).repeat(POOL)].with_columns(item_id=ids.gather(pools.ravel()))
    for name in ("human", "machine"):
        labels = pairs.with_columns(
            label=(1 + 4 * grades + rng.normal(0, 0.5, grades.shape)).round().clip(1, 5).ravel()
        )
        labels.write_csv(f"{name}.csv")
    labels.sample(few, seed=0).write_csv("few-labels.csv")
    for name, noise in (("control", 0.3), ("treatment", 0.33)):
        ranks = 1 + (noise * rng.normal(size=grades.shape) - grades).argsort(axis=1).argsort(axis=1)
        pairs.with_columns(rank=ranks.ravel()).filter(pl.col("rank") <= K).write_csv(f"{name}.csv")
    engine = {"engine": "json", "url": f"http://127.0.0.1:{port}", "hits": "hits"}
    Path("engine.json").write_text(json.dumps(engine | {"params": {"q": "{{query}}", "m": "{{market}}", "k": "{{k}}"}}))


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
    raise SystemExit("annotate did not start")


def as_process(words: list[str]) -> float:
    command = [sys.executable, "-m", "relgauge", *words]
    if words[0] != "annotate":
        return timed(command)[0]
    started = time.perf_counter()
    with subprocess.Popen(command) as server:
        seconds = until_listening(int(words[-1]), started)
        server.kill()
    return seconds


def as_call(words: list[str]) -> float:
    """`cli.main` only parses the words, calls the function and prints its result."""
    started = time.perf_counter()
    if words[0] == "annotate":
        threading.Thread(target=cli.main, args=[words], daemon=True).start()
        return until_listening(int(words[-1]), started)
    with contextlib.redirect_stdout(io.StringIO()):
        if cli.main(words):
            raise SystemExit(f"{words} failed")
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the generated files")
    parser.add_argument("--sizes", nargs="+", default=list(SIZES), choices=SIZES)
    options = parser.parse_args()
    engine, folder = ThreadingHTTPServer(("127.0.0.1", 0), Engine), options.folder.resolve()
    multiprocessing.get_context("fork").Process(target=engine.serve_forever, daemon=True).start()
    for size in options.sizes:
        queries, items, searches, few, audit, collected = SIZES[size]
        (folder / size).mkdir(parents=True, exist_ok=True)
        os.chdir(folder / size)
        write_shop(queries, items, searches, few, collected, engine.server_port)
        seconds: dict[str, list[float]] = {name: [] for name in COMMANDS}
        for way in (as_process, as_call):
            for earlier in ("run", "judge"):
                shutil.rmtree(earlier, ignore_errors=True)
            with tempfile.TemporaryDirectory() as os.environ["RELGAUGE_HOME"]:
                for name, command in COMMANDS.items():
                    seconds[name].append(
                        way(shlex.split(command.format(queries=queries, audit=audit, port=free_port())))
                    )
        for name, (process, call) in seconds.items():
            print(f"{size:6} {name:14} process {process:6.2f} s   call {call:6.2f} s", flush=True)


if __name__ == "__main__":
    main()
