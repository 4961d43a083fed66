"""`evaluate` with five metrics on 20,000 queries as a whole process, against ir_measures and ranx."""

import argparse
import json
import sys
from pathlib import Path

from compare_speed import write_experiment
from timing import fastest

METRICS = ["nDCG@10", "P(rel=2)@10", "RR(rel=2)", "AP(rel=2)", "R(rel=2)@25"]
# Each peer gets the metrics in its quickest form: RR with a cutoff would make ir_measures read the run twice.
IR_MEASURES = f"""
import sys
from ir_measures import AP, P, R, RR, calc_aggregate, nDCG, read_trec_qrels, read_trec_run
measures = [{", ".join(METRICS)}]
found = calc_aggregate(measures, read_trec_qrels(sys.argv[2]), read_trec_run(sys.argv[1]))
print([found[measure] for measure in measures])
"""
RANX = """
import sys, ranx
qrels, run = ranx.Qrels.from_file(sys.argv[2], kind="trec"), ranx.Run.from_file(sys.argv[1], kind="trec")
found = ranx.evaluate(qrels, run, ["ndcg@10", "precision@10-l2", "mrr-l2", "map-l2", "recall@25-l2"])
print([float(value) for value in found.values()])
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the generated files")
    parser.add_argument("--ranx", help="a Python that has ranx")
    parser.add_argument("--repeats", type=int, default=3, help="the fastest counts, so ranx is warm")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    write_experiment(options.folder)
    run, qrels, run_csv, labels_csv = (
        options.folder / f"{name}.{kind}" for kind in ("txt", "csv") for name in ("control", "labels")
    )
    ours = [sys.executable, "-m", "relgauge", "evaluate", "--json", "--scale", "0-5", "--metrics", *METRICS]
    commands = {
        "relgauge, TREC files": [*ours, "--labels", qrels, "--", run],
        "relgauge, CSV": [*ours, "--labels", labels_csv, "--", run_csv],
        "ir_measures": [sys.executable, "-c", IR_MEASURES, run, qrels],
    }
    if options.ranx:
        commands["ranx"] = [options.ranx, "-W", "ignore", "-c", RANX, run, qrels]
    results = fastest(commands, options.repeats)
    for name, (seconds, gigabytes, output) in results.items():
        found = json.loads(output)
        values = [metric["value"] for metric in found["metrics"]] if name.startswith("relgauge") else found
        ratio, scores = seconds / results["relgauge, TREC files"][0], " ".join(f"{value:.9f}" for value in values)
        print(f"{name:22} {seconds:6.2f} s  {ratio:5.1f}x  {gigabytes:.1f} GB  {scores}")


if __name__ == "__main__":
    main()
