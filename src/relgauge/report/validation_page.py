"""A validation as one HTML file that needs no network and no script."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from relgauge.analysis.run import write_text
from relgauge.images.previews import previews
from relgauge.report import validation
from relgauge.report.html import render
from relgauge.report.overview import clipped
from relgauge.tables.source import Source
from relgauge.validation.results import Validations

_ERRORS = ("control", "treatment"), ("delta",)
_BARS = 41
_MOST_DOTS = 1000


def write_page(
    result: Validations,
    page: Path,
    items: Source | None,
    columns: Sequence[str],
    headers: Sequence[str],
    *,
    with_json: bool,
) -> None:
    ids = {each.item_id for judge in result.judges for each in judge.worst}
    shown = {} if items is None or not ids else previews(items, ids, size=240, columns=columns, headers=headers)
    charts = [None] * len(result.judges) if result.per_query is None else _charts(result.per_query, len(result.judges))
    values = {"result": result, "validation": validation, "previews": shown, "charts": charts, "clipped": clipped}
    write_text(page, render("validation.html", **values, labels_name=Path(result.human).name))
    if with_json:
        write_text(page.with_suffix(".json"), result.to_json())


def _charts(per_query: pl.DataFrame, judges: int) -> list[Any]:
    """For each judge, the paper's figure 3 and its deltas against people's. All judges share their axes."""
    parts = list(per_query.iter_slices(per_query.height // judges))
    errors = [
        [pl.concat(part[name] - part[f"human_{name}"] for name in names).drop_nulls().to_numpy() for names in _ERRORS]
        for part in parts
    ]
    reach = _round_reach(np.concatenate([values for own in errors for values in own]))
    deltas = [part.select("human_delta", "delta").drop_nulls().to_numpy() for part in parts]
    delta_reach = _round_reach(np.concatenate(deltas))
    return [
        {
            "reach": reach,
            "histograms": [_heights(values, reach) for values in own],
            "delta_reach": delta_reach,
            "dots": (dots[:: len(dots) // _MOST_DOTS + 1] / delta_reach).clip(-1, 1).round(3).tolist(),
        }
        for own, dots in zip(errors, deltas, strict=True)
    ]


def _heights(values: np.ndarray, reach: float) -> list[float]:
    counts, _ = np.histogram(values.clip(-reach, reach), _BARS, (-reach, reach))
    return (counts / max(counts.max(), 1)).round(3).tolist()


def _round_reach(values: np.ndarray) -> float:
    widest = np.quantile(abs(values), 0.99) if values.size else 0
    return next((reach for reach in (0.02, 0.05, 0.1, 0.2, 0.3, 0.5) if reach >= widest), 1.0)
