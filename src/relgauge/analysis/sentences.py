"""A comparison in words. The terminal, the page and the Markdown summary all say the same."""

from collections.abc import Iterator

from relgauge.analysis.results import Comparison, Correction, Segment
from relgauge.common.numbers import counted, lift_range, percent, setting
from relgauge.stats.arrays import ZERO
from relgauge.tables.shapes import listed, quoted

_MOST_NAMED = 5


def headline(result: Comparison) -> str:
    words = [_finding(result)]
    if harmed := [segment for segment in result.segments if segment.harmed]:
        harmed.sort(key=lambda segment: segment.lift or 0)
        more = f" and {len(harmed) - _MOST_NAMED} more" if len(harmed) > _MOST_NAMED else ""
        opening = "But it harmed" if result.verdict != "harmed" else "It harmed"
        words.append(f"{opening} {', '.join(map(_named, harmed[:_MOST_NAMED]))}{more}.")
    if result.coverage.absent == "skip" and result.coverage.absent_queries:
        words.append(
            f"This covers only the {percent(1 - result.coverage.absent_share)} of {traffic(result)} in both arms."
        )
    return " ".join(words)


def _finding(result: Comparison) -> str:
    by = {"judge": "By the judge's grades", "labels": "By the labels given", "people": "Corrected by people"}[
        result.whose
    ]
    size = percent(abs(result.lift)) if result.lift is not None else f"{abs(result.delta):.4f} sDCG"
    margin = setting(result.margin)
    if result.withheld:
        return result.withheld
    if result.verdict in ("improved", "harmed"):
        return f"{by}, the treatment {'raised' if result.verdict == 'improved' else 'lowered'} relevance by {size}."
    if result.verdict == "inconclusive":
        return f"{by}, neither a drop of more than {margin} nor no change at all can be ruled out."
    if not result.pairs_moved:
        return f"The arms gave the same top {result.k} for every query."
    if result.ci_high < -ZERO:
        return f"{by}, relevance fell by {size}: a real drop, but within the margin of {margin}."
    return f"{by}, any drop in relevance is within the margin of {margin}."


def _named(segment: Segment) -> str:
    return f"{segment.dimension} {quoted(segment.name)} ({percent(segment.lift, signed=True)})"


def traffic(result: Comparison) -> str:
    return "queries" if result.weighting == "equal" else "searches"


def notes(result: Comparison) -> list[str]:
    return [*unmeasured(result), *_precision(result), *_reach(result), *on_the_judge(result)]


def unmeasured(result: Comparison) -> Iterator[str]:
    coverage, gaps = result.coverage, result.gaps
    if coverage.absent_queries:
        lacking = (
            f"{counted(coverage.absent_queries, 'query', 'queries')} ({percent(coverage.absent_share)} of "
            f"{traffic(result)}), such as {listed(coverage.absent_examples)}, are not in both arms: control lacks "
            f"{coverage.control_lacks:,} and treatment {coverage.treatment_lacks:,}."
        )
        yield (
            lacking
            + {
                "bound": " The interval covers any result they could have had. Replay them with `relgauge collect`, "
                "or pass --absent empty if they returned nothing, or --absent skip to leave them out.",
                "empty": " They count as searches with no results.",
                "skip": " They are left out.",
            }[coverage.absent]
        )
    if gaps.pairs:
        causes = "; ".join(f"{problem} ({count:,})" for problem, count in list(gaps.problems.items())[:3])
        treated = (
            "They count as the lowest grade"
            if gaps.unlabelled == "lowest"
            else "The interval covers any grade they could have"
        )
        yield f"{counted(gaps.pairs, 'pair')} got no label: {causes}. {treated}."
    added = max(result.measured_low - result.ci_low, result.ci_high - result.measured_high)
    if added > ZERO and result.control:
        without = lift_range(result.measured_low / result.control, result.measured_high / result.control)
        yield (
            f"What is unmeasured widens the interval by up to {percent(added / result.control)} of lift on a side. "
            f"Without it the lift is {percent(result.lift, signed=True)} ({without})."
        )
    if gaps.images_gone_control or gaps.images_gone_treatment:
        yield (
            f"Results whose image is gone (404) were judged on their text: {gaps.images_gone_control:,} in control and "
            f"{gaps.images_gone_treatment:,} in treatment."
        )
    if result.level_guessed:
        yield (
            "Too few labels were left to measure control's sDCG, so it and the lift are guesses, and the lift's "
            "interval covers any value that it could have. About 100 more labels would settle it."
        )
    if coverage.unweighted_queries:
        yield f"The {result.weighting} lacks {coverage.unweighted_queries:,} of the arms' queries: they do not count."
    if coverage.unused_dimensions:
        yield f"Not used as segments, having too many values: {listed(coverage.unused_dimensions)}."


def _precision(result: Comparison) -> Iterator[str]:
    wanted = result.inputs.get("mde")
    if wanted and result.mde and result.mde > wanted and result.whose != "people":
        yield (
            f"These queries cannot reach an MDE of {setting(wanted)}, however many labels are spent: "
            "`relgauge power` says how many queries would."
        )
    elif result.verdict == "inconclusive" and not result.withheld and result.mde and result.mde > result.margin:
        if result.whose == "people":
            yield "More human labels would narrow the interval: `relgauge audit` says by how much."
        else:
            more = (
                "More labels or queries"
                if result.labels_used + result.gaps.pairs < result.pairs_moved
                else "More queries"
            )
            yield f"{more} would narrow the interval: `relgauge power` says how many."


def _reach(result: Comparison) -> Iterator[str]:
    if heaviest := result.heaviest:
        yield (
            f"The heaviest query, {quoted(heaviest.query)}, is {percent(heaviest.traffic_share)} of searches and "
            f"{percent(heaviest.change_share)} of the change."
        )
    else:
        yield "Every query counts alike. To weigh them by traffic, give --log or --sample."
    if result.observations > 3:
        yield f"Harm to fewer than about 3 in {result.observations:,} {traffic(result)} can be missed."


def on_the_judge(result: Comparison) -> Iterator[str]:
    if isinstance(result, Correction):
        if result.human_labels_waiting > 1:  # the last of an audit may be half a swap
            yield f"{result.human_labels_waiting:,} more human labels will count once the gaps before them are filled."
        return
    if result.whose == "labels":
        yield "The labels are taken as given: whoever made them was not checked against people or for blindness."
    elif not (validation := result.validation):
        yield "The judge has not been validated on your own labels: see `relgauge validate` and `relgauge audit`."
    else:
        agreement = "undefined" if validation.qwk is None else f"{validation.qwk:.2f}"
        yield (
            f"The judge was validated on {validation.pairs:,} of your labels (QWK {agreement}), and was "
            f"{'found' if validation.fit_to_gate else 'not found'} fit to gate on."
        )
        if validation.slope is not None and validation.slope < 1:
            yield (
                f"It shows {max(validation.slope, 0):.0%} of the effects that people see, so the margin was tightened "
                f"to {setting(result.margin)}."
            )
    if result.sight and not result.sight.passed and not result.withheld:
        yield "The judge failed the check for blindness, so it could not have passed this experiment."
