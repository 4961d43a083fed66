"""The table of a judge's labels: what `label` writes, what a run keeps, and what `--labels` reads back."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from relgauge.judges.stretch import Stretch
from relgauge.tables.labels import AS_JUDGED, JUDGE_ERROR, PROBABILITIES


def grade_columns(probabilities: NDArray[np.float32], stretch: Stretch | None) -> pl.DataFrame:
    """label, score, p1 to p5 and, for a trained judge, as_judged. A row of NaN gives a row of nulls."""
    grades = pl.DataFrame(probabilities, PROBABILITIES, orient="row").fill_nan(None)
    expected = sum(pl.col(name).cast(pl.Float64) * place for place, name in enumerate(PROBABILITIES)) + pl.lit(1)
    scores = grades.select(score=expected.clip(1, 5))["score"]
    labels = stretch.label(scores.fill_null(1).to_numpy()) if stretch else probabilities.argmax(axis=1) + 1
    levels = [pl.Series(AS_JUDGED, stretch.place(scores.to_numpy())).fill_nan(None)] if stretch else []
    label = pl.when(scores.is_not_null()).then(pl.Series(labels)).alias("label")
    return grades.select(label, scores, *PROBABILITIES, *levels)


def label_table(pairs: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    """`pairs`, then whichever of label, score, p1 to p5, as_judged, judge_error and reason there are, and problem."""
    known = ("label", "score", *PROBABILITIES, AS_JUDGED, JUDGE_ERROR, "reason")
    grades = [name for name in known if name in labels.columns]
    return pairs.hstack(labels.select(pl.when(pl.col("label").is_not_null()).then(pl.col(grades)), "problem"))
