"""From arms and a source of labels to an evaluation, or to a leaderboard if there are several arms."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from relgauge.analysis.evaluation import sentences
from relgauge.analysis.evaluation.choice import MetricOptions, needed_depth
from relgauge.analysis.evaluation.results import Evaluation, Leaderboard
from relgauge.analysis.evaluation.scoreboard import LabelledArms, Scoreboard
from relgauge.common import options
from relgauge.common.errors import InputError
from relgauge.experiment.alignment import query_keys
from relgauge.experiment.build import Omissions, align_arms
from relgauge.experiment.experiment import AlignedArms
from relgauge.experiment.inputs import QueryTables, choose_k
from relgauge.experiment.traffic import Traffic
from relgauge.labelling.sources import LabelSource
from relgauge.stats.metrics.names import Metric


@dataclass(frozen=True)
class EvaluationSettings:
    metrics: MetricOptions
    k: int | None
    short_lists: bool
    labelled_queries: bool
    absent: str
    seed: int

    @classmethod
    def pick(cls, given: Mapping[str, Any]) -> EvaluationSettings:
        """From the job's arguments, checked before any file is read."""
        options.one_of(given["absent"], "--absent", "bound", "empty", "skip")
        plain = {name: given[name] for name in ("k", "short_lists", "labelled_queries", "absent")}
        metrics = MetricOptions.parse(given["metrics"], given["relevant"])
        return cls(metrics, seed=options.whole(given["seed"], "--seed", 0), **plain)


@dataclass(frozen=True)
class EvaluationPlan:
    """The arms, aligned as deep as the metrics read, before any pair is labelled."""

    arms: AlignedArms
    metrics: list[Metric]
    k: int
    omissions: Omissions
    absent_queries: dict[str, int]  # for each arm, by name


def plan_evaluation(
    lists: Mapping[str, pl.DataFrame], tables: QueryTables, source: LabelSource, settings: EvaluationSettings
) -> EvaluationPlan:
    k = choose_k(lists, settings.k, short_lists=True)
    metrics = settings.metrics.or_defaults(k).resolved(k, source.scale)
    arms, omissions, lacking = align_arms(
        lists,
        k=needed_depth(metrics, lists, k, short_lists=settings.short_lists),
        traffic=_labelled_queries(source, tables) if settings.labelled_queries else tables.traffic,
        segments=tables.segments,
        texts=tables.texts,
        absent=settings.absent,
        rng=np.random.default_rng(settings.seed),
    )
    return EvaluationPlan(arms, metrics, k, omissions, dict(zip(lists, lacking, strict=True)))


def _labelled_queries(source: LabelSource, tables: QueryTables) -> Traffic:
    table = source.people or source.model_table
    if table is None or tables.traffic is not None:
        raise InputError("--labelled-queries takes the queries from --labels or --judged, and no --log or --sample")
    return Traffic.equal(table.grades.select(query_keys(table.grades)).unique())


def summarise(
    plan: EvaluationPlan, labelled: LabelledArms, source: LabelSource, settings: EvaluationSettings, **record: Any
) -> Evaluation | Leaderboard:
    """`record` holds the result's inputs, notices and out."""
    arms, labels, names = plan.arms, labelled.labels, list(plan.absent_queries)
    board, relevant = Scoreboard(labelled.scorer, plan.metrics), settings.metrics.relevant_labels(source.scale)
    notes = sentences.notes(labelled, source, plan.metrics, plan.omissions, plan.absent_queries, relevant)
    shared: dict[str, Any] = record | {
        "whose": "labels" if source.kind == "people" else "judge",
        "judge": source.name,
        "use": source.use,
        "k": plan.k,
        "weighting": arms.weighting,
        "queries": arms.queries.height,
        "draws": int(arms.design.repeats.sum()),
        "pairs": arms.pairs.height,
        "labels_used": labels["label"].count(),
        "labels_new": int(labels["new"].sum()),
        "tokens": source.labeller.usage() if source.labeller else None,
        "relevant": relevant,
        "unreliable": labelled.unreliable,
        "coverage": plan.omissions,
        "notes": [*notes, *record["notices"]],
        "seed": settings.seed,
        "per_query": board.per_query(names),
        "labels": source.label_table(arms, labels),
    }
    result: Evaluation | Leaderboard
    if len(names) == 1:
        result = Evaluation(
            **shared,
            name=names[0],
            metrics=board.overall(0),
            segments=board.segments(0, plan.metrics),
            worst_queries=board.worst_queries(0),
        )
    else:
        standings = board.standings(plan.absent_queries, trusted=not labelled.unreliable)
        result = Leaderboard(**shared, metric=plan.metrics[0].name, arms=standings)
    return replace(result, headline=sentences.headline(result, source))
