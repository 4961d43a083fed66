"""The runs in a folder, oldest first, with what changed between them and what audits found."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path, PurePath
from statistics import fmean
from typing import Any

import polars as pl

from relgauge.analysis.run_folder import created, query_set
from relgauge.common.errors import InputError
from relgauge.common.result import Result


@dataclass(frozen=True)
class Figure:
    """An estimate and its confidence interval. None is a value that is not known, or an end that is not bounded."""

    value: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Verdict:
    verdict: str
    passed: bool
    lift: Figure
    harmed_segments: int


@dataclass(frozen=True)
class PastAudit:
    corrected: Verdict
    human_labels: int
    bias: Figure  # the judge's delta minus people's, in sDCG


@dataclass(frozen=True)
class PastRun:
    name: str  # its path inside the folder
    date: str  # ISO 8601, in UTC
    kind: str  # comparison, evaluation or leaderboard
    ranker: str  # the treatment, the one arm, or the best arm
    control: str | None
    arms: int  # the number of arms on a leaderboard, and otherwise 1
    judge: str
    judge_id: str  # the hash of the judge or of its table, or else `labels_id`
    labels_id: str  # the hashes of the tables of --labels
    by_model: bool  # some or all of the grades are a model's
    unreliable: bool  # the judge was blind, or failed its validation
    judge_error: float  # the systematic error, in grades, that a comparison's interval allows for
    k: int
    queries: int
    query_set: str | None
    weighting: str
    metric: str
    score: Figure  # the ranker's own level. A comparison gives it no interval
    score_exact: bool  # False if missing labels or lists, or a budget, make the score an estimate
    judged: Verdict | None  # a comparison's verdict as it was run
    audit: PastAudit | None
    changed: list[str] = field(default_factory=list)  # since the previous run of its series

    @property
    def series(self) -> str:
        """The chart that the run belongs to: the lift for a comparison, or the metric for an evaluation."""
        return "lift" if self.judged else self.metric

    @property
    def final(self) -> Verdict | None:
        """People's verdict where there is one."""
        return self.audit.corrected if self.audit else self.judged


@dataclass(frozen=True)
class JudgeRecord:
    """The bias of one judge, in sDCG, over all audits of its runs."""

    judge: str
    audits: int
    verdicts_changed: int
    mean_bias: float
    largest_bias: float
    clearly_off: int  # audits whose interval for the bias excludes zero


@dataclass(frozen=True, repr=False)
class History(Result):
    folder: str
    runs: list[PastRun]
    judges: list[JudgeRecord]
    unreadable: list[str]
    out: str | None = None

    @property
    def table(self) -> pl.DataFrame:
        """A row for each run."""
        return pl.DataFrame(map(_row, self.runs), infer_schema_length=None)


_SETUP = {
    "judge": lambda run: (run.judge_id, run.labels_id),
    "judge_error": lambda run: run.judge_error,
    "queries": lambda run: run.query_set,
    "weighting": lambda run: run.weighting,
    "k": lambda run: run.k,
}


def read_history(folder: Path, metric: str | None = None, last: int | None = None) -> History:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the one that holds your runs")
    paths = list(_run_folders(folder))
    with ThreadPoolExecutor(4) as pool:  # a run of version 0.2 needs a Parquet file read
        found = list(pool.map(lambda path: _try_reading(path, folder, metric), paths))
    runs = sorted((run for run in found if run), key=lambda run: (run.date, _natural_order(run.name)))
    unreadable = [_name(path, folder) for path, run in zip(paths, found, strict=True) if run is None]
    if not runs:
        why = f"{unreadable[0]} is damaged" if unreadable else f"Make one with `compare --out {folder / 'NAME'}`"
        raise InputError(f"{folder} holds no run that can be read. {why}")
    if metric and not (runs := [run for run in runs if run.series == metric]):
        raise InputError(f"no evaluation in {folder} measured {metric}")
    runs = list(_with_changes(runs))[-(last or 0) :]
    return History(str(folder), runs, _judge_records(runs), sorted(unreadable))


def _run_folders(folder: Path) -> Iterator[Path]:
    """At any depth. A run of several treatments counts as its subfolders."""
    for parent, subfolders, files in os.walk(folder):
        if "state" in subfolders and "result.json" in files and not Path(parent, "state/treatments.json").exists():
            yield Path(parent)
        subfolders[:] = [name for name in subfolders if name != "state" and not name.startswith(".")]


def _name(path: Path, folder: Path) -> str:
    return folder.resolve().name if path == folder else path.relative_to(folder).as_posix()


def _natural_order(name: str) -> list[str | int]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", name))]


def _try_reading(path: Path, folder: Path, metric: str | None) -> PastRun | None:
    try:
        return _read(path, _name(path, folder), metric)
    except OSError, ValueError, LookupError, TypeError, AttributeError, pl.exceptions.PolarsError:
        return None


