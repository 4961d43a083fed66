"""`compare --labels` on 20,000 queries as a whole process, against ir_measures with SciPy, and ranx."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import polars as pl
from timing import fastest

QUERIES, K, POOL = 20_000, 25, 35

IR_MEASURES = """
import sys, ir_measures, scipy.stats
evaluator = ir_measures.evaluator([ir_measures.MEASURE@25], ir_measures.read_trec_qrels(sys.argv[3]))
control, treatment = (
    {found.query_id: found.value for found in evaluator.iter_calc(ir_measures.read_trec_run(run))}
    for run in sys.argv[1:3]
)
deltas = [treatment[query] - control[query] for query in control]
scipy.stats.ttest_1samp(deltas, 0)
print(sum(deltas) / len(deltas))
"""
RANX = """
import sys, ranx
runs = [ranx.Run.from_file(run, kind="trec", name=run) for run in sys.argv[1:3]]
print(ranx.compare(ranx.Qrels.from_file(sys.argv[3], kind="trec"), runs, ["dcg@25"], stat_test="student"))
"""


def write_experiment(folder: Path) -> None:
    rng = np.random.default_rng(0)
    items = np.argsort(rng.random((QUERIES, POOL)), axis=1) * 100_000 + rng.integers(100_000, size=(QUERIES, 1))
    grades = rng.integers(1, 6, items.shape)
    named = {"query": "q" + pl.col("query").cast(pl.String), "item_id": "doc" + pl.col("item_id").cast(pl.String)}
    labels = pl.DataFrame({"query": np.arange(QUERIES).repeat(POOL), "item_id": items.ravel(), "label": grades.ravel()})
    tables = {"labels": (labels, ["query", pl.lit(0), "item_id", "label"])}
    for name, noise in (("control", 2), ("treatment", 2.1)):
        top = np.argsort(-grades + noise * rng.normal(size=items.shape), axis=1)[:, :K]
        ranked = {"rank": np.tile(np.arange(1, K + 1), QUERIES), "item_id": np.take_along_axis(items, top, 1).ravel()}
        trec = [
            "query",
            pl.lit("Q0").alias("iteration"),
            "item_id",
            "rank",
            100 - pl.col("rank"),
            pl.lit(name).alias("tag"),
        ]
        tables[name] = (pl.DataFrame({"query": np.arange(QUERIES).repeat(K), **ranked}), trec)
    for name, (table, trec) in tables.items():
        table.with_columns(**named).write_csv(folder / f"{name}.csv")
        table.with_columns(**named).select(trec).write_csv(folder / f"{name}.txt", separator=" ", include_header=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the generated files")
    parser.add_argument("--peers", default=sys.executable, help="a Python that has ir_measures and ranx")
    parser.add_argument("--repeats", type=int, default=2, help="the fastest counts, so ranx is warm")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    write_experiment(options.folder)
    trec, csv = (
        [options.folder / f"{name}.{kind}" for name in ("control", "treatment", "labels")] for kind in ("txt", "csv")
    )
    ours = [sys.executable, "-m", "relgauge", "compare", "--json"]
    commands = {
        "relgauge, TREC files": [*ours, *trec[:2], "--labels", trec[2]],
        "relgauge, CSV": [*ours, *csv[:2], "--labels", csv[2]],
        "ir_measures, SDCG": [options.peers, "-c", IR_MEASURES.replace("MEASURE", "SDCG(max_rel=5)"), *trec],
        "ir_measures, nDCG": [options.peers, "-c", IR_MEASURES.replace("MEASURE", "nDCG"), *trec],
        "ranx, DCG": [options.peers, "-W", "ignore", "-c", RANX, *trec],
    }
    results = fastest(commands, options.repeats) if options.repeats else {}
    for name, (seconds, gigabytes, _) in results.items():
        print(f"{name:22} {seconds:6.2f} s  {seconds / results['relgauge, TREC files'][0]:5.1f}x  {gigabytes:.1f} GB")
    if results:
        print("delta:", json.loads(results["relgauge, TREC files"][2])["delta"], results["ir_measures, SDCG"][2])


if __name__ == "__main__":
    main()
