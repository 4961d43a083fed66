"""What the page, the notebook and the Markdown summary all show of a comparison."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from relgauge.analysis.results import Comparison, Correction, Interval, Segment
from relgauge.common.numbers import counted, lift_range, p_value, percent, setting

VERDICTS = {"improved": "Improved", "no_harm": "No harm", "harmed": "Harmed", "inconclusive": "Inconclusive"}
_CODE = re.compile(r"(?<!\S)(`relgauge [a-z]+`|--[a-z]+(?:-[a-z]+)*(?: empty| skip)?)(?=[.,]?(?:\s|$))")


class Figure(NamedTuple):
    name: str
    value: str
    detail: str


def figures(result: Comparison) -> Iterator[Figure]:
    if result.control is not None:
        interval = f"{setting(result.confidence)} interval {lift_range(result.lift_low, result.lift_high)}"
        yield Figure("Lift", percent(result.lift, signed=True), interval)
        yield Figure(
            f"Relevance (sDCG@{result.k})",
            f"{result.control:.3f} \u2192 {result.treatment:.3f}",
            f"delta {result.delta:+.4f}, {p_value(result.p_value)}",
        )
    if result.mde:
        yield Figure("Can detect", percent(result.mde), "a lift this large, 80% of the time")
    weighting = (
        "weighted alike" if result.weighting == "equal" else f"for {counted(result.draws, 'search', 'searches')}"
    )
    yield Figure("Queries", f"{result.queries:,}", weighting)
    if isinstance(result, Correction):
        yield Figure("Human labels", f"{result.human_labels:,}", f"of an audit of {result.audit_size:,}")
    else:
        yield Figure("Labels", f"{result.labels_used:,}", f"of {counted(result.pairs, 'pair')}")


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
    """The harmed segments, then those with the lowest q. They come by dimension, from the worst lift to the best."""
    dimensions = list(dict.fromkeys(segment.dimension for segment in segments))
    chosen = sorted(segments, key=lambda segment: (not segment.harmed, segment.q_value, -segment.share))[:most]
    return sorted(chosen, key=lambda segment: (dimensions.index(segment.dimension), segment.lift or 0))


def q_value(segment: Segment) -> str:
    return "<0.001" if segment.q_value < 0.001 else f"{segment.q_value:.3f}"


def harmed_segments(result: Comparison) -> str | None:
    harmed = sum(segment.harmed for segment in result.segments)
    return f"{counted(harmed, 'segment')} harmed" if harmed else None


def marked_up(sentence: str, words: Callable[[str], str], code: str) -> str:
    """Commands and options go into the form `code`. All else may be a user's text, and goes through `words`."""
    parts = enumerate(_CODE.split(sentence))
    return "".join(code.format(part.strip("`")) if place % 2 else words(part) for place, part in parts)


def grader(result: Comparison) -> str:
    """Pages are forwarded, so they name a file or a folder without the way to it."""
    return clipped(PurePath(result.judge).name if PurePath(result.judge).is_absolute() else result.judge)


def clipped(text: str, most: int = 200) -> str:
    return text if len(text) <= most else text[: most - 1] + "\u2026"
