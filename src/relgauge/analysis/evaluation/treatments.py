"""`compare --metrics`: further metrics for the control and each treatment, with paired confidence intervals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from relgauge.analysis.evaluation.choice import MetricOptions, needed_depth
from relgauge.analysis.evaluation.pool import gather_labels, judged_results
from relgauge.analysis.evaluation.results import MetricChange
from relgauge.analysis.evaluation.scorer import Scorer
from relgauge.analysis.evaluation.sentences import definitions
from relgauge.common.errors import InputError
from relgauge.experiment.inputs import Treatment
from relgauge.labelling.sources import LabelSource
from relgauge.labelling.treatments import ComparisonSettings, Labelled, label_treatments
from relgauge.stats.arrays import ZERO
from relgauge.stats.estimator import mean
from relgauge.stats.metrics.intervals import MetricValue
from relgauge.stats.metrics.names import Metric


@dataclass(frozen=True)
class MeasuredMetrics:
    """The results of --metrics for one treatment."""

    changes: list[MetricChange]
    per_query: list[pl.Series]
    notes: list[str]
    labels_new: int  # beyond those of the verdict


@dataclass(frozen=True)
class MetricsPlan:
    options: MetricOptions
    metrics: list[Metric]
    deeper: list[Treatment] | None  # the treatments again, if a metric reads below the verdict's K

    def measure(
        self, labelled: Sequence[Labelled], source: LabelSource, settings: ComparisonSettings
    ) -> list[MeasuredMetrics]:
        """For each treatment. `labelled` are the labels of the verdict."""
        if not self.metrics:
            return [MeasuredMetrics([], [], [], 0)] * len(labelled)
        if self.deeper:
            labelled = label_treatments(self.deeper, source, settings)
        # One pool for all treatments, so that their figures can stand side by side.
        judged = [judged_results(one.graded.experiment, one.labels) for one in labelled if source.kind != "people"]
        pool = pl.concat(judged, how="diagonal") if judged else None
        return [self._measure(one, source, pool) for one in labelled]

    def _measure(self, one: Labelled, source: LabelSource, pool: pl.DataFrame | None) -> MeasuredMetrics:
        arms = one.graded.experiment
        scorer = Scorer(arms, gather_labels(arms, one.labels, source, self.metrics, pool), one.graded.label_error)
        changes = compare_metrics(scorer, self.metrics, one.alpha)
        per_query = [
            scorer.exact_scores(arm, metric).alias(f"{metric.name} {role}")
            for metric in self.metrics
            for arm, role in enumerate(("control", "treatment"))
        ]
        notes = [*definitions(self.metrics, source, self.options.relevant_labels(source.scale))]
        if not all(change.exact for change in changes):
            notes.append("A metric that depends on results with no label is shown as a range, which covers any grades.")
        return MeasuredMetrics(changes, per_query, notes, int(one.labels["new"].sum()) if self.deeper else 0)


def plan_metrics(
    options: MetricOptions,
    lists: Mapping[str, pl.DataFrame],
    align: Callable[..., list[Treatment]],
    k: int,
    source: LabelSource,
    settings: ComparisonSettings,
) -> MetricsPlan:
    """`k` is the verdict's, and `align(k=depth)` aligns the treatments to another depth."""
    metrics = options.resolved(k, source.scale)
    # `align` refuses arms that were exported to different depths.
    if (depth := needed_depth(metrics, lists, k, short_lists=True)) <= k:
        return MetricsPlan(options, metrics, None)
    if settings.budget or settings.mde or settings.until_verdict:
        raise InputError(
            f"--metrics reads down to rank {depth}, but --budget, --mde and --until label only the top {k}. "
            f"Give each metric a cutoff of {k} or less, as in nDCG@{k}"
        )
    return MetricsPlan(options, metrics, align(k=depth))


def compare_metrics(scorer: Scorer, metrics: Sequence[Metric], alpha: float) -> list[MetricChange]:
    """The control is arm 0, and the treatment arm 1."""
    domain, changes = scorer.arms.design.domain(), []
    for metric in metrics:
        scores = [scorer.scores(arm, metric) for arm in (0, 1)]
        control, treatment = (mean(domain, own.point) for own in scores)
        step = None if metric.family == "sDCG" else 1.0
        delta = MetricValue.of_difference(metric.name, scorer.difference(1, 0, metric), domain, alpha, step)
        bounds = [*([mean(domain, own.low), mean(domain, own.high)] for own in scores), [delta.low, delta.high]]
        exact = all(high - low < ZERO for low, high in bounds)
        changes.append(
            MetricChange(metric.name, control, treatment, delta.value, delta.ci_low, delta.ci_high, exact, *bounds)
        )
    return changes
