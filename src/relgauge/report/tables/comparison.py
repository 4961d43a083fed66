"""The tables that a comparison has beside its verdict: further metrics, and a leaderboard of many treatments."""

from relgauge.analysis import sentences
from relgauge.analysis.results import Comparison, Comparisons, TreatmentStanding
from relgauge.common.numbers import counted, lift_range, percent, setting
from relgauge.report.overview import clipped, harmed_segments, judges_own
from relgauge.report.tables.table import MARK_MEANS, Table, bounded, place

_MOST_OWN_NOTES = 3


def metrics_table(result: Comparison) -> Table | None:
    rows = [
        [
            metric.name,
            bounded(*metric.control_bounds),
            bounded(*metric.treatment_bounds),
            bounded(*metric.delta_bounds, sign="+"),
            f"{metric.ci_low:+.4f} to {metric.ci_high:+.4f}",
        ]
        for metric in result.metrics
    ]
    title = "Judge's score" if result.whose == "judge" else "Metric"
    header = [title, "Control", "Treatment", "Change", f"{setting(result.confidence)} interval"]
    return Table("Other metrics", header, rows) if rows else None


def leaderboard_table(results: Comparisons, most_rows: int, name_width: int) -> Table:
    by_name, first = {result.name: result for result in results.treatments}, results.treatments[0]

    def row(arm: TreatmentStanding) -> list[str]:
        cells = [place(arm), clipped(arm.name, name_width)]
        level = "unknown" if arm.sdcg is None else f"{arm.sdcg:.4f}" if arm.exact else f"about {arm.sdcg:.2f}"
        if arm.verdict is None:
            return [*cells, "(control)", level, "", "", *(bounded(*own.control_bounds) for own in first.metrics)]
        result = by_name[arm.name]
        verdict = ", ".join(filter(None, [arm.verdict, harmed_segments(result)]))
        lift = percent(arm.lift, signed=True), lift_range(arm.lift_low, arm.lift_high)
        return [*cells, verdict, level, *lift, *(bounded(*own.treatment_bounds) for own in result.metrics)]

    header = ["Rank", "Arm", "Verdict", f"sDCG@{first.k}", "Lift", f"{setting(first.confidence)} interval"]
    rows = [row(arm) for arm in results.leaderboard[:most_rows]]
    header += [metric.name for metric in first.metrics]
    return Table("Leaderboard", header, rows, text_columns=3, left_out=len(results.leaderboard) - len(rows))


def leaderboard_notes(results: Comparisons) -> list[str]:
    """What holds for every treatment, then the first few notes on what single ones harmed or left unmeasured."""
    first, *others = results.treatments
    shared = [note for note in first.notes if all(note in other.notes for other in others)]
    own = [
        f"{result.name}: {note}"
        for notes_of in (_harm, sentences.unmeasured)
        for result in results.treatments
        for note in notes_of(result)
        if note not in shared
    ]
    if rest := len(own[_MOST_OWN_NOTES:]):
        own[_MOST_OWN_NOTES:] = [f"{rest:,} more such notes are in --json and in each treatment's report."]
    new = f" ({sum(result.labels_new for result in results.treatments):,} new)" * ("judge" in first.inputs)
    basis = f"{counted(first.queries, 'query', 'queries')}, with labels from {first.judge}{new}."
    basis += f" Tokens: {first.tokens}." if first.tokens else ""
    allowing = ", and allow for errors in the labels" * any(map(judges_own, results.treatments))
    return [MARK_MEANS, f"{basis} The intervals all hold at once, with 95% confidence{allowing}.", *own, *shared]


def _harm(result: Comparison) -> list[str]:
    return [result.headline] if harmed_segments(result) else []
