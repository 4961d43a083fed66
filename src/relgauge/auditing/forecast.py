"""How precisely an audit of each size is expected to give the lift."""

from dataclasses import dataclass, replace

import numpy as np

from relgauge.auditing.correction import FIRST_LOOK, AuditAnalysis
from relgauge.stats.forecast import Forecast, Spread
from relgauge.stats.metric import LOWEST_SDCG

# A judge that gives a few whole labels has not been calibrated. People's sDCG was this share of such LLMs' on TREC.
_MOST_LEVELS, _UNCALIBRATED_SHARE = 11, 0.82
_MAX_STRETCH = 2.0  # of the judge's delta, about the arms' mean, to guess people's
_OBSERVED_WEIGHT = 0.4  # the weight of the observed width beside the predicted one, since a small audit's is noisy


@dataclass(frozen=True)
class LiftForecast:
    """Based on the human labels so far, or else on the run's validation, or else on typical values."""

    delta: Forecast
    control: float  # by which delta is divided
    unmeasured: float
    alpha: float
    is_measured: bool = False

    @classmethod
    def of(cls, so_far: AuditAnalysis) -> LiftForecast:
        plan, audit, result, graded = so_far.plan, so_far.audit, so_far.plan.run.result, so_far.plan.run.graded
        alpha = so_far.looks[-1].alpha if plan.sequential else 1 - result["confidence"]
        validated = 1.0, (result.get("validation") or {}).get("residual_sd")  # the run's grades hold its slope already
        audited = audit.trust, audit.residual_sd
        spread = Spread.of(plan.rankings, graded.grades, *(validated if audit.residual_sd is None else audited))

        def with_levels(control: float, lift: float) -> LiftForecast:
            run = graded.experiment.design, plan.rankings, graded.grades, graded.draw
            delta = Forecast.of(*run, spread, lift=lift, label_noise=plan.has_label_noise, known=plan.known)
            unmeasured = (result["coverage"]["absent"] == "bound") * result["coverage"]["absent_share"]
            return cls(delta, control, unmeasured, alpha)

        if so_far.look.labels < FIRST_LOOK or np.isnan(audit.human).all():
            share = _UNCALIBRATED_SHARE if len(np.unique(graded.grades)) <= _MOST_LEVELS else 1.0
            delta = result["delta"] * min(spread.stretch, _MAX_STRETCH)
            control = max(share * ((result["control"] or 1) + result["delta"] / 2) - delta / 2, LOWEST_SDCG)
            return with_levels(control, delta / control)
        found = replace(so_far.evidence, alpha_share=1.0).effect(alpha)
        model = with_levels(found.control, found.lift or 0)
        excess = model.width(so_far.look.labels) / ((found.lift_high - found.lift_low) / 2)
        return replace(model, control=model.control * excess**_OBSERVED_WEIGHT, is_measured=True)

    def width(self, labels: int) -> float:
        """Half the width of the lift's confidence interval."""
        return min(self.delta.half_width(labels, self.alpha) + self.unmeasured, 1) / self.control

    def size_for(self, width: float) -> int | None:
        return self.delta.labels_for(width * self.control - self.unmeasured, self.alpha)
