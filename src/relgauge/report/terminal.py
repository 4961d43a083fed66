"""Results as plain text."""

import textwrap
from collections.abc import Iterator, Sequence

from relgauge.analysis.results import Comparison, Comparisons, Correction
from relgauge.common.numbers import counted, lift_range, p_value, percent, setting
from relgauge.common.result import as_text
from relgauge.common.text import paragraph, table
from relgauge.report import overview
from relgauge.report.tables.comparison import leaderboard_notes, leaderboard_table, metrics_table

_MOST_SEGMENTS, _MOST_ARMS = 20, 30


@as_text.register(Comparison)
def comparison_summary(result: Comparison, more: Sequence[Sequence[str]] = ()) -> str:
    parts = [paragraph(f"Verdict: {result.verdict}. {result.headline}"), table([*_figures(result), *more], left=2)]
    if advice := result.advice:
        parts += [paragraph(advice.text), *([f"  {advice.command}"] if advice.command else [])]
    if metrics := metrics_table(result):
        parts.append(metrics.text())
    if result.segments:
        parts.append(_segments(result))
    parts.append("\n".join(paragraph(note, "- ") for note in result.notes))
    report = "corrected.html" if result.whose == "people" else "report.html"
    parts.append(f"Report: {result.out}/{report}" if result.out else "Add --out FOLDER for the report and the labels.")
    return "\n\n".join(parts)


def _figures(result: Comparison) -> Iterator[tuple[str, str]]:
    yield "Arms", f"{result.name} against {result.control_name}"
    if result.control is not None:
        interval = f"{setting(result.confidence)} confidence interval {lift_range(result.lift_low, result.lift_high)}"
        yield "Lift", f"{percent(result.lift, signed=True)} ({interval})"
        levels = f"control {result.control:.4f}, treatment {result.treatment:.4f}"
        levels = f"control about {result.control:.2f}" if result.level_estimated else levels
        yield f"sDCG@{result.k}", f"{levels}, delta {result.delta:+.4f} ({result.ci_low:+.4f} to {result.ci_high:+.4f})"
        if own := overview.judges_own(result):
            title = overview.own_answer_title(result).removeprefix("The ").capitalize()
            ends = lift_range(own.lift_low, own.lift_high)
            yield title, f"{percent(own.lift, signed=True)} ({ends}), {p_value(result.p_value)}: {own.verdict}"
        else:
            yield "Paired t-test", p_value(result.p_value)
    if result.mde:
        yield "Can detect", f"a lift of {percent(result.mde)} or more, 80% of the time"
    searches = f", for {counted(result.draws, 'search', 'searches')}" if result.weighting != "equal" else ""
    yield "Queries", f"{result.queries:,}{searches}"
    yield from ((figure.name, f"{figure.value} ({figure.detail})") for figure in overview.change_figures(result))
    new = f" ({result.labels_new:,} new)" if "judge" in result.inputs and result.whose == "judge" else ""
    yield "Labels", f"{result.labels_used:,} of {counted(result.pairs, 'pair')}{new}, from {result.judge}"
    if result.tokens:
        yield "Tokens", str(result.tokens)


def _segments(result: Comparison) -> str:
    clearest = overview.clearest(result.segments, _MOST_SEGMENTS)
    rows = [("Segment", "Queries", "Lift", "95% interval", "q", "")] + [
        (
            textwrap.shorten(f"{segment.dimension}: {segment.name}", 40, placeholder="..."),
            f"{segment.queries:,}",
            percent(segment.lift, signed=True),
            lift_range(segment.lift_low, segment.lift_high),
            overview.q_value(segment),
            "harmed" * segment.harmed,
        )
        for segment in result.segments
        if segment in clearest
    ]
    rest = len(result.segments) - len(clearest)
    return table(rows) + (f"\n  and {rest:,} more, in --json and the report" if rest else "")


@as_text.register
def comparisons_summary(results: Comparisons) -> str:
    leaderboard = leaderboard_table(results, _MOST_ARMS, name_width=40).text()
    notes = "\n".join(paragraph(note, "- ") for note in leaderboard_notes(results))
    report = f"Report: {results.out}/report.html" if results.out else "Add --out FOLDER for each treatment's report."
    return "\n\n".join([paragraph(results.headline), leaderboard, notes, report])


@as_text.register
def correction_summary(result: Correction) -> str:
    judge, bias = result.uncorrected, result.bias
    return comparison_summary(
        result,
        [
            ("People", f"{result.human_labels:,} labels, of an audit of {result.audit_size:,}"),
            ("Uncorrected", f"{judge.verdict}, delta {judge.delta:+.4f} ({judge.ci_low:+.4f} to {judge.ci_high:+.4f})"),
            (
                "Judge's bias",
                f"{bias.delta:+.4f} ({bias.ci_low:+.4f} to {bias.ci_high:+.4f}): its delta minus people's",
            ),
        ],
    )
