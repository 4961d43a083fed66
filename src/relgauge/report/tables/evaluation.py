"""The tables of an evaluation, and the notes under them."""

from relgauge.analysis.evaluation.results import Evaluation, Leaderboard
from relgauge.common.numbers import counted, percent
from relgauge.report.overview import clipped
from relgauge.report.tables.table import MARK_MEANS, Bar, Table, bounded, place
from relgauge.stats.metrics.intervals import MetricValue


def tables_of(result: Evaluation | Leaderboard, most_rows: int, name_width: int) -> list[Table]:
    if isinstance(result, Leaderboard):
        return [_leaderboard(result, most_rows, name_width)]
    tables = [_metrics(result), _segments(result, most_rows, name_width), _worst(result, most_rows, name_width)]
    return [table for table in tables if table.rows]


def notes_of(result: Evaluation | Leaderboard) -> list[str]:
    weighted = f", weighted by {counted(result.draws, 'search', 'searches')}" * (result.weighting != "equal")
    new = f" ({result.labels_new:,} new)" * ("judge" in result.inputs)
    basis = (
        f"{counted(result.queries, 'query', 'queries')}{weighted}. Labels for {result.labels_used:,} of "
        f"{counted(result.pairs, 'result')}{new}, from {result.judge}."
    )
    basis += f" Tokens: {result.tokens}." if result.tokens else ""
    return [*[MARK_MEANS] * isinstance(result, Leaderboard), basis, *result.notes]


def _metrics(result: Evaluation) -> Table:
    rows = [[metric.name, *_with_interval(metric)] for metric in result.metrics]
    return Table("Metrics", ["Metric", "Judge's score" if result.whose == "judge" else "Score", "95% interval"], rows)


def _segments(result: Evaluation, most_rows: int, name_width: int) -> Table:
    """The largest segments, in their own order."""
    largest = sorted(range(len(result.segments)), key=lambda n: -result.segments[n].share)[:most_rows]
    shown = [result.segments[n] for n in sorted(largest)]
    rows = [
        [
            clipped(f"{segment.dimension}: {segment.name}", name_width),
            f"{segment.queries:,}",
            percent(segment.share),
            *_with_interval(segment.metrics[0]),
        ]
        for segment in shown
    ]
    header = ["Segment", "Queries", "Share", result.metrics[0].name, "95% interval"]
    bars = [_bar(segment.metrics[0]) for segment in shown]
    return Table("Segments", header, rows, left_out=len(result.segments) - len(shown), bars=bars)


def _worst(result: Evaluation, most_rows: int, name_width: int) -> Table:
    rows = [
        [
            clipped(f"{query.query} ({query.market})" if query.market else query.query, name_width),
            percent(query.share),
            bounded(query.low, query.high),
            f"{query.results:,}" + f" ({query.unlabelled:,} unlabelled)" * bool(query.unlabelled),
        ]
        for query in result.worst_queries[: most_rows // 3]
    ]
    title = "Worst queries" if result.weighting == "equal" else "Worst queries, by traffic"
    return Table(title, [title, "Share", result.metrics[0].name, "Results"], rows)


def _leaderboard(result: Leaderboard, most_rows: int, name_width: int) -> Table:
    shown = result.arms[:most_rows]
    rows = [
        [place(arm), clipped(arm.name, name_width), *_with_interval(arm.metrics[0])]
        + [bounded(metric.low, metric.high) for metric in arm.metrics[1:]]
        for arm in shown
    ]
    header = ["Rank", "Arm", result.metric, "95% interval", *(metric.name for metric in shown[0].metrics[1:])]
    bars = [_bar(arm.metrics[0], highlighted=arm.in_best_group) for arm in shown]
    return Table("Leaderboard", header, rows, text_columns=2, left_out=len(result.arms) - len(shown), bars=bars)


def _with_interval(metric: MetricValue) -> list[str]:
    return [bounded(metric.low, metric.high), f"{metric.ci_low:.4f} to {metric.ci_high:.4f}"]


def _bar(metric: MetricValue, *, highlighted: bool = False) -> Bar:
    return Bar(metric.value if metric.exact else None, metric.ci_low, metric.ci_high, highlighted)
