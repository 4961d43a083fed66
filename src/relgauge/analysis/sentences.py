"""A comparison in words. The terminal, the HTML report and the Markdown summary all say the same."""

from collections.abc import Iterator

from relgauge.analysis.results import Comparison, Correction, ErrorAllowance, Segment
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
    size, margin, by = percent(abs(result.lift or 0)), setting(result.margin), _whose(result)
    if result.withheld:
        return result.withheld
    if result.verdict in ("improved", "harmed"):
        return f"{by}, the treatment {'raised' if result.verdict == 'improved' else 'lowered'} relevance by {size}."
    if result.verdict == "inconclusive":
        low, high = (percent(end, signed=True) for end in (result.lift_low, result.lift_high))
        return f"Too close to call: relevance changed by somewhere between {low} and {high}."
    if not result.pairs_moved:
        return f"The arms gave the same top {result.k} for every query."
    if result.ci_high < -ZERO:
        return f"{by}, relevance fell by {size}: a real drop, but within the margin of {margin}."
    return f"{by}, any drop in relevance is within the margin of {margin}."


def _whose(result: Comparison) -> str:
    error = result.label_error
    if error is None:
        return "Corrected by people"
    if error.source == "people":
        return "By the labels given"
    return "Allowing for the judge's error" if error.judge_error else "By the judge's grades"


def _named(segment: Segment) -> str:
    return f"{segment.dimension} {quoted(segment.name)} ({percent(segment.lift, signed=True)})"


def traffic(result: Comparison) -> str:
    return "queries" if result.weighting == "equal" else "searches"


def notes(result: Comparison) -> list[str]:
    return [*unmeasured(result), *_precision(result), *_weighting(result), *on_the_judge(result), *result.notices]


def unmeasured(result: Comparison) -> Iterator[str]:
    coverage, gaps = result.coverage, result.gaps
    if coverage.absent_queries:
        treated = {
            "bound": "The interval covers any result they could have had. Replay them with `relgauge collect`, "
            "or pass --absent empty if they returned nothing, or --absent skip to leave them out.",
            "empty": "They count as searches with no results.",
            "skip": "They are left out.",
        }[coverage.absent]
        yield (
            f"{counted(coverage.absent_queries, 'query', 'queries')} ({percent(coverage.absent_share)} of "
            f"{traffic(result)}), such as {listed(coverage.absent_examples)}, are not in both arms: control lacks "
            f"{coverage.control_lacks:,} and treatment {coverage.treatment_lacks:,}. {treated}"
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
    wanted, error = result.inputs.get("mde"), result.label_error
    if isinstance(result, Correction):
        if result.verdict == "inconclusive":
            yield "More human labels would narrow the interval: `relgauge audit` says by how much."
    elif wanted and result.mde and result.mde > wanted:
        floor = error.systematic / result.control if error and result.control else 0
        yield (
            f"More labels cannot bring the minimum detectable effect down to {setting(wanted)}. "
            + (
                f"The allowance for the judge's error alone is {percent(floor)}: that takes --validation or an audit."
                if floor > wanted
                else "`relgauge power` says whether more queries would."
            )
        )
    if result.stopped_early:
        yield (
            f"Labelling stopped after {result.labels_used:,} of {result.pairs:,} pairs, since more could not change "
            "the verdict. The interval allows for the repeated looks. An early stop tends to overstate an effect."
        )


def _weighting(result: Comparison) -> Iterator[str]:
    if heaviest := result.heaviest:
        yield (
            f"The most frequent query, {quoted(heaviest.query)}, is {percent(heaviest.traffic_share)} of searches and "
            f"{percent(heaviest.change_share)} of the change."
        )
    else:
        yield "Every query counts alike. To weight them by traffic, give --log or --sample."
    if result.observations > 3:
        yield f"Harm to fewer than about 3 in {result.observations:,} {traffic(result)} can be missed."


def on_the_judge(result: Comparison) -> Iterator[str]:
    # One label may always be waiting, since an audit can end after the first pair of a swap.
    if isinstance(result, Correction) and result.human_labels_waiting > 1:
        yield f"{result.human_labels_waiting:,} more human labels will count once the gaps before them are filled."
    if result.unreliable and not result.withheld:
        yield f"{result.unreliable} It could not have passed this experiment."
    if not (error := result.label_error):
        return
    if error.source == "people":
        yield "The labels were taken to be people's. If a model made them, pass the table as --judged."
    elif error.source == "mixed":
        offset = (
            ""
            if error.offset is None
            else (
                f" On {error.calibration_pairs:,} pairs that both labelled, people graded {abs(error.offset):.2f} "
                f"{'higher' if error.offset > 0 else 'lower'} on average, and the judge's grades were shifted to match."
            )
        )
        people = result.labels_used - error.judge_labels
        yield f"People labelled {people:,} pairs and the judge {error.judge_labels:,}.{offset}"
    if validation := result.validation:
        agreement = "undefined" if validation.qwk is None else f"{validation.qwk:.2f}"
        slope = f" Its differences are multiplied by {error.slope:.2f} to match people's." * (error.slope != 1)
        fit = "and is" if validation.fit_to_gate else "but was not shown to be"
        yield f"The judge was validated on {validation.pairs:,} labels (QWK {agreement}), {fit} fit to gate on.{slope}"
    yield from _allowance(result, error)


def _allowance(result: Comparison, error: ErrorAllowance) -> Iterator[str]:
    if error.basis == "option" and not error.judge_error:
        yield "With --judge-error 0 the labels are taken as exact, so people may not share this verdict."
    if error.systematic and result.control:
        basis = {
            "default": "That is the default for this judge: --validation replaces it with "
            "what was measured, and `relgauge audit` with people's own labels.",
            "validation": "That comes from its validation.",
            "option": "That was set with --judge-error.",
        }[error.basis]
        yield (
            f"The interval allows for the {'labels' if error.source == 'people' else 'judge'} being off by "
            f"{error.judge_error:.2g} grades between results that rose and results that fell, or "
            f"{percent(error.systematic / result.control)} of lift. {basis}"
        )
    if error.noise_se and error.noise_sd and result.control:
        yield (
            f"The labels of frequent queries count many times, so the interval allows for noise of "
            f"{error.noise_sd:.2g} grades in each label, or {percent(1.96 * error.noise_se / result.control)} of lift."
        )
