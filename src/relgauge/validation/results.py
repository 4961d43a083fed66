"""What `validate` finds. A figure is None where the labels cannot define it, and a note says why."""

from dataclasses import dataclass, field

import polars as pl

from relgauge.common.result import Result
from relgauge.judges.validation import Fitness
from relgauge.stats.agreement import Intervals


@dataclass(frozen=True)
class Error:
    """The judge's sDCG minus people's, over queries."""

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
    rmse: float | None  # on people's scale
    irrelevant_recall: float | None  # of the pairs that people gave the lowest level, the share that the judge did
    irrelevant_precision: float | None
    within_correlation: float | None  # Pearson's, after each query's mean is subtracted from both sides
    within_slope: float | None  # of people's grades on the judge's, likewise
    residual_sd: float | None  # of people's grades about that line, on the scale 1-5
    tau_c: float | None  # of the judge's score with people's label, over pairs
    pair_spearman: float | None
    # With arms:
    paired_queries: int  # those with every label that their change needs
    kendall_tau: float | None
    spearman_rho: float | None
    query_error: Error | None
    paired_error: Error | None
    slope: float | None  # of the judge's deltas on people's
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
    model: str | None  # identifies the model, so that `compare` can refuse another's validation; None for a table
    fitness: Fitness
    fit_to_gate: bool
    statement: str
    judge_error: float | None  # the systematic error that `compare` allows for; None leaves its default
    pairs_per_second: float | None
    left_out: dict[str, int]  # pairs, for each reason
    confusion: list[list[int]]  # a row for each of people's levels, a column for each of the judge's
    calibration: list[Bin]
    calibration_error: float  # the mean gap between a bin's two means
    worst: list[Disagreement]
    segments: list[SegmentAgreement]


@dataclass(frozen=True)
class Difference:
    """The first judge's figure minus the second's, with its 95% confidence interval."""

    value: float | None
    ci_low: float | None
    ci_high: float | None


@dataclass(frozen=True)
class PairedTest:
    first: str
    second: str
    pairs: int  # that both labelled
    better: str | None  # by the correlation within queries, or by QWK if that is unknown; None if too close to call
    within_correlation: Difference
    qwk: Difference
    rmse: Difference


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
    use: str
    passed: bool  # what --gate asks: every judge is fit
    raters: Raters | None
    judges: list[JudgeAgreement]
    paired_tests: list[PairedTest]
    notes: list[str]
    seed: int
    out: str | None  # the report
    file: str | None  # the JSON that --validation takes
    per_query: pl.DataFrame | None = field(repr=False)  # with arms: each judge's sDCG beside people's
