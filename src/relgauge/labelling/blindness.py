"""Checks that a judge grades top results lower under an unrelated query. One that does not could never find harm."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from relgauge.experiment.experiment import AlignedArms, Experiment, indices
from relgauge.stats.arrays import Floats, Indices
from relgauge.stats.design import Design
from relgauge.stats.estimator import Measure, estimate

if TYPE_CHECKING:
    from relgauge.labelling.labeller import Labeller

PROBES = 50
TOP = 3
LEAST_DROP = 0.5
LARGEST_P = 0.001
_TRIES = 20


@dataclass(frozen=True)
class BlindnessCheck:
    pairs: int
    drop: float | None  # in grades, from a result's own query to another
    p_value: float | None
    passed: bool


def check_blindness(
    experiment: AlignedArms, labeller: Labeller, grades: Floats, use: str, rng: np.random.Generator
) -> BlindnessCheck:
    # A treatment may be broken, so a comparison probes only its control. No arm of a leaderboard has that role.
    trusted = (experiment.slot_arms == 0) | (not isinstance(experiment, Experiment))
    slots = experiment.slots.filter(pl.Series(trusted), pl.col("rank") <= TOP)
    top = rng.permutation(np.unique(indices(slots["pair"])))
    chosen = top[np.argsort(np.isnan(grades[top]), kind="stable")][:PROBES]  # prefer pairs that are already labelled
    own = experiment.named_pairs(chosen)
    elsewhere = own.with_columns(query=_other_queries(experiment, chosen, rng))
    usable = elsewhere["query"].is_not_null()
    if usable.sum() < 2:
        return BlindnessCheck(0, None, None, False)
    labels = labeller.label(pl.concat([own.filter(usable), elsewhere.filter(usable)]))
    under_own, under_other = labels[use].cast(pl.Float64).to_numpy().reshape(2, -1)
    drops = (under_own - under_other)[~np.isnan(under_own - under_other)]
    if len(drops) < 2:
        return BlindnessCheck(len(drops), None, None, False)
    found = estimate(Design.of(np.arange(len(drops))).domain(), Measure(drops))
    return BlindnessCheck(
        len(drops), found.value, found.p_value, found.value >= LEAST_DROP and found.p_value < LARGEST_P
    )


def _other_queries(experiment: AlignedArms, pairs: Indices, rng: np.random.Generator) -> pl.Series:
    """For each pair, a different query: if possible, one for which no arm returned the item."""
    words = experiment.names["query"]
    tries = experiment.named_pairs(pairs).select(own="query", item_id="item_id").with_row_index("probe")
    tries = tries[np.repeat(np.arange(len(pairs)), _TRIES)]
    tries = tries.with_columns(query_no=pl.Series(rng.integers(len(words), size=tries.height), dtype=pl.UInt32))
    returned = experiment.pairs.filter(pl.col("query_no").is_in(tries["query_no"].implode()))
    tries = tries.with_columns(query=words.gather(tries["query_no"])).join(
        returned.with_columns(returned=True), on=["query_no", "item_id"], how="left", maintain_order="left"
    )
    other = pl.when(pl.col("query") != pl.col("own")).then("query")
    best = pl.coalesce(other.filter(pl.col("returned").is_null()).drop_nulls().first(), other.drop_nulls().first())
    return tries.group_by("probe", maintain_order=True).agg(best.alias("query"))["query"]
