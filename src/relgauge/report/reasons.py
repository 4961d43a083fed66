"""A generative judge's reasons for its grades, for the pairs that a comparison's report shows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from relgauge.analysis.results import Comparisons
from relgauge.experiment.experiment import indices
from relgauge.labelling.sources import LabelSource
from relgauge.labelling.treatments import Labelled
from relgauge.report.examples import shown_pairs


def with_reasons(
    results: Comparisons, labelled: Sequence[Labelled], source: LabelSource, *, ask: bool
) -> tuple[Comparisons, list[Labelled]]:
    """Adds every reason that is stored to the labels. With `ask`, the judge first gives those that the report shows."""
    labeller = source.labeller
    if not (labeller and labeller.spec.gives_reasons):
        return results, list(labelled)
    treatments, explained = [], []
    for result, one in zip(results.treatments, labelled, strict=True):
        experiment, labels = one.graded.experiment, one.labels
        is_judged = (labels["by_model"] & labels["label"].is_not_null()).to_numpy()
        judged = indices(labels["pair"])[is_judged]
        if ask and len(shown := np.intersect1d(shown_pairs(result, one.graded), judged)):
            labeller.reasons(experiment.named_pairs(shown))
        if len(judged) and (stored := labeller.reasons(experiment.named_pairs(judged), ask=False)).count():
            reasons = pl.Series("reason", [None] * labels.height, pl.String).scatter(np.flatnonzero(is_judged), stored)
            result = replace(result, labels=result.labels.with_columns(reasons))
            one = replace(one, labels=labels.with_columns(reasons))
        treatments.append(result)
        explained.append(one)
    return replace(results, treatments=[replace(one, tokens=labeller.usage()) for one in treatments]), explained
