"""Draw the pairs whose human labels would tighten a run's answer most."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from relgauge.analysis.results import Comparison
from relgauge.analysis.run import Run, open_run
from relgauge.auditing.correction import AuditAnalysis
from relgauge.auditing.forecast import LiftForecast
from relgauge.auditing.plan import AuditPlan
from relgauge.auditing.results import Auditing, Width
from relgauge.auditing.sheet import SHEET, read_human, write_sheet
from relgauge.common import options
from relgauge.common.errors import InputError
from relgauge.tables.labels import GRADES, Scale

_SIZES = (100, 300, 1000, 3000, 10_000)


def audit(
    run: Annotated[str | Path | Comparison, "the folder that `compare --out` wrote"],
    *,
    size: Annotated[int | None, "how many pairs people label in all; a larger size extends the audit"] = None,
    width: Annotated[str | float | None, "say what size gives the lift to within this much, such as 1%"] = None,
    until: Annotated[Literal["verdict"] | None, "let raters stop before --size, once the verdict is settled"] = None,
    scale: Annotated[str | None, "the raters' scale, such as 0-3 (default: the audit's, the run's, or 1-5)"] = None,
    seed: Annotated[int | None, "the seed of the draw (default: 0)"] = None,
) -> Auditing:
    """Draw a random sample of pairs for people to label, into RUN/audit.csv. Without --size, only forecast."""
    wanted = None if width is None else options.fraction(width, "--width")
    size = None if size is None else options.whole(size, "--size", 2)
    options.one_of(until or "verdict", "--until", "verdict")
    opened, earlier = open_run(run), None
    with nullcontext() if size is None and until is None else opened.locked():
        plan = _open_plan(opened, seed, scale, until)
        people, before = read_human(plan, None, scale), len(plan.sent)
        if size is not None:
            plan = plan.extended(size)
            if len(plan.sent) > before or not (opened.folder / SHEET).exists():
                earlier = write_sheet(plan)
        if len(plan.sent) and (size or until):
            plan.save()

    forecast, drawn = LiftForecast.of(AuditAnalysis(plan, people)), len(plan.sent)
    most = len(plan.candidates)
    return Auditing(
        size=drawn,
        added=drawn - before,
        width=forecast.width(drawn) if drawn else None,
        widths=[Width(n, forecast.width(n)) for n in (*(n for n in _SIZES if n < most), most)],
        measured=forecast.is_measured,
        wanted_width=wanted,
        size_for_width=forecast.size_for(wanted) if wanted else None,
        scale=str(plan.scale or GRADES),
        sequential=plan.sequential,
        seed=plan.seed,
        sheet=str(opened.folder / SHEET) if drawn else None,
        earlier_sheet=str(earlier) if earlier else None,
        run=str(opened.folder),
    )


def _open_plan(run: Run, seed: int | None, scale: str | None, until: str | None) -> AuditPlan:
    """The run's audit or a new one, with these options."""
    plan = AuditPlan.find(run) or AuditPlan.new(run, options.whole(seed or 0, "--seed", 0))
    if seed not in (None, plan.seed):
        raise InputError(
            f"{run.folder} has an audit drawn with --seed {plan.seed}, and people's labels are never replaced. "
            "Leave out --seed to extend it"
        )
    return replace(plan, scale=Scale.parse(scale) if scale else plan.scale, sequential=plan.sequential or bool(until))
