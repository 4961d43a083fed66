"""Whether a judge is fit to gate on. A small paired error is no evidence: a judge that gives one grade has that too."""

from typing import Any

MIN_QWK = 0.4
MIN_SLOPE = 0.3


def fitness(figures: dict[str, Any], *, with_arms: bool) -> tuple[bool, str]:
    """Each figure must clear its bar with the whole of its interval."""
    intervals, slope = figures["intervals"], figures["slope"]
    if figures["qwk"] is None:
        return False, "Not shown fit to gate on: people gave every pair one label. Label good and bad results too."
    if "qwk" not in intervals:
        return False, "Not shown fit to gate on: too few queries are labelled to tell. Label more, 50 if you can."
    bars = {"qwk": ("QWK", MIN_QWK), "slope": ("the slope of its deltas on people's", MIN_SLOPE)}
    said = {
        name: f"{title} is {figures[name]:.2f} ({intervals[name][0]:.2f} to {intervals[name][1]:.2f})"
        for name, (title, _) in bars.items()
        if name in intervals
    }
    for end, verdict, way_on in (
        (1, "Not fit", "Use another judge, or `relgauge train` this one."),
        (0, "Not shown fit", "Label more queries, or `relgauge train` it."),
    ):
        if short := [
            f"{said[name]}, and all of that range must be above {bars[name][1]}"
            for name in said
            if intervals[name][end] < bars[name][1]
        ]:
            return False, f"{verdict} to gate on: {'; '.join(short)}. {way_on}"
    if "slope" not in intervals:
        way_on = "Label whole lists of more queries, or lower --k" if with_arms else "Add --control and --treatment"
        doubt = f"{said['qwk']}, which is enough, but it may shrink effects"
        return False, f"Not shown fit to gate on: {doubt}. {way_on} to measure that."
    shrinks = f" It may show only {slope:.0%} of an effect, so its margin must shrink to match." * (slope < 0.9)
    return True, f"Fit to gate on: {said['qwk']}, and {said['slope']}.{shrinks}"
