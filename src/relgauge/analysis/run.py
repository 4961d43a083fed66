"""A run's folder: its result for people to read, and the state from which `power`, `audit` and `correct` go on."""

import hashlib
import json
import os
import re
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
from relgauge.tables.write import refuse_replacing, write_table

FORMAT = 1
_TABLES = ("queries", "draws", "segments", "pairs", "slots")


@dataclass(frozen=True)
class Run:
    folder: Path
    result: dict[str, Any]  # as --json prints it
    graded: Graded
    labels: pl.DataFrame  # pair, label, [score], grade, problem, image_gone: the pairs that were asked for
    items: pl.DataFrame | None  # as read_items gave them for the run's pairs
    guideline: str | None  # what a VLM judge was told
    rate: float | None  # the pairs a second that the judge last reached on this machine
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
    def amended(self) -> Iterator["Run"]:
        """This run in an empty folder. Files written there join the run all at once, and go when it is replaced."""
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
            raise InputError("that comparison was not kept: call compare with out= and pass its result or its folder")
        path = path.out
    folder = Path(path).expanduser()
    return read_whole(folder, _read_run)


def _read_run(folder: Path) -> Run:
    state = folder / "state"
    if not (state / "run.json").exists():
        inside = sorted(str(found.parents[1]) for found in folder.glob("*/state/run.json"))
        way_on = f"It holds several: name one, such as {inside[0]}" if inside else "Make one with `compare --out`"
        raise InputError(f"{folder} is not a finished run. {way_on}")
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


_FILES = ("result.json", "queries.csv", "labels.csv", "report.html", "summary.md", "audit.csv", "human.csv")
_ONE_RUN, _SEVERAL_RUNS = "state/draws.parquet", "state/treatments.json"  # each is written before any of those files


def claim_folders(folder: Path, treatments: list[str], *inputs: object) -> list[Path]:
    """A folder for each treatment. Called before any work: a run may replace an earlier run, and nothing else."""
    if len(treatments) == 1:
        _check(folder, _ONE_RUN, inputs)
        return [folder]
    _check(folder, _SEVERAL_RUNS, inputs)
    names = [re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:60] for name in treatments]
    folders = [folder / f"{number}-{name}" for number, name in enumerate(names, 1)]
    for own in folders:
        _check(own, _ONE_RUN, inputs)
    return folders


def _check(folder: Path, mark: str, inputs: tuple[object, ...]) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out names a folder, and {folder} is a file")
    for name in _FILES:
        refuse_replacing(folder / name, *inputs)
        if (folder / name).exists() and not (folder / mark).exists():
            raise InputError(
                f"{folder} is not a run like this one, and its {name} would be replaced. Name another --out"
            )


def write_overview(folder: Path, results: Comparisons) -> None:
    write_text(folder / _SEVERAL_RUNS, json.dumps([result.name for result in results.treatments]))
    write_text(folder / "result.json", results.to_json())


def write_run(
    result: Comparison,
    graded: Graded,
    labels: pl.DataFrame,
    items: pl.DataFrame | None,
    guideline: str | None,
    rate: float | None,
) -> Run:
    folder = Path(str(result.out))
    run = Run(folder, result.to_dict(), graded, labels.drop("new"), items, guideline, rate)
    manifest, experiment = run.state / "run.json", graded.experiment
    audit = run.state / "audit.json"
    if audit.exists() and json.loads(audit.read_bytes())["run"] != run.identity:
        raise InputError(
            f"{folder} holds an audit of other lists, weights or drawn pairs, and people's labels are never "
            "replaced. Name another folder with --out; the judge's labels are stored, so that is quick"
        )
    run.state.mkdir(parents=True, exist_ok=True)
    # Without its manifest a run cannot be opened, so one that was killed here is never read half old and half new.
    manifest.unlink(missing_ok=True)
    for stale in ("result.json", "report.html", "summary.md", "corrected.json", "corrected.html", "corrected.md"):
        (folder / stale).unlink(missing_ok=True)
    tables = {name: getattr(experiment, name) for name in _TABLES} | {"labels": run.labels, "items": items}
    tables["couples"] = None if graded.draw is None else draw_table(graded.draw)
    for name, table in tables.items():
        if table is None or not table.width:
            (run.state / f"{name}.parquet").unlink(missing_ok=True)
        else:
            write_table(table, run.state / f"{name}.parquet")
    write_table(result.per_query, folder / "queries.csv")
    write_table(result.labels, folder / "labels.csv")
    write_text(folder / "result.json", result.to_json())
    settings = {name: getattr(experiment, name) for name in ("k", "weighting", "personalised")}
    write_text(manifest, json.dumps({"format": FORMAT, "experiment": settings, "guideline": guideline, "rate": rate}))
    return run
