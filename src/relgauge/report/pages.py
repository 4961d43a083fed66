"""A comparison as one HTML file that needs no network and no script, as Markdown, and as a notebook's output."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl
from markupsafe import Markup, escape

from relgauge.analysis import sentences
from relgauge.analysis.results import Comparison, Comparisons, Correction, JudgesAnswer, Segment
from relgauge.analysis.run import Run
from relgauge.common.files import write_text
from relgauge.common.result import as_html
from relgauge.experiment.experiment import indices
from relgauge.images.previews import preview_rows
from relgauge.report import overview
from relgauge.report.axis import Axis, Bar, Span
from relgauge.report.costly_items import costly_items
from relgauge.report.examples import DEEPEST, choose_examples
from relgauge.report.html import render, visible
from relgauge.report.lists import GradeFormat, ListReader, QueryLists, Slot, arm_names, given_grades, people_by_pair
from relgauge.report.ranks import grades_by_rank
from relgauge.report.tables.comparison import leaderboard_notes, leaderboard_table, metrics_table
from relgauge.stats.arrays import sum_by

_OPEN_SEGMENTS, _MOST_SEGMENTS = 24, 1000
_SEGMENT_REACH = 0.75  # limits the axis, so that a few wide intervals do not make the others unreadable
_LARGEST_PAGE = 9_500_000  # bytes, so that it can be mailed
_DETAIL = ((128, 4000), (96, 1000), (56, 200))  # picture size and text length, tried in turn until the page fits
_EARLIER_NOTICE = re.compile(r"(?s)<!--corrected-->.*?<!--end-->\n")
TONES = {"improved": "good", "no_harm": "good", "harmed": "bad", "inconclusive": "warn"}


@dataclass(frozen=True)
class AuditedMeans:
    """The judge's and people's mean grade of the audited results that the treatment moved one way."""

    rose: bool
    pairs: int
    judge: float | None
    people: float


def write_pages(result: Comparison, run: Run, headers: Sequence[str] = ()) -> None:
    """report.html and summary.md. A correction replaces both, since they are the files that get forwarded."""
    corrected = isinstance(result, Correction)
    page, summary = _report(result, run, headers), result.markdown()
    for name in ("report.html", "corrected.html")[: 1 + corrected]:
        write_text(run.folder / name, page)
    for name in ("summary.md", "corrected.md")[: 1 + corrected]:
        write_text(run.folder / name, summary)


def _report(result: Comparison, run: Run, headers: Sequence[str]) -> str:
    labels, bars, people = given_grades(run.labels, result.use), [_bar(result, "")], None
    if own_answer := overview.judges_own(result):
        title = f"{overview.own_answer_title(result)}, with no such allowance"
        bars = [_bar(result, "Allowing for errors in the labels"), Bar(title, _span(own_answer), "plain")]
    if isinstance(result, Correction):
        bars = [_bar(result, "Corrected by people"), Bar("The judge alone", _stored_span(run.result), "plain")]
        people = people_by_pair(run.experiment, result.labels)
    groups = choose_examples(result, run.graded, people)
    queries = sorted({query for group in groups for query in group.queries})
    reader = ListReader(run.experiment, labels, run.items, people)
    lists = reader.read(queries, (0, 1), DEEPEST)
    costly = [] if isinstance(result, Correction) else costly_items(run.experiment, reader)
    values = _opening(result, bars) | {
        "run_name": _folder_name(result.out),
        "arm_names": arm_names(result.control_name, result.name),
        "k": result.k,
        "grading": GradeFormat.of(result.inputs),
        "budgeted": run.graded.draw is not None,
        "grades": grades_by_rank(run),
        "groups": groups,
        "costly": costly,
        "queries": dict(zip(queries, lists, strict=True)),
        "deepest": DEEPEST,
        "audited": None if people is None else _audited_means(run, labels, people),
    }
    return render_with_pictures("report.html", lists, headers, [item.slot for item in costly], **values)


def render_with_pictures(
    template: str, lists: Sequence[QueryLists], headers: Sequence[str], more: Sequence[Slot] = (), **values: Any
) -> str:
    """The page with these lists' pictures inside it, at the most detail that keeps it small enough to mail."""
    slots = chain(more, *(query.slots for query in lists))
    images = pl.DataFrame({"image": [slot.image for slot in slots]}, {"image": pl.String}).drop_nulls().unique()
    for pixels, most_text in _DETAIL:
        previews = preview_rows(images, size=pixels, headers=headers)
        pictures = {image: preview.data_url for image, preview in zip(images["image"], previews, strict=True)}
        page = render(template, **values, pictures=pictures, most_text=most_text)
        if len(page.encode()) < _LARGEST_PAGE:
            break
    return page


def _audited_means(run: Run, labels: pl.DataFrame, people: pl.DataFrame) -> list[AuditedMeans]:
    rankings = run.experiment.rankings
    moves = sum_by(rankings.pair, rankings.moves, rankings.pairs)[indices(people["pair"])]
    judged = labels.select(pl.col("pair").cast(pl.Int64), judge="grade")
    both = people.with_columns(move=moves).filter(pl.col("move") != 0).join(judged, on="pair", how="left")
    means = both.group_by(rose=pl.col("move") > 0).agg(pairs=pl.len(), judge=pl.mean("judge"), people=pl.mean("grade"))
    return [AuditedMeans(**row) for row in means.sort("rose", descending=True).iter_rows(named=True)]


