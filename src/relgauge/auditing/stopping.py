"""Telling raters when they can stop. `AuditAnalysis` spends alpha over the looks, so the error rate does not rise."""

from dataclasses import dataclass, replace

from relgauge.analysis.run import Run
from relgauge.auditing.correction import AuditAnalysis
from relgauge.auditing.plan import AuditPlan
from relgauge.auditing.sheet import read_human


@dataclass(frozen=True)
class Stopping:
    can_stop: bool
    message: str  # it does not say which way the verdict leans, which could sway raters


def make_sequential(run: Run) -> None:
    """Record that raters may stop early, so that `correct` allows for it."""
    with run.locked():
        replace(AuditPlan.open(run), sequential=True).save()


def check_stopping(run: Run, scale: str | None = None) -> Stopping:
    """For a sequential audit, going by the labelling page's answers and the sheet, which is on `scale`."""
    plan = AuditPlan.open(run)
    analysis = AuditAnalysis(plan, read_human(plan, None, scale))
    return Stopping(analysis.can_stop, analysis.progress())
