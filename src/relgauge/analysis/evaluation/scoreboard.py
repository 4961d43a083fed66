"""Labels the results of one or several arms, and scores them: overall, by segment and by query."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from relgauge.analysis.evaluation.pool import gather_labels
from relgauge.analysis.evaluation.ranking import rank_arms
from relgauge.analysis.evaluation.results import ArmStanding, SegmentScores, WorstQuery
from relgauge.analysis.evaluation.scorer import Scorer, least_score
from relgauge.experiment.experiment import AlignedArms
from relgauge.labelling.budget import segment_rows
from relgauge.labelling.sources import LabelSource
from relgauge.labelling.treatments import generators
from relgauge.stats.arrays import ZERO
from relgauge.stats.design import Domain
from relgauge.stats.leaderboard import lead_p_value
from relgauge.stats.metrics.intervals import MetricValue
from relgauge.stats.metrics.names import Metric

_WORST_QUERIES = 20


@dataclass(frozen=True)
class LabelledArms:
    scorer: Scorer
    labels: pl.DataFrame  # a row a pair, as `LabelCache.table` gives them
    unreliable: str | None


def label_arms(arms: AlignedArms, source: LabelSource, metrics: Sequence[Metric], seed: int) -> LabelledArms:
    """Every result gets a label, once however many arms returned it."""
    if source.labeller:
        source.labeller.expect(arms.pairs)
    _, blindness_rng, calibration_rng = generators(seed)
    cache, errors = source.open(arms, calibration_rng)
    raw_grades = cache.ask(np.arange(arms.pairs.height))
    labels = cache.table()
    label_error = errors.label_error(arms, labels, cache.by_model)
    labels = labels.with_columns(grade=pl.Series(errors.calibrated(arms, labels, raw_grades), nan_to_null=True))
    scorer = Scorer(arms, gather_labels(arms, labels, source, metrics), label_error)
    _, unreliable = source.check(arms, np.where(cache.by_model, raw_grades, np.nan), blindness_rng)
    return LabelledArms(scorer, labels, unreliable)


@dataclass(frozen=True)
class Scoreboard:
    """The figures of labelled arms. The first metric is the main one."""

    scorer: Scorer
    metrics: Sequence[Metric]

    def overall(self, arm: int) -> list[MetricValue]:
        return [self._mean(arm, metric, self._all_queries) for metric in self.metrics]

    def segments(self, arm: int, metrics: Sequence[Metric]) -> list[SegmentScores]:
        return [
            SegmentScores(**about, metrics=[self._mean(arm, metric, domain) for metric in metrics])
            for about, domain in self._segments
        ]

    def worst_queries(self, arm: int) -> list[WorstQuery]:
        """The queries that lower the weighted mean most. Missing labels are taken at their best case."""
        arms, metric = self.scorer.arms, self.metrics[0]
        scores = self.scorer.scores(arm, metric)
        low, high = scores.low.value, scores.high.value
        loss = arms.shares * (low if metric.definition.lower_is_better else 1 - high)
        top = self.scorer.lists[arm].top(metric.cutoff or arms.k)
        returned = np.bincount(top.pair, minlength=arms.pairs.height) > 0
        results, unlabelled = (
            np.bincount(arms.pair_query[pairs], minlength=len(loss))
            for pairs in (returned, returned & ~self.scorer.labels.labelled)
        )
        worst = [query for query in np.argsort(-loss, kind="stable")[:_WORST_QUERIES].tolist() if loss[query] > ZERO]
        return [
            WorstQuery(
                query,
                name["query"],
                name.get("market"),
                *(column[query].item() for column in (arms.shares, low, high, loss, results, unlabelled)),
            )
            for query, name in zip(worst, arms.names[worst].to_dicts() if worst else [], strict=True)
        ]

    def standings(self, absent_queries: Mapping[str, int], *, trusted: bool) -> list[ArmStanding]:
        """Arms are ranked by the worst case of their score, so that missing labels never put one first."""
        main, overall = self.metrics[0], [self.overall(arm) for arm in range(len(absent_queries))]
        assured = [-own[0].high if main.definition.lower_is_better else own[0].low for own in overall]

        def p_value(leader: int, other: int) -> float:
            ahead, behind = (leader, other)[:: main.sign]
            return lead_p_value(self._all_queries, self.scorer.difference(ahead, behind, main).low) if trusted else 1.0

        return [
            ArmStanding(
                **vars(standing),
                metrics=overall[arm],
                segments=self.segments(arm, [main]),
                absent_queries=absent_queries[standing.name],
            )
            for arm, standing in rank_arms(list(absent_queries), assured, p_value).items()
        ]

    def per_query(self, names: Sequence[str]) -> pl.DataFrame:
        """A row for each arm and query. A score is null if a missing label or list leaves it open."""
        arms, tables = self.scorer.arms, []
        for arm, name in enumerate(names):
            figures = {"share": pl.Series(arms.shares)}
            figures |= {metric.name: self.scorer.exact_scores(arm, metric) for metric in self.metrics}
            segments = arms.query_segments.drop("arm", "share", *arms.names.columns, strict=False)
            tables.append(arms.names.select(pl.lit(name).alias("arm"), pl.all(), *segments, **figures))
        return pl.concat(tables)

    def _mean(self, arm: int, metric: Metric, domain: Domain) -> MetricValue:
        return MetricValue.of_level(metric.name, self.scorer.scores(arm, metric), domain, least_score(metric))

    @cached_property
    def _all_queries(self) -> Domain:
        return self.scorer.arms.design.domain()

    @cached_property
    def _segments(self) -> list[tuple[dict[str, Any], Domain]]:
        design, segments = self.scorer.arms.design, []
        volume = design.weight * design.repeats
        for dimension, name, rows in segment_rows(self.scorer.arms):
            domain, share = design.domain(rows), float(volume[rows].sum() / volume.sum())
            segments.append(
                ({"dimension": dimension, "name": name, "queries": len(domain.queries), "share": share}, domain)
            )
        return segments
