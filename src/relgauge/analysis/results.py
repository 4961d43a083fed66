"""What `compare` and `correct` return."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from relgauge.common.result import Result
from relgauge.experiment.build import Coverage
from relgauge.labelling.blindness import BlindnessCheck
from relgauge.stats.effect import Verdict


@dataclass(frozen=True)
class Segment:
    dimension: str
    name: str
    queries: int
    share: float  # of the traffic
    delta: float
    ci_low: float
    ci_high: float
    lift: float | None
    lift_low: float | None
    lift_high: float | None
    p_value: float
    q_value: float
    harmed: bool


@dataclass(frozen=True)
class Gaps:
    """The pairs that were asked for and got no label, or got one without their picture."""

    unlabelled: str  # bound or lowest
    pairs: int
    problems: dict[str, int]
    images_gone_control: int
    images_gone_treatment: int


@dataclass(frozen=True)
class Heaviest:
    query: str
    traffic_share: float
    change_share: float  # of the sum of all queries' weighted changes, whatever their sign


@dataclass(frozen=True)
class Validated:
    pairs: int
    qwk: float | None
    slope: float | None
    fit_to_gate: bool


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """Point figures are for the queries that both arms have. Intervals also cover all that is unmeasured."""

    name: str  # the treatment's
    verdict: Verdict
    passed: bool  # what --gate asks
    whose: str  # judge, labels or people
    headline: str
    control: float | None  # None where no list changed, so that no label was bought
    treatment: float | None
    level_guessed: bool  # a small budget left too few labels to measure control
    delta: float
    se: float | None
    ci_low: float
    ci_high: float
    measured_low: float  # the interval with no allowance for what is unmeasured
    measured_high: float
    p_value: float
    lift: float | None
    lift_low: float | None
    lift_high: float | None
    mde: float | None
    margin: float
    confidence: float
    k: int
    weighting: str
    queries: int
    draws: int
    observations: int  # harm rarer than 3 in this many can be missed
    pairs: int
    pairs_moved: int
    labels_used: int
    labels_new: int
    judge: str
    use: str
    validation: Validated | None
    sight: BlindnessCheck | None
    withheld: str | None  # why a passing verdict became inconclusive
    segments: list[Segment]
    coverage: Coverage
    gaps: Gaps
    heaviest: Heaviest | None
    notes: list[str]
    seed: int
    inputs: dict[str, Any]
    out: str | None
    per_query: pl.DataFrame = field(repr=False, compare=False)
    labels: pl.DataFrame = field(repr=False, compare=False)


@dataclass(frozen=True, repr=False)
class Comparisons(Result):
    """Several treatments against one control. Their intervals all hold at once, with 95% confidence."""

    passed: bool
    treatments: list[Comparison]
    out: str | None


@dataclass(frozen=True)
class Interval:
    delta: float
    ci_low: float
    ci_high: float


@dataclass(frozen=True)
class JudgesAnswer(Interval):
    lift: float | None
    verdict: Verdict


@dataclass(frozen=True, repr=False)
class Correction(Comparison):
    """What people would have said. `labels_used` counts the judge's labels, and `human_labels` theirs."""

    uncorrected: JudgesAnswer
    bias: Interval  # the judge's delta less people's
    trust: float  # the multiple of the judge's differences that was used
    human_labels: int
    human_labels_waiting: int  # for pairs beyond a gap in the order, which count once it is filled
    audit_size: int
