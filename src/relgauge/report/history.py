"""The history of a folder of runs, for the terminal and as a page."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

from relgauge.analysis.history import Figure, History, JudgeRecord, PastRun
from relgauge.common.numbers import counted, lift_range, percent
from relgauge.common.result import as_text
from relgauge.common.text import paragraph, table
from relgauge.report.axis import Axis, Span
from relgauge.report.html import render
from relgauge.report.pages import TONES

_MOST_ROWS, _BAR_WIDTH, _NAME_WIDTH, _NAME_LABELS, _DATE_LABELS = 40, 21, 24, 6, 4
_MARKS = {
    "*": "corrected by people's labels",
    "!": "a segment was harmed",
    "^": "a model's score, which may differ from people's",
    "~": "an estimate, since labels or lists are missing",
    "?": "the judge was blind, or failed its validation",
}


@dataclass(frozen=True)
class Series:
    """Runs whose figures share an axis: the comparisons' lifts, or the evaluations' scores on one metric."""

    runs: list[PastRun]

    @property
    def is_lift(self) -> bool:
        return self.runs[0].judged is not None

    def figure(self, run: PastRun) -> Figure:
        return run.final.lift if run.final else run.score

    def span(self, run: PastRun) -> Span:
        found = self.figure(run)
        return Span(found.value, found.low, found.high)

    def axis(self) -> Axis:
        if self.is_lift:
            judged = [Span(run.judged.lift.value, 0, 0) for run in self.runs if run.judged]
            return Axis.around([*map(self.span, self.runs), *judged], 0.005, reach=1)
        ends = [end for run in self.runs for end in (run.score.value, run.score.low, run.score.high) if end is not None]
        low, high = min(ends, default=0), max(ends, default=1)
        return Axis(low - (padding := max(0.08 * (high - low), 0.005)), high + padding)

    def ticks(self) -> list[tuple[float, str]]:
        axis = self.axis()
        values = ((place, axis.low + place / 100 * (axis.high - axis.low)) for place, _ in axis.ticks())
        return axis.ticks() if self.is_lift else [(place, f"{round(value, 3):g}") for place, value in values]

    def shown(self, figure: Figure) -> tuple[str, str]:
        """The value and its interval."""
        if self.is_lift:
            return percent(figure.value, signed=True), lift_range(figure.low, figure.high)
        return _decimal(figure.value), f"{_decimal(figure.low)} to {_decimal(figure.high)}"


def _series(runs: Sequence[PastRun]) -> list[Series]:
    names = sorted(dict.fromkeys(run.series for run in reversed(runs)), key=lambda name: name != "lift")
    return [Series([run for run in runs if run.series == name]) for name in names]


@as_text.register
def history_text(history: History) -> str:
    parts = [paragraph(_headline(history))]
    if len(history.runs) > _MOST_ROWS:
        parts[0] += f"\nThe latest {_MOST_ROWS} are shown. --out history.html, --out history.csv and --json have all."
    parts += map(_series_text, _series(history.runs[-_MOST_ROWS:]))
    if audited := [run for run in history.runs if run.audit][-_MOST_ROWS:]:
        header = ("Audited run", "Judge", "People", "Labels", "Judge's error in sDCG", "Interval")
        rows = [(_clipped(run.name), *_audit_cells(run)) for run in audited]
        parts += [table([header, *rows], left=3), *(paragraph(_track_record(record)) for record in history.judges)]
    if history.unreadable:
        parts.append(paragraph(_unreadable(history)))
    return "\n\n".join([*parts, *([f"Written to {history.out}"] if history.out else [])])


def _series_text(series: Series) -> str:
    axis = series.axis()
    columns = ("Verdict", "Lift") if series.is_lift else ("Ranker", series.runs[0].metric)
    header = ("Date", "Run", *columns, "Interval", "")
    rows = [
        (_day(run), _clipped(run.name), _outcome(run), *series.shown(series.figure(run)), _bar(series, run, axis))
        for run in series.runs
    ]
    first, *lines = table([header, *rows], left=3).splitlines()
    shown = [first]
    for run, line in zip(series.runs, lines, strict=True):
        shown += [*([paragraph(_change(run), "  -- ")] if run.changed else []), line]
    used = {mark for run in series.runs for mark in _marks(run)}
    shown += [f"  {mark} {meaning}" for mark, meaning in _MARKS.items() if mark in used]
    return "\n".join(shown)


def _bar(series: Series, run: PastRun, axis: Axis) -> str:
    """The interval in characters that every console has."""

    def place(value: float) -> int:
        return round(axis.at(value) / 100 * (_BAR_WIDTH - 1))

    span = series.span(run)
    low, high = map(place, span.ends)
    cells = ["-" if low <= cell <= high else " " for cell in range(_BAR_WIDTH)]
    if series.is_lift:
        cells[place(0)] = "|"
    if span.lift is not None:
        cells[place(span.lift)] = "o"
    return "".join(cells)


def history_page(history: History, page: Path) -> str:
    folder = Path(history.folder)

    def link(run: PastRun) -> str | None:
        own = folder / run.name if (folder / run.name / "result.json").exists() else folder
        report = own / ("corrected.html" if run.audit else "report.html")
        if not report.exists() or report.resolve().anchor != page.resolve().anchor:
            return None
        return quote(Path(os.path.relpath(report.resolve(), page.resolve().parent)).as_posix())

    helpers = (link, _day, _change, _cautions, _audit_cells, _track_record, _axis_labels, _tone, _verdict)
    return render(
        "history.html",
        history=history,
        title=folder.resolve().name,
        headline=_headline(history),
        unreadable=_unreadable(history),
        all_series=_series(history.runs),
        **{helper.__name__.lstrip("_"): helper for helper in helpers},
    )


def _headline(history: History) -> str:
    first, last = _day(history.runs[0]), _day(history.runs[-1])
    outcomes = Counter(_verdict(run.final.verdict) if run.final else "evaluated" for run in history.runs)
    when = f"on {first}" if first == last else f"from {first} to {last}"
    return f"{counted(len(history.runs), 'run')} {when}: {', '.join(f'{n:,} {what}' for what, n in outcomes.items())}."


def _outcome(run: PastRun) -> str:
    ranker = _clipped(run.ranker) + f", best of {run.arms}" * (run.arms > 1)
    return f"{_verdict(run.final.verdict) if run.final else ranker} {_marks(run)}"


def _marks(run: PastRun) -> str:
    applies = {
        "*": run.audit,
        "!": run.final and run.final.harmed_segments,
        "^": not run.final and run.by_model,
        "~": not run.final and not run.score_exact,
        "?": run.unreliable and not run.audit,
    }
    return "".join(mark for mark in _MARKS if applies[mark])


def _cautions(run: PastRun) -> list[str]:
    """The page has its own place for corrections and harmed segments."""
    return [_MARKS[mark] for mark in _marks(run) if mark not in "*!"]


def _change(run: PastRun) -> str:
    now = {
        "judge": f"judge or labels (now {run.judge})",
        "judge_error": f"allowance for the judge's error (now {run.judge_error:.2g} grades)",
        "queries": f"queries (now {run.queries:,})",
        "weighting": f"weighting (now {run.weighting})",
        "k": f"K (now {run.k})",
    }
    return f"Changed here: {', '.join(now[name] for name in run.changed)}"


def _audit_cells(run: PastRun) -> tuple[str, ...]:
    assert run.audit and run.judged
    bias = run.audit.bias
    verdicts = (
        f"{_verdict(v.verdict)} {percent(v.lift.value, signed=True)}" for v in (run.judged, run.audit.corrected)
    )
    interval = f"{_decimal(bias.low, '+')} to {_decimal(bias.high, '+')}"
    return *verdicts, f"{run.audit.human_labels:,}", _decimal(bias.value, "+"), interval


def _track_record(record: JudgeRecord) -> str:
    error = f"{abs(record.mean_bias):.3f} too {'high' if record.mean_bias > 0 else 'low'}"
    if record.audits == 1:
        return (
            f"One audit found that '{record.judge}' put the change in sDCG {error}, which is "
            f"{'' if record.clearly_off else 'not '}significant. The verdict "
            f"{'changed' if record.verdicts_changed else 'stood'}."
        )
    return (
        f"{record.audits:,} audits found that '{record.judge}' put the change in sDCG {error} on average, and "
        f"{abs(record.largest_bias):.3f} off at worst. The error was significant in {record.clearly_off:,}, and the "
        f"verdict changed in {record.verdicts_changed:,}."
    )


def _unreadable(history: History) -> str:
    names = ", ".join(history.unreadable[:5]) + ", ..." * (len(history.unreadable) > 5)
    return f"Left out {counted(len(history.unreadable), 'run')} that could not be read: {names}."


def _axis_labels(runs: list[PastRun]) -> dict[int, str]:
    """By each run's place: its name if there is room for all, or else a few dates."""
    if len(runs) <= _NAME_LABELS:
        return {place: _clipped(run.name) for place, run in enumerate(runs)}
    places = {round(step * (len(runs) - 1) / (_DATE_LABELS - 1)) for step in range(_DATE_LABELS)}
    return {place: day for day, place in {_day(runs[place]): place for place in sorted(places, reverse=True)}.items()}


def _tone(run: PastRun) -> str:
    if run.final is None:
        return "plain"
    return "bad" if run.final.harmed_segments else TONES.get(run.final.verdict, "plain")


def _day(run: PastRun) -> str:
    return datetime.fromisoformat(run.date).astimezone().date().isoformat()


def _verdict(name: str) -> str:
    return name.replace("_", " ")


def _decimal(value: float | None, sign: str = "") -> str:
    return "unknown" if value is None else f"{value:{sign}.3f}"


def _clipped(name: str) -> str:
    half = (_NAME_WIDTH - 2) // 2
    return name if len(name) <= _NAME_WIDTH else f"{name[:half]}..{name[-half:]}"
