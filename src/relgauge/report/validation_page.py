"""A validation as one HTML file that needs no network and no script."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from relgauge.images.previews import previews
from relgauge.report import validation
from relgauge.report.html import render
from relgauge.report.overview import clipped
from relgauge.tables.source import Source
from relgauge.validation.results import Validations

_ERRORS = ("control", "treatment"), ("delta",)
_BARS = 41
_MOST_DOTS = 1000


def validation_page(result: Validations, items: Source | None, columns: Sequence[str], headers: Sequence[str]) -> str:
    ids = {each.item_id for judge in result.judges for each in judge.worst}
    shown = {} if items is None or not ids else previews(items, ids, size=240, columns=columns, headers=headers)
    charts = [None] * len(result.judges) if result.per_query is None else _charts(result.per_query, len(result.judges))
    values = {"result": result, "validation": validation, "previews": shown, "charts": charts, "clipped": clipped}
    return render("validation.html", **values, labels_name=Path(result.human).name)


def _charts(per_query: pl.DataFrame, judges: int) -> list[Any]:
    """For each judge, the paper's figure 3 and its deltas against people's. All judges share their axes."""
    parts = list(per_query.iter_slices(per_query.height // judges))
    errors = [
        [pl.concat(part[name] - part[f"human_{name}"] for name in names).drop_nulls().to_numpy() for names in _ERRORS]
        for part in parts
    ]
    limit = _axis_limit(np.concatenate([values for own in errors for values in own]))
    deltas = [part.select("human_delta", "delta").drop_nulls().to_numpy() for part in parts]
    delta_limit = _axis_limit(np.concatenate(deltas))
    return [
        {
            "limit": limit,
            "histograms": [_heights(values, limit) for values in own],
            "delta_limit": delta_limit,
            "dots": (dots[:: len(dots) // _MOST_DOTS + 1] / delta_limit).clip(-1, 1).round(3).tolist(),
        }
        for own, dots in zip(errors, deltas, strict=True)
    ]


def _heights(values: np.ndarray, limit: float) -> list[float]:
    counts, _ = np.histogram(values.clip(-limit, limit), _BARS, (-limit, limit))
    return (counts / counts.max(initial=1)).round(3).tolist()


def _axis_limit(values: np.ndarray) -> float:
    widest = np.quantile(abs(values), 0.99) if values.size else 0
    return next((limit for limit in (0.02, 0.05, 0.1, 0.2, 0.3, 0.5) if limit >= widest), 1.0)
