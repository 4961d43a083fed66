"""The minimum detectable effect of a run like an earlier one, at any number of draws."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Self

from relgauge.analysis.run import Run
from relgauge.common.errors import InputError
from relgauge.sampling.results import Limit
from relgauge.stats.effect import Effect

MAX_DRAWS = 10**12
_MIN_DRAWS = 30  # below this the normal approximation behind an MDE is poor
_NEAR_THE_LIMIT = 1.1


@dataclass(frozen=True)
class SizeCurve:
    found: Effect  # with the run's allowances for the labels' errors, which more draws do not shrink
    drawn: int
    alpha: float

    @classmethod
    def of(cls, run: Run, drawn: int) -> Self:
        result, alpha = run.result, 1 - run.result["confidence"]
        if not result["mde"] or not result["se"]:
            raise InputError(
                f"in {run.folder} the changes do not vary, so it says nothing of the size that a run needs"
            )
        if run.graded.draw is not None and run.experiment.weighting == "log":
            raise InputError(
                f"{run.folder} spent a budget on a whole log, so its labels limit it and not its searches. "
                "`compare --mde` spends what a lift needs; to plan a sample, use a run with --sample or with no budget"
            )
        found, allowed = run.graded.effect(alpha), result.get("label_error") or {}
        errors = {"label_noise": allowed.get("noise_se", 0.0), "systematic": allowed.get("systematic", 0.0)}
        return cls(replace(found, estimate=replace(found.estimate, **errors)), drawn, alpha)

    def mde(self, draws: float) -> float:
        return self.found.mde_of(self.found.estimate.scaled(draws / self.drawn), self.alpha)

    def size_for(self, mde: float) -> int | None:
        size = bisect_left(range(MAX_DRAWS + 1), True, _MIN_DRAWS, key=lambda draws: self.mde(draws) <= mde)
        return size if size <= MAX_DRAWS else None

    def useful_size(self, mde: float) -> int:
        """The size that detects `mde`. If none does, the size beyond which more draws gain little."""
        limit = self.limit(None)
        size = self.size_for(mde) or (limit and limit.mde >= mde and self.size_for(_NEAR_THE_LIMIT * limit.mde))
        if not size:
            raise InputError(f"--mde would take more than {MAX_DRAWS:,} draws")
        return size

    def limit(self, wanted: float | None) -> Limit | None:
        """None if sampling is the only error."""
        estimate = self.found.estimate
        parts = {"judge_error": estimate.systematic, "label_noise": 2.8 * estimate.label_noise}
        parts["unmeasured"] = self.found.unmeasured
        if not any(parts.values()):
            return None
        exact = replace(self.found, estimate=replace(estimate, label_noise=0.0, systematic=0.0), unmeasured=0.0)
        size = replace(self, found=exact).size_for(wanted) if wanted else None
        return Limit(self.mde(1e6 * MAX_DRAWS), max(parts, key=parts.__getitem__), size)
