"""Writes a correction into its run folder. Every file that still has the old verdict gets a pointer to it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from relgauge.analysis.results import Correction
from relgauge.analysis.run_folder import amendment, exclusive
from relgauge.auditing.plan import AuditPlan
from relgauge.common.files import write_text
from relgauge.report.pages import write_corrections_in_index, write_pages
from relgauge.tables.labels import GRADES
from relgauge.tables.write import write_table

_IN_POINTER = "verdict", "passed", "headline", "lift", "lift_low", "lift_high"


def write_correction(result: Correction, plan: AuditPlan, headers: Sequence[str]) -> None:
    folder, labels = plan.run.folder.resolve(), result.labels
    if plan.scale not in (None, GRADES):  # so that the table is never read on the team's own scale
        labels = labels.with_columns(scale=pl.lit("1 to 5"))
    with plan.run.amended() as run:
        write_table(labels, run.folder / "corrected-labels.csv")
        write_text(run.folder / "corrected.json", result.to_json())
        _write_json(run.folder / "result.json", _with_pointer(run.result, result, "corrected.json"))
        write_pages(result, run, headers)
    if (folder.parent / "state/treatments.json").exists():
        _point_from_overview(result, folder)


def _point_from_overview(result: Correction, folder: Path) -> None:
    """For one of several treatments, add the pointer to the parent folder's results too."""
    with exclusive(folder.parent), amendment(folder.parent) as draft:
        overview = json.loads((folder.parent / "result.json").read_bytes())
        overview["treatments"] = [
            _with_pointer(own, result, f"{folder.name}/corrected.json") if Path(own["out"]).name == folder.name else own
            for own in overview["treatments"]
        ]
        files = {"corrected": [own["corrected"]["file"] for own in overview["treatments"] if "corrected" in own]}
        _write_json(draft.path / "result.json", files | overview | files)
        write_corrections_in_index(folder.parent, draft.path)


def _with_pointer(judged: dict[str, Any], result: Correction, file: str) -> dict[str, Any]:
    """The judge's figures stay, since `history` and a later correction read them. The pointer comes first."""
    pointer = {"corrected": {name: getattr(result, name) for name in _IN_POINTER} | {"file": file}}
    return pointer | judged | pointer


def _write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2))
