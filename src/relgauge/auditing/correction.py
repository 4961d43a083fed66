"""From people's labels for an audit to the corrected result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from relgauge.analysis.estimates import Evidence, finish, per_query_table
from relgauge.analysis.results import Correction, Gaps, Interval, JudgesAnswer
from relgauge.auditing.plan import AuditPlan
from relgauge.auditing.sheet import SHEET, AuditLabels
from relgauge.common.errors import InputError
from relgauge.common.numbers import counted, percent
from relgauge.experiment.build import Coverage
from relgauge.labelling.budget import segment_rows
from relgauge.stats.arrays import Indices
from relgauge.stats.correction import Audit, rules_out_harm
from relgauge.stats.effect import effect
from relgauge.stats.estimator import ALPHA
from relgauge.stats.sequential import Look, can_stop, plan_looks
from relgauge.tables.shapes import quoted
from relgauge.tables.source import digest

FIRST_LOOK = 60
_UNPLANNED_SHARE = 0.1  # the share of the first look's alpha for a result that is asked for before that look
_MOST_NAMED = 5


@dataclass(frozen=True)
class AuditAnalysis:
    """An audit as far as people have labelled it."""

    plan: AuditPlan
    people: AuditLabels

    @cached_property
    def looks(self) -> list[Look]:
        """The sizes at which a sequential audit is analysed, each with its part of alpha."""
        return plan_looks(len(self.plan.sent), self._alpha, FIRST_LOOK)

    @cached_property
    def look(self) -> Look:
        """The labels that count: all that are finished, or in a sequential audit those of the last look."""
        finished = self.plan.finished(self.people.answered)
        if not self.plan.sequential:
            return Look(finished, self._alpha)
        if self.people.answered[self.plan.sent].all():
            return replace(self.looks[-1], labels=finished)
        reached = [look for look in self.looks[:-1] if look.labels <= finished]
        return reached[-1] if reached else Look(finished, _UNPLANNED_SHARE * self.looks[0].alpha)

    @cached_property
    def audit(self) -> Audit:
        return self.plan.audit(self.people.grades, self.look.labels)

    @cached_property
    def evidence(self) -> Evidence:
        plan, audit = self.plan, self.audit
        measures = audit.with_label_noise(self.people.variance) if plan.has_label_noise else audit.corrected
        return Evidence(plan.run.experiment, plan.rankings, measures, audit.audited, self.look.alpha / self._alpha)

    @cached_property
    def can_stop(self) -> bool:
        """Whether raters of a sequential audit are done: more labels could not change the verdict."""
        if self.people.answered[self.plan.sent].all():
            return True
        if self.look not in self.looks:
            return False
        overall = self.evidence.effect(self._alpha)
        segments = (self.evidence.effect(self._alpha, rows) for *_, rows in segment_rows(self.plan.run.experiment))
        return can_stop(overall, segments, self._margin, self.look.alpha)

    def result(self, notices: Sequence[str]) -> Correction:
        plan, audit, run, judged = self.plan, self.audit, self.plan.run, self.plan.run.result
        used = np.flatnonzero(~np.isnan(audit.human + self.people.grades))
        self._require_labels(used)
        labels = run.experiment.named_pairs(used).with_columns(label=pl.Series(audit.human[used]))
        bias = effect(run.experiment.design, plan.rankings, audit.bias(), self.look.alpha)
        own = "delta", "ci_low", "ci_high", "lift", "verdict", "lift_low", "lift_high"
        result = Correction(
            **self.evidence.figures(self._margin, self._alpha),
            **{name: judged[name] for name in ("name", "judge", "use", "labels_used", "seed")},
            control_name=judged.get("control_name", "control"),
            whose="people",
            coverage=Coverage(**judged["coverage"]),
            gaps=self._gaps(),
            notices=list(notices),
            inputs=judged["inputs"] | {"human": digest(labels), "audit_seed": plan.seed},
            out=str(run.folder),
            per_query=per_query_table(run.graded),
            labels=labels,
            uncorrected=JudgesAnswer(*(judged[name] for name in own)),
            bias=Interval(bias.delta, bias.ci_low, bias.ci_high),
            trust=audit.trust,
            human_labels=len(used),
            human_labels_waiting=0 if plan.sequential else self.people.count - len(used),
            audit_size=len(plan.sent),
            noise_sd=self._noise_sd(),
            can_stop=self.can_stop if plan.sequential else None,
        )
        result = self._with_uncleared_harm(*finish([result]))
        return replace(result, notes=[*self._notes(result), *result.notes])

    def _with_uncleared_harm(self, result: Correction) -> Correction:
        """Keep each finding of harm from the run, unless the audit rules it out. An inconclusive audit does not."""
        judged, segments, uncleared = self.plan.run.result, [], {}
        if judged["verdict"] == "harmed" and result.verdict != "harmed" and not self._is_cleared(self._alpha):
            uncleared["overall"] = f"overall ({percent(judged['lift'], signed=True)})"
        lifts = {(each["dimension"], each["name"]): each["lift"] for each in judged["segments"] if each["harmed"]}
        for segment, (dimension, name, rows) in zip(
            result.segments, segment_rows(self.plan.run.experiment), strict=True
        ):
            stands = (dimension, name) in lifts and not segment.harmed and not self._is_cleared(ALPHA, rows)
            segments.append(replace(segment, harmed=True) if stands else segment)
            if stands:
                lift = percent(lifts[dimension, name], signed=True)
                uncleared[f"{dimension}: {name}"] = f"in {dimension} {quoted(name)} ({lift})"
        if not uncleared:
            return result
        named = ", ".join(list(uncleared.values())[:_MOST_NAMED])
        more = f" and in {len(uncleared) - _MOST_NAMED} more" * (len(uncleared) > _MOST_NAMED)
        headline = f"{result.headline} The run found harm {named}{more}, and people's labels have not ruled it out."
        return replace(result, passed=False, uncleared=list(uncleared), segments=segments, headline=headline)

    def _is_cleared(self, alpha: float, rows: Indices | None = None) -> bool:
        return rules_out_harm(self.evidence.effect(alpha, rows), self._margin, alpha * self.evidence.alpha_share)

    def _require_labels(self, used: Indices) -> None:
        folder, answered = self.plan.run.folder, int(self.people.answered.sum())
        if answered and not self.people.count:
            raise InputError(
                f"people skipped every pair that they answered ({answered:,}), so there is no label to correct the "
                "verdict with. Check that raters can see the items, and have the pairs graded"
            )
        if not len(used):
            state = f"the {counted(self.people.count, 'label')} so far cannot count until people have labelled"
            raise InputError(
                f"{state if self.people.count else 'people have not yet labelled'} the first pairs of this audit. Use "
                f"`relgauge annotate {folder}`, or fill the label column of {folder / SHEET} from the top"
            )

    def _gaps(self) -> Gaps:
        drawn = self.audit.audited.pairs()
        lacking = drawn[np.isnan(self.audit.human[drawn])]
        skipped = int(self.people.answered[lacking].sum())
        problems = {"people skipped the pair": skipped, "people have not labelled the pair yet": len(lacking) - skipped}
        return Gaps("bound", len(lacking), {problem: n for problem, n in problems.items() if n}, 0, 0)

    def _noise_sd(self) -> float | None:
        if not self.plan.has_label_noise:
            return None
        return float(self.audit.noise_variance if self.people.variance is None else self.people.variance.mean()) ** 0.5

    def _notes(self, result: Correction) -> Iterator[str]:
        if self.plan.sequential:
            yield f"{self.progress()} The interval allows for the repeated looks."
        if known := int(self.plan.known.sum()):
            yield f"The {known:,} labels that people had given for the run count too, and were not asked for again."
        noise = self.evidence.effect(self._alpha).estimate.label_noise
        if noise and result.noise_sd and result.control:
            yield (
                f"The labels of frequent queries count many times, so the interval allows for noise of "
                f"{result.noise_sd:.2g} grades in each of people's labels, or {percent(1.96 * noise / result.control)} "
                "of lift. Several raters for each pair would reduce that."
            )

    def progress(self) -> str:
        """For the raters of a sequential audit. It does not say which way the verdict leans."""
        if self.people.answered[self.plan.sent].all():
            return "The audit is complete."
        if self.can_stop:
            return f"Raters can stop: the first {self.look.labels:,} pairs settle the verdict."
        following = next((look for look in self.looks if look.labels > self.look.labels), self.looks[-1])
        return f"The verdict is not settled yet. It is checked again when {following.labels:,} pairs are labelled."

    @property
    def _alpha(self) -> float:
        return 1 - self.plan.run.result["confidence"]

    @property
    def _margin(self) -> float:
        return self.plan.run.result["inputs"]["margin"]
