"""What `power` returns."""

from dataclasses import dataclass

from relgauge.common.numbers import duration, percent
from relgauge.common.result import Result
from relgauge.common.text import paragraph, table

_ALARMING = 0.065  # over 1,000 trials, a true 5% seldom shows more than this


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


@dataclass(frozen=True, repr=False)
class Power(Result):
    size: int  # draws
    mde: float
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
    aa_size: int
    aa_trials: int
    aa_false_alarms: float

    def summary(self) -> str:
        parts = [paragraph(self._answer())]
        if self.sensitivity:
            parts.append(f"Sensitivity\n{self._sensitivity()}")
        if self.design_effects:
            parts.append(f"Variance with strata, as a share of that without (the design effect)\n{self._designs()}")
        rows = [
            (c.labeller, f"{c.labels:,}", f"{c.per_label:.2g}", f"{c.cost:,.2f}", duration(3600 * c.hours))
            for c in self.costs
        ]
        parts.append("Cost and turnaround\n" + table([("", "Labels", "Each", "Cost", "Time"), *rows]))
        advice = "That is too many: draw more." if self.aa_false_alarms > _ALARMING else "Up to 5% is as it should be."
        parts.append(
            paragraph(
                f"A/A check: {self.aa_false_alarms:.1%} of {self.aa_trials:,} resamples of {self.aa_size:,} draws, "
                f"with the effect taken out, showed one. {advice}"
            )
        )
        return "\n\n".join(parts)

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
            "Cut",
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
