"""What each judge said of the pairs that people labelled: from a table of its labels, or by asking it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from relgauge.common.errors import InputError
from relgauge.experiment.alignment import query_keys
from relgauge.judges.choose import trained_folder
from relgauge.judges.folder import trained_on
from relgauge.judges.protocol import JudgeSpec
from relgauge.labelling.labeller import Labeller
from relgauge.labelling.problems import count_problems, require_labels
from relgauge.labelling.query_text import in_words
from relgauge.stats.arrays import Floats, Indices
from relgauge.tables.labels import AS_JUDGED
from relgauge.tables.source import Source
from relgauge.validation.human_labels import HumanLabels

TRAINED_ON = "the judge was trained on them"


@dataclass(frozen=True)
class JudgeLabels:
    """A value from 1 to 5 for each of people's pairs, or NaN where the pair is left out."""

    name: str
    label: Floats
    score: Floats  # the label again, for a judge that gives no probabilities
    level: Indices  # on people's scale; 0 where the pair is left out
    left_out: dict[str, int]
    fingerprint: str | None = None
    pairs_per_second: float | None = None


def of_table(grades: pl.DataFrame, name: str, people: HumanLabels) -> JudgeLabels:
    if grades.is_empty():
        raise InputError(f"{name} has no label")
    means = grades.group_by(*query_keys(grades), "item_id").mean()
    found = people.find(means, name, "item_id")
    label, lacking = found["label"].to_numpy(), found["label"].null_count()
    score = found["score"].to_numpy() if "score" in found.columns else label
    level = _levels(people, label, score, found[AS_JUDGED].to_numpy() if AS_JUDGED in found.columns else None)
    return JudgeLabels(name, label, score, level, {"the table lacks them": lacking} if lacking else {})


def of_judge(
    spec: JudgeSpec,
    people: HumanLabels,
    items: Source,
    texts: pl.DataFrame | None,
    columns: Sequence[str],
    headers: Sequence[str],
) -> JudgeLabels:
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
    level = _levels(people, label, score, spec.stretch.place(score) if spec.stretch else None)
    return JudgeLabels(spec.name, label, score, level, left_out, spec.fingerprint, rate)


def _levels(people: HumanLabels, label: Floats, score: Floats, own_level: Floats | None) -> Indices:
    """A trained judge names its level. Another's label may lie between two levels, and then its score says more."""
    said = own_level if own_level is not None else label if people.levels == 5 else score
    return people.level_of(np.nan_to_num(said.round(6), nan=1))
