"""What `compare` and `correct` return."""

from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl

from relgauge.analysis.evaluation.changes import Outcomes, Overlap
from relgauge.analysis.evaluation.results import MetricChange, Standing
from relgauge.common.result import Result
from relgauge.experiment.build import Coverage
from relgauge.judges.usage import TokenUsage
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
    lift_low: float
    lift_high: float
    p_value: float
    q_value: float = 1.0  # Benjamini-Hochberg, over all segments
    harmed: bool = False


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
    """The query with the most traffic."""

    query: str
    traffic_share: float
    change_share: float  # its share of the sum of all queries' absolute weighted changes


@dataclass(frozen=True)
class Validated:
    pairs: int
    qwk: float | None
    slope: float | None  # of people's grades on the judge's, within queries
    fit_to_gate: bool
    residual_sd: float | None = None  # of people's grades about that line


@dataclass(frozen=True)
class Interval:
    delta: float
    ci_low: float
    ci_high: float


@dataclass(frozen=True)
class JudgesAnswer(Interval):
    """The result with the labels taken as exact. In a `Correction`, it is the run's result before the audit."""

    lift: float | None
    verdict: Verdict
    lift_low: float | None = None
    lift_high: float | None = None


@dataclass(frozen=True)
class ErrorAllowance:
    """What the confidence interval allows for the labels being wrong."""

    source: Literal["people", "model", "mixed"]  # whose the labels were taken to be
    judge_error: float  # the systematic error that is allowed for (G in docs/statistics.md), in grades
    basis: Literal["default", "validation", "option"]  # where G came from
    systematic: float  # the half-width that G adds in quadrature, in sDCG
    noise_sd: float | None  # of one label, in grades; None where every query counts once
    noise_se: float  # the standard error that this noise adds, in sDCG
    slope: float  # the calibration factor on the judge's differences
    offset: float | None  # people's mean grade minus the judge's, where the judge fills in for people
    calibration_pairs: int  # the pairs that both labelled
    judge_labels: int  # how many of the labels used are a model's


@dataclass(frozen=True)
class Advice:
    """For an inconclusive verdict: why the interval is wide, and the cheapest step that would settle it."""

    cause: Literal["unmeasured", "budget", "queries", "label_noise", "judge_error"]
    step: Literal["measure", "budget", "queries", "validation", "audit", "queries_and_audit"]
    size: int | None  # labels, or queries
    text: str
    command: str | None


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparison(Result):
    """Point estimates use the queries that both arms have. Intervals also allow for absent queries and labels."""

    name: str  # the treatment's
    control_name: str = "control"
    verdict: Verdict
    passed: bool = False  # whether it passes --gate
    whose: str  # who graded: "judge", "labels" (only --labels) or "people" (in a correction)
    headline: str = ""
    control: float | None  # None where no list changed, so that no label was needed
    treatment: float | None
    level_guessed: bool  # a small budget left too few labels to estimate control's mean sDCG
    level_estimated: bool  # control comes from a sample of its pairs, or some labels are missing
    delta: float
    se: float | None  # this and p_value are from the paired test, which takes the labels as exact
    ci_low: float
    ci_high: float
    measured_low: float  # the interval with no allowance for missing labels and absent queries
    measured_high: float
    p_value: float
    lift: float | None
    lift_low: float
    lift_high: float
    mde: float | None
    margin: float
    confidence: float
    uncorrected: JudgesAnswer
    label_error: ErrorAllowance | None = None
    advice: Advice | None = None
    k: int
    weighting: str
    queries: int
    draws: int
    observations: int  # the n of the rule of three: harm to fewer than 3 in n searches can be missed
    pairs: int
    pairs_moved: int
    labels_used: int
    labels_new: int = 0
    tokens: TokenUsage | None = None  # those that a server judge used, for all treatments together
    stopped_early: bool = False  # by --until verdict
    judge: str
    use: str
    validation: Validated | None = None
    sight: BlindnessCheck | None = None  # whether the judge grades results lower under an unrelated query
    unreliable: str | None = None  # why no change can pass: the judge is blind, or failed its validation
    withheld: str | None = None  # the same reason, if it made the verdict inconclusive
    outcomes: Outcomes | None = None  # wins, ties and losses. A correction has too few labels for them
    overlap: Overlap | None = None  # None if no query is in both arms
    metrics: list[MetricChange] = field(default_factory=list)  # those of --metrics
    segments: list[Segment]
    coverage: Coverage
    gaps: Gaps
    heaviest: Heaviest | None
    notices: list[str] = field(default_factory=list)  # how the input files were interpreted
    notes: list[str] = field(default_factory=list)
    seed: int
    inputs: dict[str, Any]
    out: str | None
    per_query: pl.DataFrame = field(repr=False, compare=False)
    labels: pl.DataFrame = field(repr=False, compare=False)

    @property
    def fails_on_harm(self) -> bool:
        """Whether it fails `--fail-on harmed`. A blind or unfit judge does too, since it could miss any harm."""
        return self.verdict == "harmed" or any(segment.harmed for segment in self.segments) or bool(self.unreliable)


@dataclass(frozen=True)
class TreatmentStanding(Standing):
    """A treatment, or the control, on the leaderboard of a comparison."""

    sdcg: float | None
    exact: bool  # False where a budget or missing labels make sdcg an estimate
    lift: float | None = None  # over the control. This and what follows are None for the control itself
    lift_low: float | None = None
    lift_high: float | None = None
    verdict: Verdict | None = None
    passed: bool | None = None


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparisons(Result):
    """Several treatments against one control. Their intervals all hold at once, with 95% confidence."""

    passed: bool
    headline: str
    leaderboard: list[TreatmentStanding]  # best first
    treatments: list[Comparison]
    out: str | None

    @property
    def table(self) -> pl.DataFrame:
        """The leaderboard."""
        return pl.DataFrame(self.leaderboard, infer_schema_length=None).rename({"name": "arm"})

    @property
    def fails_on_harm(self) -> bool:
        return any(result.fails_on_harm for result in self.treatments)


@dataclass(frozen=True, repr=False, kw_only=True)
class Correction(Comparison):
    """A comparison corrected by an audit. `labels_used` counts the judge's labels, and `human_labels` people's."""

    bias: Interval  # the judge's delta minus people's
    trust: float  # the multiple of the judge's differences that was used
    human_labels: int
    human_labels_waiting: int  # labels that will count once the unanswered pairs before them are answered
    audit_size: int
    noise_sd: float | None = None  # of one of people's labels, in grades; None where no allowance is made for it
    uncleared: list[str] = field(default_factory=list)  # harm that the run found and people have not ruled out
    can_stop: bool | None = None  # for an audit with --until verdict: more labels could not change the verdict

    @property
    def fails_on_harm(self) -> bool:
        return super().fails_on_harm or bool(self.uncleared)