def _read(path: Path, name: str, metric: str | None) -> PastRun:
    result = json.loads((path / "result.json").read_bytes())
    inputs, is_comparison = result["inputs"], "verdict" in result
    ranker = result["arms"][0] if result.get("kind") == "leaderboard" else result
    if is_comparison:
        metric, score = f"sDCG@{result['k']}", Figure(result["treatment"], None, None)
        exact = not result.get("level_estimated")
    else:
        measured = {row["name"]: row for row in ranker["metrics"]}
        metric = metric if metric in measured else result.get("metric") or next(iter(measured))
        score, exact = _figure(measured[metric], "value", "ci_low", "ci_high"), measured[metric]["exact"]
    allowance = result.get("label_error") or {}  # version 0.2 made no allowance for label errors
    labels_id = "+".join(sorted(found for name, found in inputs.items() if re.fullmatch(r"labels( \d+)?", name)))
    judge = PurePath(result["judge"]).name if PurePath(result["judge"]).is_absolute() else result["judge"]
    return PastRun(
        name=name,
        date=created(path) or datetime.fromtimestamp((path / "state/run.json").stat().st_mtime, UTC).isoformat(),
        kind="comparison" if is_comparison else result["kind"],
        ranker=ranker["name"],
        control=result.get("control_name"),
        arms=len(result["arms"]) if result.get("kind") == "leaderboard" else 1,
        judge=judge,
        judge_id=str(inputs.get("judge") or inputs.get("judged") or labels_id),
        labels_id=labels_id,
        by_model=result["whose"] == "judge" or allowance.get("source") == "model",
        unreliable=bool(result.get("unreliable") or result.get("withheld")),
        judge_error=allowance.get("judge_error", 0.0),
        k=result["k"],
        queries=result["queries"],
        query_set=query_set(path),
        weighting=result["weighting"],
        metric=str(metric),
        score=score,
        score_exact=exact,
        judged=_verdict(result) if is_comparison else None,
        audit=_audit(path / "corrected.json"),
    )


def _figure(fields: dict[str, Any], *names: str) -> Figure:
    return Figure(*(None if fields[name] is None else float(fields[name]) for name in names))


def _verdict(result: dict[str, Any]) -> Verdict:
    harmed = sum(segment["harmed"] for segment in result["segments"])
    return Verdict(result["verdict"], result["passed"], _figure(result, "lift", "lift_low", "lift_high"), harmed)


def _audit(file: Path) -> PastAudit | None:
    if not file.exists():
        return None
    result = json.loads(file.read_bytes())
    return PastAudit(_verdict(result), result["human_labels"], _figure(result["bias"], "delta", "ci_low", "ci_high"))


def _with_changes(runs: list[PastRun]) -> Iterator[PastRun]:
    previous: dict[str, PastRun] = {}
    for run in runs:
        before = previous.get(run.series, run)
        yield replace(run, changed=[name for name, part in _SETUP.items() if part(run) != part(before)])
        previous[run.series] = run


def _judge_records(runs: list[PastRun]) -> list[JudgeRecord]:
    audited: dict[str, list[tuple[PastRun, PastAudit]]] = defaultdict(list)
    for run in runs:
        if run.audit:
            audited[run.judge_id].append((run, run.audit))
    records = []
    for found in audited.values():
        biases = [audit.bias for _, audit in found]
        records.append(
            JudgeRecord(
                judge=found[-1][0].judge,
                audits=len(found),
                verdicts_changed=sum(run.judged.verdict != a.corrected.verdict for run, a in found if run.judged),
                mean_bias=fmean(bias.value or 0 for bias in biases),
                largest_bias=max((bias.value or 0 for bias in biases), key=abs),
                clearly_off=sum((bias.low or 0) > 0 or (bias.high or 0) < 0 for bias in biases),
            )
        )
    return records


def _row(run: PastRun) -> dict[str, Any]:
    def spread(name: str, figure: Figure | None) -> dict[str, float | None]:
        values = (figure.value, figure.low, figure.high) if figure else (None, None, None)
        return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))

    final, judged, audit = run.final, run.judged, run.audit
    return {
        **{name: getattr(run, name) for name in ("name", "date", "kind", "ranker", "control")},
        "verdict": final and final.verdict,
        "passed": final and final.passed,
        **spread("lift", final.lift if final else None),
        "metric": run.metric,
        **spread("score", run.score),
        "score_exact": run.score_exact,
        "human_labels": audit and audit.human_labels,
        "judge_verdict": judged and judged.verdict,
        "judge_lift": judged and judged.lift.value,
        **spread("bias", audit.bias if audit else None),
        **{name: getattr(run, name) for name in ("judge", "by_model", "unreliable", "k", "queries")},
        "changed": " ".join(run.changed),
    }
