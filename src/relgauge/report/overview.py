"""What the page, the notebook and the Markdown summary all show of a comparison."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from relgauge.analysis.results import Comparison, Correction, Interval, JudgesAnswer, Segment
from relgauge.analysis.sentences import traffic
from relgauge.common.numbers import counted, lift_range, p_value, percent, setting

VERDICTS = {"improved": "Improved", "no_harm": "No harm", "harmed": "Harmed", "inconclusive": "Inconclusive"}
_CODE = re.compile(r"(?<!\S)(`relgauge [a-z]+`|--[a-z]+(?:-[a-z]+)*(?: empty| skip)?)(?=[.,]?(?:\s|$))")

_FOLDERS = re.compile(r"(?<=')(?:~?/|[A-Z]:\\)[^']*[/\\](?=[^/\\']+')|(?<![^\s(=])(?:~?/|[A-Z]:\\)\S*[/\\](?=\S)")


class Figure(NamedTuple):
    name: str
    value: str
    detail: str


def figures(result: Comparison) -> Iterator[Figure]:
    if result.control is not None:
        interval = f"{setting(result.confidence)} confidence interval {lift_range(result.lift_low, result.lift_high)}"
        yield Figure("Lift", percent(result.lift, signed=True), interval)
        yield Figure(
            f"Relevance (sDCG@{result.k})",
            f"about {result.control:.2f}"
            if result.level_estimated
            else f"{result.control:.3f} \u2192 {result.treatment:.3f}",
            f"delta {result.delta:+.4f}" + ("" if judges_own(result) else f", {p_value(result.p_value)}"),
        )
    if own := judges_own(result):
        yield Figure(own_answer_title(result), percent(own.lift, signed=True), own_answer(own))
    if result.mde:
        yield Figure("Can detect", percent(result.mde), "minimum detectable effect, at 80% power")
    weighting = (
        "weighted alike" if result.weighting == "equal" else f"for {counted(result.draws, 'search', 'searches')}"
    )
    yield Figure("Queries", f"{result.queries:,}", weighting)
    if isinstance(result, Correction):
        yield Figure("Human labels", f"{result.human_labels:,}", f"of an audit of {result.audit_size:,}")
    else:
        yield Figure("Labels", f"{result.labels_used:,}", f"of {counted(result.pairs, 'pair')}")


def change_figures(result: Comparison) -> Iterator[Figure]:
    """How many queries won and lost, and how much the lists changed."""
    if (found := result.outcomes) and found.wins + found.ties + found.losses:
        shares = f"{percent(found.win_share)} of {traffic(result)} won and {percent(found.loss_share)} lost"
        undecided = f"; missing labels or lists leave {found.undecided:,} undecided" * bool(found.undecided)
        yield Figure("Won, tied, lost", f"{found.wins:,} / {found.ties:,} / {found.losses:,}", shares + undecided)
    if overlap := result.overlap:
        detail = f"Jaccard {overlap.jaccard:.2f}, rank-biased overlap {overlap.rbo:.2f}"
        yield Figure("Lists changed", f"{percent(overlap.changed_share)} of {traffic(result)}", detail)


def judges_own(result: Comparison) -> JudgesAnswer | None:
    """The answer with the labels taken as exact, where that is not the verdict's own."""
    error = result.label_error
    differs = error and (error.systematic or error.noise_se or error.slope != 1)
    return result.uncorrected if differs and result.control is not None else None


def own_answer_title(result: Comparison) -> str:
    by_model = result.label_error and result.label_error.source == "model"
    return "The judge's own answer" if by_model else "Labels as they stand"


def own_answer(own: JudgesAnswer) -> str:
    verdict = VERDICTS[own.verdict].lower()
    return f"{lift_range(own.lift_low, own.lift_high)}: {verdict}, if the labels were exact"


def without_paths(text: str) -> str:
    """Reports are forwarded, so they name a file without the folders that lead to it."""
    return _FOLDERS.sub("", text)


def correction_figures(result: Correction) -> list[Figure]:
    def figure(name: str, found: Interval | Comparison, remark: str) -> Figure:
        return Figure(name, f"{found.delta:+.4f}", f"{found.ci_low:+.4f} to {found.ci_high:+.4f}: {remark}")

    bias = result.bias
    leaning = "it favours treatment" if bias.ci_low > 0 else "it favours control" if bias.ci_high < 0 else "may be none"
    return [
        figure("Corrected delta", result, VERDICTS[result.verdict].lower()),
        figure("The judge's own delta", result.uncorrected, VERDICTS[result.uncorrected.verdict].lower()),
        figure("The judge's bias", bias, leaning),
    ]


def clearest(segments: Sequence[Segment], most: int) -> list[Segment]:
    """Choose the harmed segments, then those with the lowest q-values. They are sorted by dimension, then by lift."""
    dimensions = list(dict.fromkeys(segment.dimension for segment in segments))
    chosen = sorted(segments, key=lambda segment: (not segment.harmed, segment.q_value, -segment.share))[:most]
    return sorted(chosen, key=lambda segment: (dimensions.index(segment.dimension), segment.lift or 0))


def q_value(segment: Segment) -> str:
    return "<0.001" if segment.q_value < 0.001 else f"{segment.q_value:.3f}"


def harmed_segments(result: Comparison) -> str | None:
    harmed = sum(segment.harmed for segment in result.segments)
    return f"{counted(harmed, 'segment')} harmed" if harmed else None


def marked_up(sentence: str, words: Callable[[str], str], code: str) -> str:
    """Format commands and options with the template `code`. The rest may be user text, and is escaped by `words`."""
    parts = enumerate(_CODE.split(without_paths(sentence)))
    return "".join(code.format(part.strip("`")) if place % 2 else words(part) for place, part in parts)


def grader(result: Comparison) -> str:
    names = (PurePath(name).name if PurePath(name).is_absolute() else name for name in result.judge.split(" and "))
    return clipped(" and ".join(names))


def clipped(text: str, most: int = 200) -> str:
    return text if len(text) <= most else text[: most - 1] + "\u2026"
