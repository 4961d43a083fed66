"""The control and the treatments, from one file each, a folder of runs, or one file with an arm column."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath

import polars as pl

from relgauge.common.errors import InputError
from relgauge.experiment.folders import file_names, run_files
from relgauge.tables.arms import read_arm, read_arms
from relgauge.tables.ranks import Ties
from relgauge.tables.shapes import listed
from relgauge.tables.source import Source, is_file, name_of

_CONTROLS = {"control", "ctrl", "baseline", "base", "a", "0", "prod", "production", "current", "before", "old"}


def experiment_files(
    sources: Sequence[Source | None], names: Sequence[str], columns: Sequence[str]
) -> tuple[list[Source], Sequence[str]]:
    """A folder of runs stands for its files. Gives the control's first, and the `names` still to be chosen by."""
    first, *others = (source for source in sources if source is not None)
    if len(runs := run_files(first, columns)) > 1:
        if others:
            raise InputError(f"{name_of(first)} is a folder of runs. Name the control's file first, then the folder")
        return list(_control_first(dict(zip(file_names(runs), runs, strict=True)), names, name_of(first)).values()), ()
    files = [first]
    for source in others:
        runs = run_files(source, columns)
        files += [run for run in runs if run is source or not _same_file(run, first)]
    return files, names


def read_experiment_arms(
    sources: Sequence[Source], names: Sequence[str], columns: Sequence[str], ties: Ties = "file"
) -> dict[str, pl.DataFrame]:
    """Each arm under its name, the control first."""
    if len(sources) > 1:
        if names:
            raise InputError("--arms chooses among the arms of one file. With a file for each arm, leave it out")
        return dict(
            zip(_distinct_names(sources), (read_arm(s, columns=columns, ties=ties) for s in sources), strict=True)
        )
    arms, file = read_arms(sources[0], columns=columns, ties=ties), name_of(sources[0])
    if len(arms) < 2:
        raise InputError(
            f"{file} holds one arm. Give the treatment's file too, or name the arm column: --columns arm=NAME"
        )
    return _control_first(arms, names, file)


def _control_first[T](arms: Mapping[str, T], names: Sequence[str], place: str) -> dict[str, T]:
    if unknown := [name for name in names if name not in arms]:
        raise InputError(f"{place} has no arm {listed(unknown)}. It has {listed(arms)}")
    controls = list(names[:1]) or [name for name in arms if name.casefold() in _CONTROLS]
    if len(controls) != 1:
        raise InputError(
            f"{place} has the arms {listed(arms)}. Say which is the control with --arms CONTROL [TREATMENT ...]"
        )
    if len({*names}) < len(names):
        raise InputError("--arms names an arm twice")
    return {name: arms[name] for name in (*controls, *(names[1:] or arms))}


def _same_file(one: Source, other: Source) -> bool:
    return is_file(other) and Path(str(one)).expanduser().resolve() == Path(str(other)).expanduser().resolve()


def _distinct_names(sources: Sequence[Source]) -> list[str]:
    control, *names = (
        PurePath(name_of(source)).stem if is_file(source) else "treatment" if number else "control"
        for number, source in enumerate(sources)
    )
    names = [name if names.count(name) == 1 else f"{name}-{number}" for number, name in enumerate(names, 1)]
    return [f"{control} (control)" if control in names else control, *names]
