"""A comparison as one HTML file that needs no network and no script, as Markdown, and as a notebook's output."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from markupsafe import Markup, escape

from relgauge.analysis import sentences
from relgauge.analysis.results import Comparison, Comparisons, Correction, Segment
from relgauge.analysis.run import Run, write_text
from relgauge.common.result import as_html
from relgauge.report import movers, overview
from relgauge.report.axis import Axis, Span
from relgauge.report.html import render, visible
from relgauge.report.ranks import grades_by_rank

_OPEN_SEGMENTS, _MOST_SEGMENTS = 24, 1000
_SEGMENT_REACH = 0.75  # a few small segments with wide intervals must not squeeze the others flat
_TONES = {"improved": "good", "no_harm": "good", "harmed": "bad", "inconclusive": "warn"}


@dataclass(frozen=True)
class Bar:
    """One row of the chart of intervals."""

    name: str
    span: Span
    tone: str
    measured: Span | None = None  # the interval without what is unmeasured, where that is narrower


def write_pages(result: Comparison, run: Run, headers: Sequence[str] = ()) -> None:
    """report.html and summary.md in the run's folder; for a correction, corrected.html and corrected.md."""
    corrected = isinstance(result, Correction)
    bars = [_bar(result, "Corrected by people" if corrected else "")]
    if corrected:
        own = Span(*(run.result[name] for name in ("lift", "lift_low", "lift_high")))
        bars.append(Bar("The judge alone", own, "plain"))
    page = render(
        "report.html",
        **_opening(result, bars),
        run_name=run.folder.resolve().name,
        budgeted=run.graded.draw is not None,
        grades=grades_by_rank(run),
        movers=movers.find_movers(result, run, headers),
        pictured=movers.PICTURED,
        has_items=run.items is not None,
    )
    write_text(run.folder / ("corrected.html" if corrected else "report.html"), page)
    write_text(run.folder / ("corrected.md" if corrected else "summary.md"), result.markdown())


def write_index(results: Comparisons, folder: Path) -> None:
    """The treatments side by side, each with a link to its own report."""
    links = [f"{Path(result.out or '').name}/report.html" for result in results.treatments]
    write_text(
        folder / "report.html",
        render("index.html", **_side_by_side(results), links=links, run_name=folder.resolve().name),
    )
    write_text(folder / "summary.md", results.markdown())


@as_html.register
def notebook_html(result: Comparison | Comparisons) -> str:
    if isinstance(result, Comparisons):
        return render("notebook.html", **_side_by_side(result), links=None, several=True)
    return render("notebook.html", **_opening(result, [_bar(result, "")]), several=False)


def _opening(result: Comparison, bars: list[Bar]) -> dict[str, Any]:
    gaps, on_the_judge = list(sentences.unmeasured(result)), list(sentences.on_the_judge(result))
    kept = overview.clearest(result.segments, _MOST_SEGMENTS)
    shown = overview.clearest(kept, _OPEN_SEGMENTS)
    return _charted(bars, result.margin) | {
        "result": result,
        "correction": overview.correction_figures(result) if isinstance(result, Correction) else None,
        "gaps": gaps,
        "on_the_judge": on_the_judge,
        "limits": [note for note in result.notes if note not in gaps and note not in on_the_judge],
        "segments": shown,
        "more_segments": [segment for segment in kept if segment not in shown],
        "segment_axis": Axis.around([_span(segment) for segment in shown], result.margin, reach=_SEGMENT_REACH),
    }


def _side_by_side(results: Comparisons) -> dict[str, Any]:
    bars = [_bar(result, result.name) for result in results.treatments]
    return _charted(bars, results.treatments[0].margin) | {"results": results}


def _charted(bars: list[Bar], margin: float) -> dict[str, Any]:
    helpers = {
        "overview": overview,
        "traffic": sentences.traffic,
        "sentence": _sentence,
        "span": _span,
        "tones": _TONES,
    }
    return helpers | {"bars": bars, "margin": margin, "axis": Axis.around([bar.span for bar in bars], margin)}


def _bar(result: Comparison, name: str) -> Bar:
    measured = None
    if result.control and (result.ci_low, result.ci_high) != (result.measured_low, result.measured_high):
        measured = Span(result.lift, result.measured_low / result.control, result.measured_high / result.control)
    return Bar(name, _span(result), _TONES[result.verdict], measured)


def _span(found: Comparison | Segment) -> Span:
    return Span(found.lift, found.lift_low, found.lift_high)


def _sentence(text: str) -> Markup:
    return Markup(overview.marked_up(visible(text), escape, "<code>{}</code>"))
