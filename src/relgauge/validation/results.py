"""What `validate` finds. A figure is None where the labels cannot define it, and a note says why."""

from dataclasses import dataclass, field

import polars as pl

from relgauge.common.result import Result
from relgauge.stats.agreement import Intervals


@dataclass(frozen=True)
class Error:
    """The judge's sDCG less people's, over queries."""

    mean: float
    p10: float
    p90: float


@dataclass(frozen=True)
class Agreement:
    name: str
    pairs: int
    queries: int
    accuracy: float | None
    within_one: float | None
    qwk: float | None
    tau_c: float | None  # of the judge's score with people's label, over pairs
    pair_spearman: float | None
    # With arms:
    paired_queries: int  # those with every label that their change needs
    kendall_tau: float | None
    spearman_rho: float | None
    query_error: Error | None
    paired_error: Error | None
    slope: float | None
    human_delta: float | None
    judge_delta: float | None
    intervals: Intervals  # 95%, by the figure's name; an error's is that of its mean
    notes: list[str]


@dataclass(frozen=True)
class SegmentAgreement(Agreement):
    dimension: str


@dataclass(frozen=True)
class Bin:
    """The pairs to which the judge gave about one score, and people's mean label for them, on people's scale."""

    pairs: int
    judged: float
    human: float


@dataclass(frozen=True)
class Disagreement:
    query: str
    market: str | None
    item_id: str
    human: float
    judged: float


@dataclass(frozen=True)
class JudgeAgreement(Agreement):
    fit_to_gate: bool
    statement: str
    pairs_per_second: float | None
    left_out: dict[str, int]  # pairs, for each reason
    confusion: list[list[int]]  # a row for each of people's levels, a column for each of the judge's
    calibration: list[Bin]
    calibration_error: float  # the mean gap between a bin's two means
    worst: list[Disagreement]
    segments: list[SegmentAgreement]


@dataclass(frozen=True)
class Raters:
    """One rater against another, on the pairs that several rated."""

    pairs: int
    accuracy: float | None
    within_one: float | None
    qwk: float | None


@dataclass(frozen=True, repr=False)
class Validations(Result):
    human: str
    scale: str
    levels: list[float]
    pairs: int
    queries: int
    k: int | None  # None without arms
    raters: Raters | None
    judges: list[JudgeAgreement]
    notes: list[str]
    seed: int
    out: str | None
    per_query: pl.DataFrame | None = field(repr=False)  # with arms: each judge's sDCG beside people's
