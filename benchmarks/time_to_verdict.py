"""Time to a verdict of equal precision, against the paper's procedure on tuned transformers.

    python benchmarks/time_to_verdict.py DATA/flickr JUDGE

JUDGE is a SmolVLM that `train` wrote. Each pair of the flickr experiment gets a picture of its own, so no item repeats
between queries. Our side is one whole process with an empty store, in int8 unless told otherwise; transformers is in
bfloat16. The paper's side labels every slot of both arms, for as many queries as make its paired t interval as narrow:
its time is those slots over transformers' measured rate.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import polars as pl
from PIL import Image
from plain_vlm import Item
from scipy.stats import t
from timing import timed
from vlm_speed import Ours, Transformers, rate_of, tune

import relgauge
from relgauge.judges.folder import read_manifest
from relgauge.judges.vlm.trained import trained_setup

ARMS = "control", "treatment"


def write_distinct(source: Path, folder: Path) -> pl.DataFrame:
    """The pairs. A picture differs from its photo in two pixels."""
    arms = [pl.read_csv(source / f"{arm}.csv", infer_schema=False) for arm in ARMS]
    pairs = pl.concat(arms).select("query", "item_id").unique(maintain_order=True).with_row_index("own")
    for own, photo in pairs.join(pl.read_csv(source / "items.csv"), on="item_id").select("own", "image").rows():
        picture = Image.open(source / photo).convert("RGB")
        picture.paste((own % 256, own // 256, 0), (0, 0, 2, 1))
        picture.save(folder / f"{own}.png", compress_level=0)
    pairs.select(item_id="own", image=pl.format("{}.png", "own")).write_csv(folder / "items.csv")
    for name, arm in zip(ARMS, arms, strict=True):
        arm.join(pairs, on=["query", "item_id"]).select("query", "rank", item_id="own").write_csv(
            folder / f"{name}.csv"
        )
    return pairs


def queries_for(half_width: float, spread: float) -> int:
    return next(n for n in range(2, 10**6) if t.ppf(0.975, n - 1) * spread / n**0.5 <= half_width)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("judge", type=Path)
    parser.add_argument("--budget", type=int, default=800)
    parser.add_argument("--precision", default="int8")
    options = parser.parse_args()
    # The spread of the queries' deltas is the same with shared photos, which are far quicker to label.
    files = [options.folder / f"{arm}.csv" for arm in ARMS]
    full = relgauge.compare(
        *files, items=options.folder / "items.csv", judge=options.judge, precision=options.precision
    )
    spread = full.per_query["delta"].std()
    with tempfile.TemporaryDirectory() as scratch:
        folder, os.environ["RELGAUGE_HOME"] = Path(scratch), f"{scratch}/home"
        pairs = write_distinct(options.folder, folder)
        slots = sum(pl.read_csv(folder / f"{arm}.csv").height for arm in ARMS)
        command = [sys.executable, "-m", "relgauge", "compare", *(folder / f"{arm}.csv" for arm in ARMS), "--json"]
        command += ["--items", folder / "items.csv", "--judge", options.judge, "--precision", options.precision]
        seconds, _, output = timed([*command, "--budget", options.budget])
        setup = trained_setup(options.judge, read_manifest(options.judge), "bfloat16")
        theirs, some = Transformers(setup, Ours(setup)), pairs.sample(18, seed=0).select("own", "query").rows()
        items = [Item({}, folder / f"{own}.png", [query]) for own, query in some]
        best = tune("transformers", theirs.settings([1, 2, 4]), items[:4])
        rate = statistics.median(rate_of(partial(best, items))[0] for _ in range(3))
    ours = json.loads(output)
    labels, half_width = ours["labels_used"], (ours["ci_high"] - ours["ci_low"]) / 2
    queries = queries_for(half_width, spread)
    needed = queries * slots / full.queries
    print(f"all labels: {full.verdict}, delta {full.delta:+.4f}; a query's delta has the deviation {spread:.4f}")
    print(
        f"{options.precision}: {ours['verdict']}, {ours['delta']:+.4f} ± {half_width:.4f} "
        f"from {labels} labels in {seconds:.0f} s"
    )
    print(f"the paper's: {queries} queries, {needed:,.0f} slots at {rate:.2f} a second, {needed / rate:,.0f} s")
    repeats, engine = slots / pairs.height, labels / seconds / rate
    print(
        f"{needed / rate / seconds:.1f}x = engine {engine:.2f} x a pair in both arms labelled once {repeats:.2f}",
        end="",
    )
    print(f" x budget {needed / repeats / labels:.2f}")
    scores = full.labels.select("query", "item_id", label="score")
    others = (relgauge.compare(*files, labels=scores, budget=options.budget, seed=seed) for seed in range(8))
    counts = sorted(queries_for((other.ci_high - other.ci_low) / 2, spread) for other in others)
    gains = [count * slots / full.queries / rate / seconds for count in counts]
    print(
        f"with the widths of eight seeds: {gains[0]:.1f}x to {gains[-1]:.1f}x, median {statistics.median(gains):.1f}x"
    )


if __name__ == "__main__":
    main()
