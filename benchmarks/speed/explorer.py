"""`view` on a run of 50,000 queries in Chromium, and `annotate` with 20,000 answers already given."""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import polars as pl
from PIL import Image
from playwright.sync_api import sync_playwright

import relgauge
from relgauge.web.tasks import MOST_PAIRS, pairs_task

K, POOL, ITEMS, PICTURES = 25, 35, 300_000, 500
# Seconds from an action until the page has painted its result.
TIMED = """async ([selector, text]) => {
  const started = performance.now(), target = document.querySelector(selector);
  if (text === null) target.click();
  else Object.assign(target, { value: text }).dispatchEvent(new Event("input", { bubbles: true }));
  do await new Promise(requestAnimationFrame); while (document.body.ariaBusy === "true");
  await new Promise(setTimeout);
  return (performance.now() - started) / 1000;
}"""


def write_run(folder: Path, queries: int) -> None:
    rng = np.random.default_rng(0)
    words = np.array(["".join(letters) for letters in rng.choice(list("aeioubcdfghklmnprst"), (5000, 6))])

    def phrases(count: int, length: int) -> pl.Series:
        return (
            pl.DataFrame(words[rng.integers(len(words), size=(count, length))])
            .select(pl.concat_str(pl.all(), separator=" "))
            .to_series()
        )

    for number in range(PICTURES):
        Image.fromarray(rng.integers(0, 255, (8, 8, 3), np.uint8)).resize((600, 600)).save(folder / f"{number}.jpg")
    catalogue = pl.DataFrame(
        {"item_id": np.arange(ITEMS), "title": phrases(ITEMS, 8), "description": phrases(ITEMS, 40)}
    )
    catalogue.with_columns(image=pl.format("{}.jpg", pl.col("item_id") % PICTURES)).write_parquet(
        folder / "items.parquet"
    )
    names = phrases(queries, 3)
    items = (rng.integers(ITEMS, size=(queries, 1)) + np.arange(POOL) * 7919) % ITEMS
    grades = rng.integers(1, 6, items.shape)

    def table(width: int, **columns: np.ndarray) -> pl.DataFrame:
        return pl.DataFrame(
            {"query": names.gather(np.arange(queries).repeat(width))}
            | {name: values.ravel() for name, values in columns.items()}
        )

    orders = (np.argsort(-grades + noise * rng.normal(size=items.shape))[:, :K] for noise in (2, 2.1))
    ranks = np.tile(np.arange(1, K + 1), queries)
    arms = [table(K, rank=ranks, item_id=np.take_along_axis(items, top, 1)) for top in orders]
    arms[0].head(MOST_PAIRS).write_parquet(folder / "pairs.parquet")
    relgauge.compare(
        *arms,
        labels=table(POOL, item_id=items, label=grades),
        items=folder / "items.parquet",
        segments=pl.DataFrame({"query": names, "category": words[rng.integers(20, size=queries)]}),
        out=folder / "run",
    )


@contextmanager
def served(*arguments: object) -> Iterator[str]:
    command = [sys.executable, "-m", "relgauge", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
        finally:
            process.kill()


def report(name: str, seconds: list[float]) -> None:
    print(f"{name:34} median {1000 * statistics.median(seconds):5.0f} ms, slowest {1000 * max(seconds):5.0f} ms")


def time_explorer(run: Path) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        starts = []
        for _ in range(3):
            started = time.perf_counter()
            with served("view", run) as link:
                page.goto(link)
                page.wait_for_selector("#queries li")
                starts.append(time.perf_counter() - started)
        report("Command to first page", starts)
        with served("view", run) as link:
            page.goto(link)
            page.wait_for_selector("#queries li")
            texts = [
                text.split()[0][: 2 + n % 5] for n, text in enumerate(page.locator(".words bdi").all_inner_texts())
            ]
            report("Search", [page.evaluate(TIMED, ["#search", text]) for text in texts[:20]])
            report("Sort", [page.evaluate(TIMED, ["[name=sort]", key]) for key in ("gain", "lowest", "name", "loss")])
            page.evaluate(TIMED, ["#search", ""])
            opening, pictures = [], []
            for place in range(1, 21):
                started = time.perf_counter()
                opening.append(page.evaluate(TIMED, [f"#queries li:nth-child({place}) a", None]))
                page.wait_for_function("() => document.querySelectorAll('.result img').length >= 8")
                pictures.append(time.perf_counter() - started)
                page.wait_for_timeout(300)
            report("Open a query", opening)
            report("Open a query, to its 8th picture", pictures)


def time_labelling(folder: Path) -> None:
    out, source = folder / "labels.csv", folder / "pairs.parquet"
    out.unlink(missing_ok=True)
    task = pairs_task(source, out, size=None, k=None, seed=0, columns=())
    given = task.pairs.head(-30).with_columns(format=2, rater=pl.lit("earlier"), label=3)
    task.files.journal.write_text("".join(json.dumps(row) + "\n" for row in given.iter_rows(named=True)))
    arguments = ("annotate", source, "--items", folder / "items.parquet", "--out", out)
    with served(*arguments) as link, httpx.Client(base_url=link, trust_env=False) as client:
        rater = {"identity": client.post("/start").json()["identity"], "rater": "timed", "device": ""}
        reply, seconds = client.post("/join", json=rater), []
        while pairs := reply.json()["next_pairs"]:
            reply = client.post("/answer", json=rater | {"pair": pairs[0], "label": 4})
            seconds.append(reply.elapsed.total_seconds())
    report("Save the 20,000th answer", seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the generated run, which is made once")
    parser.add_argument("--queries", type=int, default=50_000)
    options = parser.parse_args()
    if not (options.folder / "run/result.json").exists():
        options.folder.mkdir(parents=True, exist_ok=True)
        write_run(options.folder, options.queries)
    time_explorer(options.folder / "run")
    time_labelling(options.folder)


if __name__ == "__main__":
    main()
