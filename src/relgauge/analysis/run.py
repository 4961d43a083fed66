"""A saved comparison: its results, and the state that `power`, `audit`, `correct` and `view` load."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from relgauge.analysis.results import Comparison, Comparisons
from relgauge.analysis.run_folder import AUDIT, Draft, amendment, created, exclusive, read_whole
from relgauge.common.errors import InputError
from relgauge.common.files import write_text
from relgauge.experiment.experiment import Experiment, indices
from relgauge.labelling.budget import Graded
from relgauge.stats.budget import Draw
from relgauge.stats.swaps import Swaps
from relgauge.tables.write import write_table

FORMAT = 1
_TABLES = ("queries", "draws", "segments", "pairs", "slots")


@dataclass(frozen=True)
class Run:
    folder: Path
    result: dict[str, Any]  # as --json prints it
    graded: Graded
    labels: pl.DataFrame  # pair, label, [score], grade, problem, image_gone: one row for each pair that was labelled
    items: pl.DataFrame | None  # as read_items gave them for the run's pairs
    guideline: str | None  # the text that a generative judge was given
    rate: float | None  # the judge's speed on this machine, in pairs a second
    about: dict[str, Any] = field(default_factory=dict)  # further settings, as given to save_run
    created: str | None = None

    @property
    def experiment(self) -> Experiment:
        return self.graded.experiment

    @property
    def state(self) -> Path:
        return self.folder / "state"

    @cached_property
    def identity(self) -> str:
        """A hash of what an audit's draw depends on. The judge's grades are not part of it."""
        return _identity(self.graded)

    def table(self, name: str) -> pl.DataFrame | None:
        """One of the further tables that were given to save_run."""
        file = self.state / f"{name}.parquet"
        return pl.read_parquet(file, glob=False) if file.exists() else None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """While in this block, the folder holds this run, and no other command changes it."""
        with exclusive(self.folder):
            if created(self.folder) != self.created:
                raise InputError(f"{self.folder} was replaced by a newer run meanwhile: run this command again")
            yield

    @contextmanager
    def amended(self) -> Iterator[Run]:
        """Yield this run with a temporary folder. Files written there are added to the run atomically at the end."""
        with self.locked(), amendment(self.folder) as draft:
            yield replace(self, folder=draft.path)


def save_overview(draft: Draft, results: Comparisons) -> None:
    """The top of a folder that holds several treatments."""
    write_text(draft.path / "state/treatments.json", json.dumps([result.name for result in results.treatments]))
    write_text(draft.path / "result.json", results.to_json())


def save_run(
    draft: Draft,
    result: Comparison,
    graded: Graded,
    labels: pl.DataFrame,
    items: pl.DataFrame | None,
    guideline: str | None,
    rate: float | None,
    *,
    about: Mapping[str, Any] | None = None,
    tables: Mapping[str, pl.DataFrame | None] | None = None,
) -> Run:
    """The run that is returned is in the draft's path, so that its pages are written there too."""
    run = Run(draft.path, result.to_dict(), graded, labels.drop("new"), items, guideline, rate, dict(about or {}))
    audit, experiment = draft.folder / AUDIT, graded.experiment
    if audit.exists() and json.loads(audit.read_bytes())["run"] != run.identity:
        raise InputError(
            f"{draft.folder} holds an audit of other lists, weights or drawn pairs, and people's labels are never "
            "replaced. Name another folder with --out; the judge's labels are stored, so that is quick"
        )
    state = {name: getattr(experiment, name) for name in _TABLES} | {"labels": run.labels, "items": items}
    state["couples"] = None if graded.draw is None else draw_table(graded.draw)
    for name, table in (state | dict(tables or {})).items():
        if table is not None and table.width:
            write_table(table, run.state / f"{name}.parquet")
    write_table(result.per_query, draft.path / "queries.csv")
    write_table(result.labels, draft.path / "labels.csv")
    write_text(draft.path / "result.json", result.to_json())
    settings = {name: getattr(experiment, name) for name in ("k", "weighting", "personalised")}
    manifest = {"format": FORMAT, "experiment": settings, "guideline": guideline, "rate": rate, "about": run.about}
    write_text(run.state / "run.json", json.dumps(manifest))
    return run


def open_run(path: str | os.PathLike[str] | Comparison) -> Run:
    if isinstance(path, Comparison):
        if path.out is None:
            raise InputError("that comparison was not saved: call compare with out= and pass its result or its folder")
        path = path.out
    folder = Path(path).expanduser()
    return read_whole(folder, _read_run)


def _read_run(folder: Path) -> Run:
    state = folder / "state"
    if (state / "evaluation.json").exists():
        raise InputError(f"{folder} was written by `evaluate`, and this command needs a run of `compare --out`")
    if not (state / "run.json").exists():
        inside = sorted(str(found.parents[1]) for found in folder.glob("*/state/run.json"))
        hint = f"It holds several: name one, such as {inside[0]}" if inside else "Make one with `compare --out`"
        raise InputError(f"{folder} is not a finished run. {hint}")
    try:
        manifest = json.loads((state / "run.json").read_bytes())
        if manifest["format"] > FORMAT:
            raise InputError(f"{folder} was written by a newer relgauge: upgrade to open it")
        names = (*_TABLES, "labels", "items", "couples")
        tables = {
            name: pl.read_parquet(file, glob=False) for name in names if (file := state / f"{name}.parquet").exists()
        }
        tables.setdefault("segments", pl.DataFrame())
        experiment = Experiment(**manifest["experiment"] | {name: tables[name] for name in _TABLES})
        labels, result = tables["labels"], json.loads((folder / "result.json").read_bytes())
    except (ValueError, KeyError, FileNotFoundError, pl.exceptions.PolarsError) as error:
        raise InputError(f"the run {folder} is damaged ({error!r}). Run `compare` again to rewrite it") from None
    grades = np.full(experiment.pairs.height, np.nan)
    grades[indices(labels["pair"])] = labels["grade"].to_numpy()
    draw = table_draw(tables["couples"]) if "couples" in tables else None
    return Run(
        folder,
        result,
        Graded(experiment, grades, draw),
        labels,
        tables.get("items"),
        manifest["guideline"],
        manifest["rate"],
        manifest.get("about", {}),
        created(folder),
    )


def draw_table(draw: Draw) -> pl.DataFrame:
    swaps = {field.name: getattr(draw.swaps, field.name) for field in fields(Swaps)}
    return pl.DataFrame(swaps | {"drawn": draw.drawn, "chance": draw.probability})


def table_draw(table: pl.DataFrame) -> Draw:
    swaps = Swaps(*(table[field.name].to_numpy() for field in fields(Swaps)))
    return Draw(swaps, table["drawn"].to_numpy(), table["chance"].to_numpy())


def _identity(graded: Graded) -> str:
    experiment, digest = graded.experiment, hashlib.sha256(str(graded.experiment.k).encode())
    for table in (experiment.queries, experiment.draws, experiment.pairs, experiment.slots):
        digest.update(table.write_csv(float_precision=9).encode())
    if graded.draw is not None:
        digest.update(np.packbits(graded.draw.drawn).tobytes())
    return digest.hexdigest()
