"""A comparison as Markdown, for a pull request."""

import re
from collections.abc import Iterable, Sequence

from relgauge.analysis.results import Comparison, Comparisons, Correction
from relgauge.common.numbers import lift_range, percent
from relgauge.common.result import as_markdown
from relgauge.common.text import printable
from relgauge.report import overview
from relgauge.report.tables.comparison import leaderboard_notes, leaderboard_table, metrics_table
from relgauge.report.tables.table import Table

_MOST_SEGMENTS, _MOST_ARMS, _MOST_IN_FULL = 12, 100, 3
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$!]")
# Code hosts link mentions, issues, addresses and emoji after they have read the Markdown, so no backslash stops them.
_LINKED = re.compile(r"(?i)(@(?!(?<=[a-z]@)\d+(?![\w.-]*[a-z]))|[#:]|www|gh(?=-\d))(?=\S)")


def escaped(text: str) -> str:
    """One line that reads as `text`, anywhere but at the start of a line."""
    return _LINKED.sub(r"\1&#8203;", _MARKUP.sub(r"\\\g<0>", printable(re.sub(r"\s+", " ", text))))


@as_markdown.register(Comparison)
def comparison_markdown(result: Comparison, heading: str = "## Search relevance") -> str:
    figures = [*overview.figures(result), *overview.change_figures(result)]
    if isinstance(result, Correction):
        figures += overview.correction_figures(result)
    figures.append(overview.Figure("Control", overview.clipped(result.control_name), ""))
    figures.append(overview.Figure("Treatment", overview.clipped(result.name), ""))
    figures.append(overview.Figure("Graded by", overview.grader(result), ""))
    parts = [f"{heading}: {_verdict(result)}", sentence(result.headline)]
    if advice := result.advice:
        parts.append(sentence(advice.text))
        parts += (
            ["    " + printable(overview.without_paths(advice.command)).replace("\n", " ")] if advice.command else []
        )
    parts.append(_table(("Figure", "Value", ""), figures))
    if metrics := metrics_table(result):
        parts.append(table_markdown(metrics))
    if result.segments:
        parts.append(_segments(result))
    notes = "\n".join(f"- {sentence(note)}" for note in result.notes)
    return "\n\n".join([*parts, f"**What limits this answer**\n\n{notes}"])


@as_markdown.register
def comparisons_markdown(results: Comparisons) -> str:
    treatments = results.treatments
    in_full = treatments if len(treatments) <= _MOST_IN_FULL else []
    return "\n\n".join(
        [
            f"## Search relevance: {sum(own.passed for own in treatments)} of {len(treatments)} treatments passed",
            sentence(results.headline),
            table_markdown(leaderboard_table(results, _MOST_ARMS, name_width=200)),
            "\n".join(f"- {sentence(note)}" for note in leaderboard_notes(results)),
            *(comparison_markdown(own, f"### {escaped(overview.clipped(own.name))}") for own in in_full),
        ]
    )


def _verdict(result: Comparison) -> str:
    verdict, harmed = overview.VERDICTS[result.verdict].lower(), overview.harmed_segments(result)
    return f"{verdict} overall, {harmed}" if harmed else verdict


def sentence(text: str) -> str:
    return overview.marked_up(text, escaped, "`{}`")


def _segments(result: Comparison) -> str:
    shown = overview.clearest(result.segments, _MOST_SEGMENTS)
    rows = [
        (
            f"{overview.clipped(segment.dimension, 40)}: {overview.clipped(segment.name, 60)}",
            f"{segment.queries:,}",
            percent(segment.lift, signed=True),
            lift_range(segment.lift_low, segment.lift_high),
            overview.q_value(segment),
            "harmed" * segment.harmed,
        )
        for segment in shown
    ]
    rest = len(result.segments) - len(shown)
    table = _table(("Segment", "Queries", "Lift", "95% interval", "q", ""), rows)
    return table + (f"\n\nThe report has {rest:,} more." if rest else "")


def table_markdown(table: Table) -> str:
    return _table(table.header, table.rows) + f"\n\nThere are {table.left_out:,} more rows." * bool(table.left_out)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *([escaped(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