def _folder_name(out: str | None) -> str:
    return Path(out or "").resolve().name


def write_index(results: Comparisons, folder: Path) -> None:
    """The treatments side by side, each with a link to its own report."""
    links = {result.name: f"{_folder_name(result.out)}/report.html" for result in results.treatments}
    write_text(
        folder / "report.html",
        render("index.html", **_side_by_side(results), links=links, run_name=_folder_name(results.out)),
    )
    write_text(folder / "summary.md", results.markdown())


def write_corrections_in_index(folder: Path, into: Path) -> None:
    """Copy the side-by-side report.html and summary.md, opening each with the verdicts that people have corrected."""
    found = sorted(folder.glob("*/corrected.json"))
    corrections = [json.loads(file.read_bytes()) | {"link": f"{file.parent.name}/report.html"} for file in found]
    notices = {
        "report.html": ("<main>", render("corrections.html", corrections=corrections, overview=overview)),
        "summary.md": ("", _corrections_markdown(corrections)),
    }
    for name, (after, notice) in notices.items():
        if (folder / name).exists():
            text = _EARLIER_NOTICE.sub("", (folder / name).read_text("utf-8")).rstrip()
            write_text(into / name, text.replace(after, f"{after}<!--corrected-->\n{notice}\n<!--end-->\n", 1))


def _corrections_markdown(corrections: list[dict[str, Any]]) -> str:
    """A treatment is named by its folder, whose name holds no markup."""
    lines = (
        f"> - `{own['link']}`: {overview.VERDICTS[own['verdict']].lower()}, {'' if own['passed'] else 'not '}passed"
        for own in corrections
    )
    return "\n".join(["> **People's labels have corrected these verdicts.** The rest is the judge's.", *lines, ""])


@as_html.register
def notebook_html(result: Comparison | Comparisons) -> str:
    if isinstance(result, Comparisons):
        return render("notebook.html", **_side_by_side(result), links=None, several=True)
    return render("notebook.html", **_opening(result, [_bar(result, "")]), several=False)


def _opening(result: Comparison, bars: list[Bar]) -> dict[str, Any]:
    gaps, on_the_judge = list(sentences.unmeasured(result)), list(sentences.on_the_judge(result))
    kept = overview.clearest(result.segments, _MOST_SEGMENTS)
    shown = overview.clearest(kept, _OPEN_SEGMENTS)
    own_title = overview.own_answer_title(result)  # a second bar shows that figure
    return _charted(bars, result.margin) | {
        "result": result,
        "figures": [figure for figure in overview.figures(result) if not (bars[1:] and figure.name == own_title)],
        "changes": list(overview.change_figures(result)),
        "metrics": metrics_table(result),
        "correction": overview.correction_figures(result) if isinstance(result, Correction) else None,
        "gaps": gaps,
        "on_the_judge": on_the_judge,
        "limits": [note for note in result.notes if note not in (*gaps, *on_the_judge, *result.notices)],
        "segments": shown,
        "more_segments": [segment for segment in kept if segment not in shown],
        "segment_axis": Axis.around([_span(segment) for segment in shown], result.margin, reach=_SEGMENT_REACH),
    }


def _side_by_side(results: Comparisons) -> dict[str, Any]:
    places = {arm.name: place for place, arm in enumerate(results.leaderboard)}
    ranked = sorted(results.treatments, key=lambda result: places[result.name])
    return _charted([_bar(result, result.name) for result in ranked], ranked[0].margin) | {
        "results": results,
        "ranked": ranked,
        "leaderboard": leaderboard_table(results, most_rows=1000, name_width=200),
        "leaderboard_notes": leaderboard_notes(results),
    }


def _charted(bars: list[Bar], margin: float) -> dict[str, Any]:
    helpers = {
        "overview": overview,
        "traffic": sentences.traffic,
        "sentence": sentence,
        "span": _span,
        "tones": TONES,
    }
    return helpers | {"bars": bars, "margin": margin, "axis": Axis.around([bar.span for bar in bars], margin)}


def stored_chart(result: dict[str, Any]) -> dict[str, Any]:
    """What the macro `finding` needs to draw a stored result."""
    bar = Bar("Lift", _stored_span(result), TONES[result["verdict"]])
    return {"bars": [bar], "margin": result["margin"], "axis": Axis.around([bar.span], result["margin"])}


def _stored_span(result: dict[str, Any]) -> Span:
    return Span(result["lift"], result["lift_low"], result["lift_high"])


def _bar(result: Comparison, name: str) -> Bar:
    measured = None
    if result.control and (result.ci_low, result.ci_high) != (result.measured_low, result.measured_high):
        measured = Span(result.lift, result.measured_low / result.control, result.measured_high / result.control)
    return Bar(name, _span(result), TONES[result.verdict], measured)


def _span(found: Comparison | Segment | JudgesAnswer) -> Span:
    return Span(found.lift, found.lift_low, found.lift_high)


def sentence(text: str) -> Markup:
    """Escaped, with commands and options set as code."""
    return Markup(overview.marked_up(visible(text), escape, "<code>{}</code>"))
