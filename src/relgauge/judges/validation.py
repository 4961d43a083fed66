"""Read the file that `--validation` names: what `validate` measured of a judge. Nothing here imports torch."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any, Literal, get_args

import polars as pl

from relgauge.common.errors import InputError
from relgauge.common.text import notice
from relgauge.judges.protocol import JudgeSpec
from relgauge.models.devices import Precision

FILE_NAME = "validation.json"
SCORE_SAMPLE = "score_sample"  # the key of some of a judge's scores, by which a table of its labels is recognised
_SAME_MODEL_CORRELATION, _STANDARD_ERRORS = 0.9, 3.5
Fitness = Literal["fit", "unknown", "not_fit"]


@dataclass(frozen=True)
class Validation:
    """The last three figures are None together: if the file is from 0.2, or has too few labels to measure them."""

    name: str  # the judge's, or its table's
    pairs: int
    qwk: float | None  # None when people gave every pair one label
    statement: str  # why the judge is fit to gate on or not
    fitness: Fitness
    slope: float | None = None  # of people's grades on the judge's, within queries
    residual_sd: float | None = None  # of people's grades about that line, on the scale 1-5
    judge_error: float | None = None  # the systematic error to allow for, in grades, after multiplying by the slope


def model_id(judge: JudgeSpec) -> str:
    """The judge's fingerprint without its precision, which differs between machines that run the same model."""
    return replace(
        judge, identity={key: judge.identity[key] for key in judge.identity.keys() - {"precision"}}
    ).fingerprint


def read_validation(
    path: str | Path, *, judge: JudgeSpec | None, table: str | None, grades: pl.DataFrame | None = None
) -> Validation:
    """The validation of the run's model, or else of the table with this name and these query, item_id and score."""
    path = Path(path).expanduser()
    path = path / FILE_NAME if path.is_dir() else path
    try:
        content = json.loads(path.read_bytes())
        if "judges" not in content:
            return _cached_by_0_2(content, path, judge)
        entries = content["judges"]
        if judge:
            return _validation(_of_model(entries, judge, path))
        return _validation(_of_table(entries, table or "", grades, path))
    except OSError as error:
        raise InputError(f"--validation {path} cannot be read: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError, pl.exceptions.PolarsError):
        raise InputError(
            f"--validation takes the {FILE_NAME} that `relgauge validate --out FOLDER` writes, and {path} is not one"
        ) from None


def _of_model(entries: list[dict[str, Any]], judge: JudgeSpec, path: Path) -> dict[str, Any]:
    for entry in entries:
        # 0.2 recorded a judge's name only.
        if entry["model"] == model_id(judge) if "model" in entry else _same_name(entry["name"], judge.name):
            return entry
    changed = any(entry["name"] == judge.name for entry in entries)
    raise InputError(
        f"{path} validates {'another version of ' * changed}{_names(entries)}, and this run's judge is {judge.name}. "
        "Run `relgauge validate` with this run's --judge, --guideline and --image-size"
    )


def _of_table(entries: list[dict[str, Any]], table: str, grades: pl.DataFrame | None, path: Path) -> dict[str, Any]:
    """A table is recognised by its scores for the validated pairs. If it has none of them, only names are left."""
    correlations = [_correlation(entry, grades) for entry in entries]
    if (best := max(filter(None, correlations), default=0)) >= _SAME_MODEL_CORRELATION:
        return entries[correlations.index(best)]
    if None not in correlations:
        raise InputError(
            f"{path} validates {_names(entries)}, and {table} has other labels for the same pairs, so it is another "
            "model's. Run `relgauge validate --judged` on this table"
        )
    return _by_name([entry for entry, r in zip(entries, correlations, strict=True) if r is None], table, path)


def _correlation(entry: dict[str, Any], grades: pl.DataFrame | None) -> float | None:
    """Of the entry's scores with the table's, or None if it could be chance.

    Then they share too few pairs, or only ids, as two data sets do that both number their queries and items.
    """
    if grades is None or SCORE_SAMPLE not in entry:
        return None
    sample = pl.DataFrame(entry[SCORE_SAMPLE])
    keys = [key for key in ("query", "market", "item_id") if key in sample.columns and key in grades.columns]
    shared = grades.filter(pl.col("item_id").is_in(sample["item_id"].implode())).group_by(keys).agg(pl.mean("score"))
    shared = shared.join(sample, on=keys)
    correlation = shared.select(pl.corr("score", "score_right").fill_nan(0)).item() or 0
    return correlation if abs(correlation) * shared.height**0.5 > _STANDARD_ERRORS else None


def _by_name(entries: list[dict[str, Any]], table: str, path: Path) -> dict[str, Any]:
    """A table that was validated on other queries may have another name, so a file's only table serves any."""
    tables = [entry for entry in entries if not entry.get("model") and entry["pairs_per_second"] is None]
    if not tables:
        raise InputError(
            f"{path} validates the model {_names(entries)}, and this run's labels come from the table {table}. "
            "Run `relgauge validate --judged` on a table of the same model's labels"
        )
    named = [entry for entry in tables if entry["name"] == table] or [
        entry for entry in tables if _same_name(entry["name"], table)
    ]
    if len(found := named or tables) > 1:
        raise InputError(
            f"{path} validates several tables ({_names(found)}), and the name {table} does not pick one of them. "
            "Run `relgauge validate` with one --judged table"
        )
    if not named:
        notice(f"The validation is of {found[0]['name']}. It holds for {table} only if one model made both.")
    return found[0]


def _cached_by_0_2(content: dict[str, Any], path: Path, judge: JudgeSpec | None) -> Validation:
    """0.2 kept one file for each judge in its cache, and only the file's name says which judge."""
    if judge and re.fullmatch("[0-9a-f]{64}", path.stem):
        variants = (replace(judge, identity={**judge.identity, "precision": each}) for each in get_args(Precision))
        if path.stem not in {variant.fingerprint for variant in (judge, *variants)}:
            raise InputError(
                f"{path} validates another model than this run's judge, {judge.name}. Run `relgauge validate` again"
            )
    return _validation(content | {"name": judge.name if judge else path.name})


def _validation(entry: dict[str, Any]) -> Validation:
    statement = entry["statement"]
    fitness: Fitness = "not_fit" if statement.startswith("Not fit") else "fit" if entry["fit_to_gate"] else "unknown"
    found = Validation(entry["name"], int(entry["pairs"]), entry["qwk"], statement, fitness)
    if entry.get("judge_error") is None:
        return found
    slope = max(float(entry["within_slope"]), 0.0)  # a judge that disagrees with people is ignored, not reversed
    residual_sd, error = float(entry["residual_sd"]), float(entry["judge_error"])
    if not all(0 <= figure < float("inf") for figure in (slope, residual_sd, error)):
        raise ValueError
    return replace(found, slope=slope, residual_sd=residual_sd, judge_error=error)


def _same_name(one: str, other: str) -> bool:
    return PurePath(one).name == PurePath(other).name or {one, other} == {"table", "the table"}  # from Python


def _names(entries: list[dict[str, Any]]) -> str:
    return ", ".join(entry["name"] for entry in entries)
