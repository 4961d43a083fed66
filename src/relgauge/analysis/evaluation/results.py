"""What `evaluate` returns, and what it adds to the result of `compare`."""

from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl

from relgauge.common.result import Result
from relgauge.experiment.build import Omissions
from relgauge.judges.usage import TokenUsage
from relgauge.stats.metrics.intervals import MetricValue


@dataclass(frozen=True)
class SegmentScores:
    dimension: str
    name: str
    queries: int
    share: float  # of the traffic
    metrics: list[MetricValue]


@dataclass(frozen=True)
class WorstQuery:
    row: int  # in the table of queries
    query: str
    market: str | None
    share: float  # of the traffic
    low: float  # its score by the first metric. The bounds are equal if no label is missing
    high: float
    loss: float  # the least that a perfect list for this query would improve the mean
    results: int  # the distinct items within the metric's cutoff
    unlabelled: int  # how many of them have no label


@dataclass(frozen=True)
class Standing:
    """An arm's place on a leaderboard."""

    rank: int  # tied arms share one
    name: str
    in_best_group: bool  # it leads, or cannot be told from the arm that does
    p_value: float | None  # of the paired test against the leader, after Holm's correction; None for the leader

    def row(self) -> dict[str, Any]:
        return {"rank": self.rank, "arm": self.name, "in_best_group": self.in_best_group, "p_value": self.p_value}


@dataclass(frozen=True)
class ArmStanding(Standing):
    metrics: list[MetricValue]
    segments: list[SegmentScores]  # by the first metric alone
    absent_queries: int


@dataclass(frozen=True)
class MetricChange:
    """One of `compare --metrics`. `delta` is the treatment's mean minus the control's, with a paired interval."""

    name: str
    control: float
    treatment: float
    delta: float
    ci_low: float
    ci_high: float
    exact: bool  # False if missing labels, absent queries or a budget leave any of the three open
    control_bounds: list[float]  # the least and the most that each could be
    treatment_bounds: list[float]
    delta_bounds: list[float]


@dataclass(frozen=True, repr=False, kw_only=True)
class Scored(Result):
    """What the evaluation of one arm and a leaderboard of several have in common."""

    headline: str = ""
    whose: Literal["labels", "judge"]  # judge: some or all of the grades are a model's
    judge: str
    use: str  # label, or a judge's expected score
    k: int
    weighting: str
    queries: int
    draws: int
    pairs: int
    labels_used: int
    labels_new: int
    tokens: TokenUsage | None  # those that a server judge used
    relevant: str  # which labels count as relevant, such as "2 or more on 0-3"
    unreliable: str | None  # why the judge's figures should not be used: it is blind, or failed its validation
    coverage: Omissions
    notices: list[str]  # how the input files were interpreted
    notes: list[str]
    seed: int
    inputs: dict[str, Any]
    out: str | None
    per_query: pl.DataFrame = field(repr=False, compare=False)
    labels: pl.DataFrame = field(repr=False, compare=False)

    def _table(self, rows: list[dict[str, Any]], metrics: list[list[MetricValue]]) -> pl.DataFrame:
        """A score that is not exact is left empty, and its metric gets columns for its bounds."""
        inexact = {metric.name for own in metrics for metric in own if not metric.exact}
        for row, own in zip(rows, metrics, strict=True):
            for metric in own:
                row[metric.name] = metric.value if metric.exact else None
                ends = ["low", "high"] * (metric.name in inexact) + ["ci_low", "ci_high"]
                row |= {f"{metric.name} {end}": getattr(metric, end) for end in ends}
        whose = "judge" if self.whose == "judge" else "people"
        table = pl.DataFrame(rows, infer_schema_length=None).cast({pl.Null: pl.Float64})
        return table.with_columns(graded_by=pl.lit(f"{whose} (unreliable)" if self.unreliable else whose))


@dataclass(frozen=True, repr=False, kw_only=True)
class Evaluation(Scored):
    kind: Literal["evaluation"] = "evaluation"
    name: str
    metrics: list[MetricValue]
    segments: list[SegmentScores]
    worst_queries: list[WorstQuery]

    @property
    def table(self) -> pl.DataFrame:
        """A row for all queries, then one for each segment."""
        rows = [SegmentScores("all", "all", self.queries, 1.0, self.metrics), *self.segments]
        about = [
            {
                "arm": self.name,
                "dimension": row.dimension,
                "segment": row.name,
                "queries": row.queries,
                "share": row.share,
            }
            for row in rows
        ]
        return self._table(about, [row.metrics for row in rows])


@dataclass(frozen=True, repr=False, kw_only=True)
class Leaderboard(Scored):
    kind: Literal["leaderboard"] = "leaderboard"
    metric: str  # the one that ranks the arms
    arms: list[ArmStanding]  # best first

    @property
    def table(self) -> pl.DataFrame:
        """A row for each arm, best first."""
        return self._table([arm.row() for arm in self.arms], [arm.metrics for arm in self.arms])
