"""A judge's labels for the pairs that people labelled: from a table, or by running the judge."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from relgauge.common.errors import InputError
from relgauge.experiment.alignment import refuse_respelled_ids, require_overlap
from relgauge.experiment.lookup import match_pairs
from relgauge.judges.choose import trained_folder
from relgauge.judges.folder import trained_on
from relgauge.judges.validation import model_id
from relgauge.labelling.problems import count_problems, require_labels
from relgauge.labelling.query_text import in_words
from relgauge.stats.agreement import Ratings
from relgauge.stats.arrays import Floats, Indices, Mask, sum_by
from relgauge.tables.labels import AS_JUDGED
from relgauge.validation.human_labels import HumanLabels

if TYPE_CHECKING:
    from relgauge.labelling.labeller import Labeller

TRAINED_ON = "the judge was trained on them"
_SAMPLED_SCORES = 200


@dataclass(frozen=True)
class JudgeLabels:
    """Grades from 1 to 5 for each of people's pairs, or NaN where the pair is left out."""

    name: str
    label: Floats
    score: Floats  # the expected grade, or the label again for a judge that gives no probabilities
    level: Indices  # on people's scale; 0 where the pair is left out
    left_out: dict[str, int] = field(default_factory=dict)
    model: str | None = None
    pairs_per_second: float | None = None

    @property
    def known(self) -> Mask:
        return np.isfinite(self.label)

    def sample(self, people: HumanLabels) -> dict[str, list]:
        """Some evenly spaced pairs with their scores."""
        rows = np.flatnonzero(self.known)
        rows = rows[:: len(rows) // _SAMPLED_SCORES + 1]
        return people.named_pairs[rows].with_columns(score=self.score[rows].round(3)).to_dict(as_series=False)

    def ratings(self, use: str) -> Ratings:
        return Ratings(self.score if use == "score" else self.label, self.level)


def from_table(table: pl.DataFrame, name: str, people: HumanLabels) -> JudgeLabels:
    if table.is_empty():
        raise InputError(f"{name} has no label")
    rows, pairs = match_pairs(people.queries, people.pairs, table, (people.name, name))
    labels = _merged(name, table, rows, pairs, people)
    if lacking := int((~labels.known).sum()):
        refuse_respelled_ids(people.named_pairs, table, (people.name, name))
        require_overlap(int(labels.known.sum()), "pairs", {"people's labels": people.named_pairs, name: table})
    return replace(labels, left_out={"the table lacks them": lacking} if lacking else {})


def from_model(labeller: Labeller, people: HumanLabels, texts: pl.DataFrame | None) -> JudgeLabels:
    spec, pairs = labeller.spec, in_words(people.named_pairs, texts)
    seen = np.zeros(pairs.height, bool)
    if folder := trained_folder(spec.name):
        seen = trained_on(folder, pairs.select("query", "item_id").iter_rows())
    if seen.all():
        raise InputError(f"{spec.name} was trained on every pair of {people.name}: validate it on other labels")
    table = labeller.label(pairs.filter(~seen))
    require_labels(table)
    return replace(
        _merged(spec.name, table, np.arange(table.height), np.flatnonzero(~seen), people),
        left_out=({TRAINED_ON: int(seen.sum())} if seen.any() else {}) | count_problems(table),
        model=model_id(spec),
        pairs_per_second=labeller.rate(),
    )


def _merged(name: str, table: pl.DataFrame, rows: Indices, pairs: Indices, people: HumanLabels) -> JudgeLabels:
    """The mean of each pair's rows of `table`."""
    counts = np.bincount(pairs, minlength=len(people.query))
    means = {
        column: sum_by(pairs, table[column].cast(pl.Float64).to_numpy()[rows], len(counts))
        / np.where(counts, counts, np.nan)
        for column in ("label", "score", AS_JUDGED)
        if column in table.columns
    }
    label = means["label"]
    score = means.get("score", label)
    # A trained judge gives its level. For other judges, the score maps better than the label to a scale other than 1-5.
    placed = means.get(AS_JUDGED, label if people.levels == 5 else score)
    return JudgeLabels(name, label, score, people.level_of(np.nan_to_num(placed.round(6), nan=1)))
