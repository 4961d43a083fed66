"""Agreement between raters, on the pairs that two or more of them labelled."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from relgauge.stats.agreement import among_raters, pair_figures
from relgauge.tables.labels import Scale


@dataclass(frozen=True)
class RaterAgreement:
    """One rater against the others who labelled the same pairs."""

    name: str
    pairs: int
    accuracy: float  # how often another rater gave the same label
    mean_difference: float  # this rater's label minus the others', in levels of the scale


@dataclass(frozen=True)
class Agreement:
    pairs: int
    accuracy: float  # how often two raters gave the same label
    within_one: float
    qwk: float | None  # quadratic weighted kappa; None if every label is the same
    raters: list[RaterAgreement]


def rater_agreement(answers: pl.DataFrame, scale: Scale) -> Agreement | None:
    """`answers` has pair, rater and label (on 1 to 5, or null). None if no pair has two labels."""
    level = (scale.from_grades(pl.col("label")) - scale.low).round().cast(pl.Int64)
    shared = answers.drop_nulls("label").filter(pl.len().over("pair") > 1).with_columns(level=level)
    if shared.is_empty():
        return None
    given = shared.group_by("pair").agg("level")["level"]
    votes = np.column_stack([given.list.count_matches(n) for n in range(int(scale.high - scale.low) + 1)])
    difference = pl.col("level") - pl.col("level_right")
    raters = (
        shared.join(shared, on="pair")
        .filter(pl.col("rater") != pl.col("rater_right"))
        .group_by(name="rater")
        .agg(pairs=pl.n_unique("pair"), accuracy=(difference == 0).mean(), mean_difference=difference.mean())
        .sort("name")
    )
    figures: dict = pair_figures(among_raters(votes.astype(float)))
    return Agreement(len(given), **figures, raters=[RaterAgreement(**row) for row in raters.iter_rows(named=True)])
