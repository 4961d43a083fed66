"""The control and the treatments, from one file each or from one file with an arm column."""

from collections.abc import Sequence
from pathlib import PurePath

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.arms import read_arm, read_arms
from relgauge.tables.ranks import Ties
from relgauge.tables.shapes import listed
from relgauge.tables.source import Source, is_file, name_of

_CONTROLS = {"control", "ctrl", "baseline", "base", "a", "0", "prod", "production", "current", "before", "old"}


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
    if unknown := [name for name in names if name not in arms]:
        raise InputError(f"{file} has no arm {listed(unknown)}. It has {listed(arms)}")
    controls = list(names[:1]) or [name for name in arms if name.casefold() in _CONTROLS]
    if len(controls) != 1:
        raise InputError(
            f"{file} has the arms {listed(arms)}. Say which is the control with --arms CONTROL [TREATMENT ...]"
        )
    if len({*names}) < len(names):
        raise InputError("--arms names an arm twice")
    return {name: arms[name] for name in (*controls, *(names[1:] or arms))}


def _distinct_names(sources: Sequence[Source]) -> list[str]:
    control, *names = (
        PurePath(name_of(source)).stem if is_file(source) else "treatment" if number else "control"
        for number, source in enumerate(sources)
    )
    names = [name if names.count(name) == 1 else f"{name}-{number}" for number, name in enumerate(names, 1)]
    return [f"{control} (control)" if control in names else control, *names]
