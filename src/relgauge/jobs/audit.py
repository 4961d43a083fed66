"""Draw the pairs whose human labels would tighten a run's answer most."""

import math
from bisect import bisect_left
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from relgauge.analysis.results import Comparison
from relgauge.analysis.run import open_run
from relgauge.auditing.plan import AuditPlan
from relgauge.auditing.results import Auditing, Width
from relgauge.auditing.sheet import SHEET, read_human, write_sheet
from relgauge.common import options
from relgauge.common.errors import InputError
from relgauge.stats.correction import finished_labels
from relgauge.stats.estimator import Estimate, unseen_swap

_SIZES = (100, 300, 1000, 3000, 10_000)


def audit(
    run: Annotated[str | Path | Comparison, "the folder that `compare --out` wrote"],
    *,
    size: Annotated[int | None, "how many pairs people label in all; a larger size extends the audit"] = None,
    width: Annotated[str | float | None, "say what size gives the lift to within this much, such as 1%"] = None,
    scale: Annotated[str | None, "the scale of the labels already in RUN/audit.csv (default: 1-5)"] = None,
    seed: Annotated[int | None, "for the draw (default: 0)"] = None,
) -> Auditing:
    """Draw pairs for people to label, with known chances, into RUN/audit.csv. Without --size, say what to expect."""
    wanted = None if width is None else options.fraction(width, "--width")
    opened = open_run(run)
    plan = AuditPlan.find(opened) or AuditPlan.new(opened, options.whole(seed or 0, "--seed", 0))
    if seed not in (None, plan.seed):
        raise InputError(
            f"{opened.folder} has an audit drawn with --seed {plan.seed}, and people's labels are never replaced. "
            "Leave out --seed to extend it"
        )
    width_at, before, earlier = _forecast(plan, scale), len(plan.sent), None
    if size is not None:
        plan = plan.extended(options.whole(size, "--size", 2))
        if len(plan.sent) > before or not (opened.folder / SHEET).exists():
            earlier = write_sheet(plan)
            plan.save()

    most, drawn = len(plan.queue.pairs), len(plan.sent)
    needed = bisect_left(range(most + 1), True, 2, key=lambda n: width_at(n) <= wanted) if wanted else most + 1
    return Auditing(
        size=drawn,
        added=drawn - before,
        width=width_at(drawn) if drawn else None,
        widths=[Width(n, width_at(n)) for n in sorted({*(n for n in _SIZES if n < most), most})],
        wanted_width=wanted,
        size_for_width=needed if needed <= most else None,
        seed=plan.seed,
        sheet=str(opened.folder / SHEET) if drawn else None,
        earlier_sheet=str(earlier) if earlier else None,
        run=str(opened.folder),
    )


def _forecast(plan: AuditPlan, scale: str | None) -> Callable[[int], float]:
    """The run's own error plus the audit's, which people's labels so far help to predict."""
    result, human = plan.run.result, read_human(plan, None, scale)
    so_far = plan.audit(human.grades, finished_labels(plan.queue, human.answered))
    unmeasured = (result["coverage"]["absent"] == "bound") * result["coverage"]["absent_share"]

    def width(labels: int) -> float:
        variance, step = so_far.added_error(plan.queue, labels)
        se, df = math.sqrt((result["se"] or 0) ** 2 + variance), max(result["draws"] - 1, 1)
        _, high = Estimate(0, se, df, 0, unseen_rise=unseen_swap(step)).interval(1 - result["confidence"])
        return min(high + unmeasured, 1) / (result["control"] or 1)

    return width
