"""What a decision costs: verdicts after audits of 100, 300 and 1,000 labels, and how well `audit` forecast their width.

    python benchmarks/audit_verdicts.py DATA            # every pair of rankers in the product sets
    python benchmarks/audit_verdicts.py DATA --harmless # how often a change with no true effect passes the gate

benchmarks/verdicts.py defines wrong and found.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import polars as pl
from label_errors import harmless_change, table
from public import grades_of
from validations import judged_labels
from verdicts import SCALES, LabelledSet, outcomes, summary

import relgauge
from relgauge.analysis.results import Correction
from relgauge.analysis.run import Run
from relgauge.auditing.correction import AuditAnalysis
from relgauge.auditing.forecast import LiftForecast
from relgauge.auditing.plan import AuditPlan
from relgauge.auditing.sheet import AuditLabels
from relgauge.experiment.inputs import align_treatments, read_query_tables
from relgauge.labelling.budget import Graded

SIZES = (100, 300, 1000)


def run_in_memory(control: pl.DataFrame, treatment: pl.DataFrame, judged: pl.DataFrame, **traffic: Any) -> Run:
    """What `compare --out` would save, without the time that writing a report takes."""
    result = relgauge.compare(control, treatment, judged=judged, scale="1-5", **traffic)
    arms, tables = {"control": control, "treatment": treatment}, read_query_tables(**traffic)
    experiment = align_treatments(arms, tables, k=None, short_lists=False, absent="bound", seed=0)[0].experiment
    scores = judged.select("query", "item_id", label="score" if "score" in judged.columns else "label")
    graded = Graded(experiment, grades_of(experiment, scores))
    return Run(Path(), result.to_dict(), graded, pl.DataFrame(), None, None, None)


def labelled_so_far(plan: AuditPlan, people: np.ndarray, labels: int) -> AuditAnalysis:
    answered = np.zeros(len(people), bool)
    answered[plan.sent[:labels]] = True
    return AuditAnalysis(plan, AuditLabels(np.where(answered, people, np.nan), answered, None, 0))


def audits(run: Run, people: pl.DataFrame, sizes: Sequence[int], seed: int) -> Iterator[tuple[Any, dict]]:
    """One audit, extended to each size. With each result, its width as forecast at first, and from the first size."""
    if not run.result["pairs_moved"]:  # two rankers that return the same lists need no audit
        yield from ((SimpleNamespace(**run.result), {"size": size}) for size in sizes)
        return
    plan, truth = AuditPlan.new(run, seed), grades_of(run.experiment, people)
    first = later = LiftForecast.of(labelled_so_far(plan, truth, 0))
    for size in sizes:
        plan = plan.extended(size)
        analysis = labelled_so_far(plan, truth, size)
        result = analysis.result([])
        width = (result.lift_high - result.lift_low) / 2
        yield result, {"size": size, "width": width, "first": first.width(size), "later": later.width(size)}
        later = LiftForecast.of(analysis) if size == sizes[0] else later


def audited_outcomes(labelled: LabelledSet, judged: pl.DataFrame, *, with_log: bool) -> Iterator[dict[str, Any]]:
    found: list[list[tuple[Correction, dict]]] = []

    def audit_each_size(control: pl.DataFrame, treatment: pl.DataFrame, log: pl.DataFrame | None) -> Correction:
        found.append(
            list(audits(run_in_memory(control, treatment, judged, log=log), labelled.people, SIZES, len(found)))
        )
        return found[-1][0][0]

    list(outcomes(labelled, audit_each_size, with_log=with_log))
    for of_size in zip(*found, strict=True):
        results = (result for result, _ in of_size)
        rows = outcomes(labelled, lambda *_, results=results: next(results), with_log=with_log)
        yield from (row | widths for row, (_, widths) in zip(rows, of_size, strict=True))


def forecast_summary(rows: pl.DataFrame) -> pl.DataFrame:
    """The forecast over the width that came: its median, and the share within 25%."""
    ratios = {name: pl.col(name) / pl.col("width") for name in ("first", "later")}
    return rows.group_by("set", "size", maintain_order=True).agg(
        pl.median("width"),
        *(ratio.median() for ratio in ratios.values()),
        *(((ratio - 1).abs() <= 0.25).mean().alias(f"{name} within 25%") for name, ratio in ratios.items()),
    )


def harmless_passes(moved: float, sizes: Sequence[int], trials: int, rng: np.random.Generator) -> np.ndarray:
    """For each size of audit, how often `correct --gate` passes. The judge is off by 0.6 a label."""
    passed = []
    for trial in range(trials):
        control, treatment, truth = harmless_change(moved, rng)
        run = run_in_memory(control, treatment, table("label", np.clip(np.rint(rng.normal(truth, 0.6)), 1, 5)))
        passed.append([result.passed for result, _ in audits(run, table("label", truth), sizes, trial)])
    return np.mean(passed, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=list(SCALES)[:3], choices=list(SCALES))
    parser.add_argument("--judged", help="keywords, a table in each set's folder, or a path with {set} in it")
    parser.add_argument("--held-out", action="store_true", help="leave out the queries of the train files")
    parser.add_argument("--log", action="store_true", help="weight the queries by a Zipf log")
    parser.add_argument("--harmless", type=int, nargs="?", const=100, metavar="TRIALS")
    options, rows = parser.parse_args(), []
    for moved in (0.02, 0.1, 0.5) if options.harmless else ():
        sizes = (*SIZES, 3000, 10_000)
        shares = harmless_passes(moved, sizes, options.harmless, np.random.default_rng(0))
        print(f"{moved:.0%} of the discount moves:", dict(zip(sizes, shares.tolist(), strict=True)), flush=True)
    for name in () if options.harmless else options.sets:
        labelled = LabelledSet.read(options.data, name)
        labelled = labelled.held_out() if options.held_out else labelled
        rows += audited_outcomes(labelled, judged_labels(labelled, options.judged), with_log=options.log)
    for size in SIZES if rows else ():
        print(f"{size} labels\n{summary(pl.DataFrame(rows).filter(size=size))}")
    with pl.Config(tbl_rows=-1, float_precision=3):
        print(forecast_summary(pl.DataFrame(rows)) if rows else "")


if __name__ == "__main__":
    main()
