"""What `sample` and `power` return."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from relgauge.common.numbers import counted, duration, percent, setting
from relgauge.common.result import Result
from relgauge.common.text import paragraph, table
from relgauge.sampling.strata import MIN_STRATUM_DRAWS

_STRATA_SHOWN = 40
_MAX_FALSE_POSITIVES = 0.065  # over 1,000 trials, a true rate of 5% seldom shows more than this
_CAUSES = {
    "judge_error": "the allowance for the judge's systematic error. A --validation can shrink that, and "
    "`relgauge audit` replaces it with people's labels.",
    "label_noise": "noise in the labels of frequent queries. Several raters for those would reduce it.",
    "unmeasured": "missing labels and absent queries. Fill them in, or see --unlabelled and --absent.",
}


@dataclass(frozen=True)
class Stratum:
    name: str
    share: float  # of all searches
    draws: int
    merged: int  # how many small strata it was made of, or 0


@dataclass(frozen=True, repr=False)
class Sampling(Result):
    size: int
    queries: int
    log_searches: float
    log_queries: int
    head_count: float  # the least count of a head query
    torso_count: float
    stratified_by: list[str]
    allocation: str
    weights_estimated: bool
    strata: list[Stratum]
    seed: int
    inputs: dict[str, str]  # hashes
    out: str | None
    table: pl.DataFrame = field(repr=False, compare=False)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """So that the result can be passed wherever its table can."""
        return self.table.__arrow_c_stream__(requested_schema)

    def summary(self) -> str:
        opening = (
            f"Drew {self.size:,} searches ({counted(self.queries, 'distinct query', 'distinct queries')}) from "
            f"{self.log_searches:,.0f} ({self.log_queries:,} distinct), in "
            f"{counted(len(self.strata), 'stratum', 'strata')} by {', '.join(self.stratified_by)}, with "
            f"{self.allocation} allocation. A head query has {self.head_count:,.0f} searches or more, and a torso "
            f"query {self.torso_count:,.0f}."
        )
        shown = sorted(self.strata, key=lambda stratum: -stratum.share)[:_STRATA_SHOWN]
        rows = [
            (s.name, percent(s.share), f"{s.draws:,}", f"{s.merged} merged" * bool(s.merged))
            for s in self.strata
            if s in shown
        ]
        notes = []
        if len(shown) < len(self.strata):
            notes.append(f"{len(self.strata) - len(shown):,} smaller strata are in --json.")
        if merged := sum(stratum.merged for stratum in self.strata):
            notes.append(f"{merged:,} strata were merged, so that each gets about {MIN_STRATUM_DRAWS} draws or more.")
        if self.weights_estimated:
            notes.append("The interests' shares were estimated; `compare` takes their error from the weight_cv column.")
        notes.append(
            f"Written to {self.out}. Pass it to `compare --sample`." if self.out else "Add --out FILE to write it."
        )
        return "\n\n".join([paragraph(opening), table([("Stratum", "Searches", "Draws", ""), *rows]), "\n".join(notes)])


@dataclass(frozen=True)
class Sensitivity:
    sample: str
    estimator: str
    size: int
    sigma: float  # of control's sDCG
    reduction: float
    two_sample_mde: float  # the paper's equation 3
    paired_sigma: float
    mde: float
    bias: float  # of the lift


@dataclass(frozen=True)
class DesignEffect:
    """The variance with these strata, over that of a simple random sample."""

    by: list[str]
    strata: int
    level: float
    paired: float
    paired_neyman: float


@dataclass(frozen=True)
class Cost:
    labeller: str
    labels: int
    per_label: float
    cost: float
    hours: float


@dataclass(frozen=True)
class Limit:
    """The minimum detectable effect that remains with any number of draws."""

    mde: float
    cause: str  # the largest part of it: judge_error, label_noise or unmeasured
    size_without: int | None  # the draws for the wanted effect, if sampling were the only error


@dataclass(frozen=True, repr=False)
class Power(Result):
    size: int  # draws
    mde: float  # at that size; above `wanted_mde` if no size reaches that
    wanted_mde: float | None  # None with --size
    limit: Limit | None
    queries: int  # distinct ones
    labels: int
    exact_budget: int | None  # the --budget that gives the same delta
    minutes: float | None
    budgeted: bool
    run_size: int
    run_mde: float
    sensitivity: list[Sensitivity]
    design_effects: list[DesignEffect]
    costs: list[Cost]
    before_allowances: bool  # the run is from version 0.2, which did not allow for errors in labels
    aa_size: int
    aa_trials: int
    aa_false_alarms: float

    def summary(self) -> str:
        parts = [paragraph(text) for text in (self._unreachable(), self._answer(), self._limit()) if text]
        if self.sensitivity:
            parts.append(f"Sensitivity, for sampling error alone\n{self._sensitivity()}")
        if self.design_effects:
            parts.append(f"Variance with strata, as a share of that without (the design effect)\n{self._designs()}")
        rows = [
            (c.labeller, f"{c.labels:,}", f"{c.per_label:.2g}", f"{c.cost:,.2f}", duration(3600 * c.hours))
            for c in self.costs
        ]
        parts.append("Cost and turnaround\n" + table([("", "Labels", "Each", "Cost", "Time"), *rows]))
        advice = (
            "That is too many: draw more." if self.aa_false_alarms > _MAX_FALSE_POSITIVES else "About 5% is expected."
        )
        parts.append(
            paragraph(
                f"A/A check: {self.aa_false_alarms:.1%} of {self.aa_trials:,} resamples of {self.aa_size:,} draws, "
                f"with the effect subtracted, gave a false positive. {advice}"
            )
        )
        return "\n\n".join(parts)

    def _unreachable(self) -> str:
        if not (self.wanted_mde and self.mde > self.wanted_mde):
            return ""
        return f"No number of queries can detect a lift of {setting(self.wanted_mde)} with these labels."

    def _limit(self) -> str:
        if self.before_allowances:
            return "This run did not allow for errors in its labels, as new runs do. Run `compare` again to see those."
        if not (limit := self.limit):
            return ""
        text = (
            f"However many queries you draw, the minimum detectable effect stays above {percent(limit.mde)}, mostly "
            f"because of {_CAUSES[limit.cause]}"
        )
        if self.wanted_mde and limit.size_without:
            wanted = setting(self.wanted_mde)
            text += f" With an exact label for every pair, {limit.size_without:,} draws would detect {wanted}."
        return text

    def _answer(self) -> str:
        time = f", or {duration(60 * self.minutes)} of the judge" if self.minutes else " (give --rate for the time)"
        labels = f"--budget {self.labels}" if self.budgeted else f"{self.labels:,} labels"
        moved = f" --budget {self.exact_budget} gives the same delta." if self.exact_budget else ""
        tables = " Run without a budget to compare ways to stratify." if self.budgeted else ""
        return (
            f"{self.size:,} draws detect a lift of {percent(self.mde)} 80% of the time; this run's {self.run_size:,} "
            f"detect {percent(self.run_mde)}. That is about {self.queries:,} distinct queries and {labels}{time}."
            f"{moved}{tables}"
        )

    def _sensitivity(self) -> str:
        heading = (
            "Sample",
            "Estimator",
            "Draws",
            "Sigma",
            "Reduction",
            "Two-sample MDE",
            "Paired sigma",
            "Paired MDE",
            "Bias",
        )
        rows = [
            (
                *(row.sample, row.estimator, f"{row.size:,}", f"{row.sigma:.3f}", f"{row.reduction:.0%}"),
                *(
                    percent(row.two_sample_mde),
                    f"{row.paired_sigma:.4f}",
                    percent(row.mde),
                    percent(row.bias, signed=True),
                ),
            )
            for row in self.sensitivity
        ]
        return table([heading, *rows], left=2)

    def _designs(self) -> str:
        rows = [
            (" x ".join(way.by), f"{way.strata:,}", f"{way.level:.2f}", f"{way.paired:.2f}", f"{way.paired_neyman:.2f}")
            for way in self.design_effects
        ]
        return table([("By", "Strata", "sDCG", "Delta", "Delta with --prior"), *rows])
