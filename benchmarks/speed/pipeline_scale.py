"""`compare` with a judge that does no work, on a catalogue of 10 million items: the pipeline's own time and memory."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from timing import timed

ITEMS, K, NEW = 10_000_000, 25, 15  # the treatment brings 15 results that the control lacks

COMPARE = """
import sys, numpy, relgauge
from relgauge.judges.protocol import JudgeSpec

class Trivial:
    batch_pairs = 1000

    def grade(self, cases):
        grades = [len(case.fields["title"][0]) % 5 for case in cases for _ in case.queries]
        return numpy.eye(5, dtype="float32")[grades]

result = relgauge.compare(*sys.argv[1:3], items=sys.argv[3], judge=JudgeSpec("trivial", {"kind": "trivial"}, Trivial))
print(result.labels_new)
"""


def write_files(folder: Path, pairs: int) -> list[Path]:
    files = [folder / f"control-{pairs}.parquet", folder / f"treatment-{pairs}.parquet", folder / "items.parquet"]
    item_id = pl.format("item-{}", "item_id").alias("item_id")
    if not files[2].exists():
        items = pl.LazyFrame({"item_id": np.arange(ITEMS)})
        items.select(item_id, title=pl.format("A product with the number {}", "item_id")).sink_parquet(files[2])
    queries = pairs // (K + NEW)
    pool = np.random.default_rng(0).integers(ITEMS, size=(queries, K + NEW))
    for file, listed in zip(files, (pool[:, :K], pool[:, NEW:]), strict=False):
        ranked = {"rank": np.tile(np.arange(1, K + 1), queries), "item_id": listed.ravel()}
        arm = pl.LazyFrame({"query": np.arange(queries).repeat(K), **ranked})
        arm.with_columns(item_id, query=pl.format("words of search {}", "query")).sink_parquet(file)
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the generated files")
    parser.add_argument("--pairs", type=int, nargs="+", default=[1_000_000, 10_000_000])
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for pairs in options.pairs:
        files = write_files(options.folder, pairs)
        with tempfile.TemporaryDirectory(dir=options.folder) as os.environ["RELGAUGE_HOME"]:
            for store in ("empty", "full"):
                seconds, gigabytes, new = timed([sys.executable, "-c", COMPARE, *files])
                print(
                    f"{pairs:>10,} pairs, {store:5} store: {seconds:5.1f} s, {pairs / seconds:7,.0f} pairs/s, "
                    f"{gigabytes:.1f} GB, {int(new):,} judged",
                    flush=True,
                )


if __name__ == "__main__":
    main()
