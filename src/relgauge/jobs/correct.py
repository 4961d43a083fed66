"""A run's verdict as people would have given it."""

from pathlib import Path
from typing import Annotated

from relgauge.analysis.gate import check_gate_options, enforce_gate
from relgauge.analysis.results import Comparison, Correction
from relgauge.analysis.run import open_run
from relgauge.auditing.correction import AuditAnalysis
from relgauge.auditing.plan import AuditPlan
from relgauge.auditing.sheet import read_human
from relgauge.common.text import collected_notices, notice
from relgauge.jobs import options as opt
from relgauge.report.correction_files import write_correction
from relgauge.tables.source import Source


def correct(
    run: Annotated[str | Path | Comparison, "a run whose audit people have labelled, wholly or in part"],
    *,
    human: Annotated[Source | None, "people's labels (default: those from `annotate` and in RUN/audit.csv)"] = None,
    scale: Annotated[str | None, "the scale of those labels, if it is not the audit's"] = None,
    gate: opt.Gate = False,
    fail_on: opt.FailOn = None,
    headers: opt.Headers = (),
    columns: opt.Columns = (),
) -> Correction:
    """Correct the judge's verdict by people's labels for the run's audit."""
    check_gate_options(gate, fail_on)
    plan = AuditPlan.open(open_run(run))
    with collected_notices() as notices:
        people = read_human(plan, human, scale, columns)
        if people.ignored:
            notice(f"{people.ignored:,} labels are for pairs that this audit did not draw, and are not used.")
    result = AuditAnalysis(plan, people).result(notices)
    write_correction(result, plan, headers)
    enforce_gate(result, gate, fail_on)
    return result
