"""A run's verdict as people would have given it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl

from relgauge.analysis.estimates import Evidence, finish, per_query_table
from relgauge.analysis.results import Comparison, Correction, Gaps, Interval, JudgesAnswer
from relgauge.analysis.run import open_run, write_text
from relgauge.auditing.plan import AuditPlan
from relgauge.auditing.sheet import SHEET, read_human
from relgauge.common.errors import GateFailed, InputError
from relgauge.common.text import tell
from relgauge.experiment.build import Coverage
from relgauge.report.pages import write_pages
from relgauge.stats.correction import finished_labels
from relgauge.stats.effect import effect
from relgauge.tables.source import Source, digest
from relgauge.tables.write import write_table


def correct(
    run: Annotated[str | Path | Comparison, "a run whose audit people have labelled, wholly or in part"],
    *,
    human: Annotated[Source | None, "people's labels (default: those from `annotate` and in RUN/audit.csv)"] = None,
    scale: Annotated[str | None, "the lowest and highest label of the table (default: 1-5)"] = None,
    gate: Annotated[bool, "exit with 3 unless the verdict is improved or no_harm and no segment is harmed"] = False,
    headers: Annotated[Sequence[str], "'Name: value' or 'HOST Name: value', sent for images at URLs"] = (),
    columns: Annotated[Sequence[str], "your names for columns, as ours=yours"] = (),
) -> Correction:
    """Correct the judge's verdict by people's labels for the run's audit."""
    opened = open_run(run)
    plan, judged, experiment = AuditPlan.open(opened), opened.result, opened.experiment
    people = read_human(plan, human, scale, columns)
    if people.ignored:
        tell(f"{people.ignored:,} labels are for pairs that this audit did not draw, and are not used.")
    reached = finished_labels(plan.queue, people.answered)
    audit = plan.audit(people.grades, reached)
    used = np.flatnonzero(~np.isnan(audit.human))
    if not len(used):
        raise InputError(
            f"people have not yet labelled the first pairs of this audit. Use `relgauge annotate {opened.folder}`, or "
            f"fill the label column of {opened.folder / SHEET} from the top"
        )

    alpha = 1 - judged["confidence"]
    figures = Evidence(experiment, plan.rankings, audit.corrected, audit.audited).figures(
        judged["inputs"]["margin"], alpha
    )
    bias = effect(experiment.design, plan.rankings, audit.bias(), alpha)
    lacking = audit.audited.pairs()[np.isnan(audit.human[audit.audited.pairs()])]
    skipped = int(people.answered[lacking].sum())
    problems = {"people skipped the pair": skipped, "people have not labelled the pair yet": len(lacking) - skipped}
    labels = experiment.named_pairs(used).with_columns(label=pl.Series(audit.human[used]))
    result = Correction(
        **figures,
        **{name: judged[name] for name in ("name", "judge", "use", "labels_used", "seed")},
        whose="people",
        labels_new=0,
        validation=None,
        sight=None,
        withheld=None,
        coverage=Coverage(**judged["coverage"]),
        gaps=Gaps("bound", len(lacking), {problem: n for problem, n in problems.items() if n}, 0, 0),
        inputs=judged["inputs"] | {"human": digest(labels), "audit_seed": plan.seed},
        out=str(opened.folder),
        per_query=per_query_table(opened.graded),
        labels=labels,
        uncorrected=JudgesAnswer(*(judged[name] for name in ("delta", "ci_low", "ci_high", "lift", "verdict"))),
        bias=Interval(bias.delta, bias.ci_low, bias.ci_high),
        trust=audit.trust,
        human_labels=len(used),
        human_labels_waiting=int(np.count_nonzero(~np.isnan(people.grades))) - len(used),
        audit_size=len(plan.sent),
    )
    (result,) = finish([result])
    write_table(labels, opened.folder / "corrected-labels.csv")
    write_text(opened.folder / "corrected.json", result.to_json())
    write_pages(result, opened, headers)
    if gate and not result.passed:
        raise GateFailed(result)
    return result
