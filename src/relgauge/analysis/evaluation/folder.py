"""An evaluation's folder: its result and tables for people to read, and the state that `view` opens."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from relgauge.analysis.evaluation.results import Evaluation, Leaderboard
from relgauge.analysis.evaluation.scoreboard import LabelledArms
from relgauge.analysis.run_folder import read_whole
from relgauge.common.errors import InputError
from relgauge.common.files import write_text
from relgauge.experiment.experiment import AlignedArms
from relgauge.stats.arrays import Floats
from relgauge.tables.write import write_table

FORMAT = 1
_MANIFEST = "state/evaluation.json"
_TABLES = ("queries", "draws", "segments", "pairs", "slots")


@dataclass(frozen=True)
class StoredEvaluation:
    folder: Path
    result: dict[str, Any]  # as --json prints it
    arm_names: list[str]  # by the numbers in the slots' `arm`
    experiment: AlignedArms
    labels: pl.DataFrame  # a row for each pair: pair, label, [score], grade, problem
    items: pl.DataFrame | None  # the catalogue's rows for the results
    scores: pl.DataFrame  # arm (its number), query_no, then a column for each metric; null where it is open
    guideline: str | None

    @property
    def grades(self) -> Floats:
        return self.labels["grade"].to_numpy()


def is_evaluation(folder: Path) -> bool:
    return (folder / _MANIFEST).exists()


def save_evaluation(
    folder: Path,
    result: Evaluation | Leaderboard,
    labelled: LabelledArms,
    items: pl.DataFrame | None,
    guideline: str | None,
) -> None:
    arms, per_query = labelled.scorer.arms, result.per_query
    metrics = result.metrics if isinstance(result, Evaluation) else result.arms[0].metrics
    row = pl.int_range(pl.len(), dtype=pl.UInt32)
    scores = per_query.select(arm=row // arms.queries.height, query_no=row % arms.queries.height)
    state = {name: getattr(arms, name) for name in _TABLES} | {"labels": labelled.labels.drop("new"), "items": items}
    state["scores"] = scores.hstack([per_query[metric.name] for metric in metrics])
    for name, table in state.items():
        if table is not None and table.width:
            write_table(table, folder / f"state/{name}.parquet")
    write_table(per_query, folder / "queries.csv")
    write_table(result.labels, folder / "labels.csv")
    write_text(folder / "result.json", result.to_json())
    manifest = {
        "format": FORMAT,
        "arms": per_query["arm"].unique(maintain_order=True).to_list(),
        "experiment": {name: getattr(arms, name) for name in ("k", "weighting", "personalised")},
        "guideline": guideline,
    }
    write_text(folder / _MANIFEST, json.dumps(manifest))


def open_evaluation(path: str | os.PathLike[str]) -> StoredEvaluation:
    return read_whole(Path(path).expanduser(), _read)


def _read(folder: Path) -> StoredEvaluation:
    if not is_evaluation(folder):
        raise InputError(f"{folder} is not a finished evaluation. Make one with `evaluate --out`")
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise InputError(f"{folder} was written by a newer relgauge: upgrade to open it")
        files = {name: folder / f"state/{name}.parquet" for name in (*_TABLES, "labels", "items", "scores")}
        tables = {name: pl.read_parquet(file, glob=False) for name, file in files.items() if file.exists()}
        tables.setdefault("segments", pl.DataFrame())
        return StoredEvaluation(
            folder=folder,
            result=json.loads((folder / "result.json").read_bytes()),
            arm_names=manifest["arms"],
            experiment=AlignedArms(**manifest["experiment"] | {name: tables[name] for name in _TABLES}),
            labels=tables["labels"],
            items=tables.get("items"),
            scores=tables["scores"],
            guideline=manifest["guideline"],
        )
    except (ValueError, KeyError, FileNotFoundError, pl.exceptions.PolarsError) as error:
        raise InputError(f"the evaluation {folder} is damaged ({error!r}). Run `evaluate` again") from None
