"""What each judge said of the pairs that people labelled: from a table of its labels, or by asking it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from relgauge.errors import InputError
from relgauge.experiment.alignment import query_keys
from relgauge.judges.choose import trained_folder
from relgauge.judges.folder import trained_on
from relgauge.judges.labeller import Labeller
from relgauge.judges.problems import count_problems, require_labels
from relgauge.judges.protocol import JudgeSpec
from relgauge.judges.stretch import nearest_level
from relgauge.judges.wording import in_words
from relgauge.stats.arrays import Floats, Indices
from relgauge.tables.source import Source
from relgauge.validating.people import People

TRAINED_ON = "the judge was trained on them"


@dataclass(frozen=True)
class Opinions:
    """A value from 1 to 5 for each of people's pairs, or NaN where the pair is left out."""

    name: str
    label: Floats
    score: Floats  # the label again, for a judge that gives no probabilities
    level: Indices  # on people's scale; 0 where the pair is left out
    left_out: dict[str, int]
    fingerprint: str | None = None
    pairs_per_second: float | None = None


def of_table(grades: pl.DataFrame, name: str, people: People) -> Opinions:
    if grades.is_empty():
        raise InputError(f"{name} has no label")
    means = grades.group_by(*query_keys(grades), "item_id").mean()
    found = people.find(means, name, "item_id")
    label, lacking = found["label"].to_numpy(), found["label"].null_count()
    score = found["score"].to_numpy() if "score" in found.columns else label
    level = _levels(people, label, score, by_label=_stand_for_levels(label, people))
    return Opinions(name, label, score, level, {"the table lacks them": lacking} if lacking else {})


def of_judge(
    spec: JudgeSpec,
    people: People,
    items: Source,
    texts: pl.DataFrame | None,
    columns: Sequence[str],
    headers: Sequence[str],
) -> Opinions:
    pairs = in_words(people.pairs.select(*people.keys, "item_id"), texts)
    seen = np.zeros(pairs.height, bool)
    if folder := trained_folder(spec.name):
        seen = trained_on(folder, pairs.select("query", "item_id").iter_rows())
    if seen.all():
        raise InputError(f"{spec.name} was trained on every pair of {people.name}: validate it on other labels")
    with Labeller(spec, items, columns=columns, headers=headers) as labeller:
        labels, rate = labeller.label(pairs.filter(~seen)), labeller.rate()
    require_labels(labels)
    label, score = np.full((2, pairs.height), np.nan)
    label[~seen], score[~seen] = labels.select(pl.col("label", "score").cast(pl.Float64)).to_numpy().T
    left_out = ({TRAINED_ON: int(seen.sum())} if seen.any() else {}) | count_problems(labels)
    level = _levels(people, label, score, by_label=False)
    if spec.stretch and spec.stretch.levels == people.levels:
        level = np.where(np.isnan(score), 0, spec.stretch.level(np.nan_to_num(score)))
    return Opinions(spec.name, label, score, level, left_out, spec.fingerprint, rate)


def _levels(people: People, label: Floats, score: Floats, *, by_label: bool) -> Indices:
    """Off our own five grades, a label may lie between two levels, and the score says more."""
    return people.level_of(np.nan_to_num(label if by_label or people.levels == 5 else score, nan=1))


def _stand_for_levels(labels: Floats, people: People) -> bool:
    """Whether they are the grades that a judge gives once it is trained on this scale."""
    grades = np.unique(labels[np.isfinite(labels)]).round(6)
    return np.array_equal(grades, 1 + nearest_level(np.linspace(1, 5, people.levels), 5))
