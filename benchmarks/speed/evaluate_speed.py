"""`evaluate` with five metrics on 20,000 queries, from TREC files, against ir_measures and ranx."""

import argparse
import json
import sys
from pathlib import Path

from compare_speed import write_experiment
from timing import timed

# Each peer gets the metrics in its quickest form: RR with a cutoff would make ir_measures go through the run twice.
METRICS = ["nDCG@10", "P(rel=2)@10", "RR(rel=2)", "AP(rel=2)", "R(rel=2)@25"]
SCRIPT = """
import sys, time
{imports}
run, qrels, started = *sys.argv[1:], time.perf_counter()
{work}
print([time.perf_counter() - started, *map(float, scores)])
"""
RELGAUGE = SCRIPT.format(
    imports="from relgauge import evaluate",
    work=f"scores = [found.value for found in evaluate(run, labels=qrels, scale='0-5', metrics={METRICS}).metrics]",
)
IR_MEASURES = SCRIPT.format(
    imports=f"from ir_measures import *; measures = [{', '.join(METRICS)}]",
    work="scores = map(calc_aggregate(measures, read_trec_qrels(qrels), read_trec_run(run)).get, measures)",
)
RANX = SCRIPT.format(
    imports="from ranx import *; measures = ['ndcg@10', 'precision@10-l2', 'mrr-l2', 'map-l2', 'recall@25-l2']",
    work="scores = evaluate(Qrels.from_file(qrels, kind='trec'), Run.from_file(run, kind='trec'), measures).values()",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the generated files")
    parser.add_argument("--ranx", help="a Python that has ranx")
    parser.add_argument("--repeats", type=int, default=3, help="the fastest counts, so ranx is warm")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    write_experiment(options.folder)
    run, qrels = options.folder / "control.txt", options.folder / "labels.txt"
    command = [sys.executable, "-m", "relgauge", "evaluate", run, "--labels", qrels, "--scale", "0-5"]
    scripts = {"relgauge, Python": (sys.executable, RELGAUGE), "ir_measures": (sys.executable, IR_MEASURES)}
    scripts |= {"ranx": (options.ranx, RANX)} if options.ranx else {}
    commands = {"relgauge, command": [*command, "--metrics", *METRICS]} | {
        name: [python, "-W", "ignore", "-c", script, run, qrels] for name, (python, script) in scripts.items()
    }
    rounds = [{name: timed(words) for name, words in commands.items()} for _ in range(options.repeats)]
    print(f"{'':20}{'process':>9}{'after imports':>15}")
    for name in commands:
        line = f"{name:20}{min(one[name][0] for one in rounds):7.2f} s"
        if name in scripts:
            seconds, *scores = min(json.loads(one[name][2]) for one in rounds)
            line += f"{seconds:13.2f} s  " + " ".join(f"{score:.9f}" for score in scores)
        print(line)


if __name__ == "__main__":
    main()
