"""Stopping early without raising the error rate: a group sequential design with alpha spending.

The looks are planned before any label is seen. By the Bonferroni inequality, the intervals of all looks then hold
together with probability 1 - alpha, so the one at which the run stops holds too, whatever made it stop there.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from relgauge.stats.effect import Effect

_FIRST_LOOK = 150
_GROWTH = 1.4
_EARLY_SHARE = (
    0.2  # of alpha. The last look keeps the rest, so its interval is only 5% wider than that of a single look
)


@dataclass(frozen=True)
class Look:
    labels: int
    alpha: float


def plan_looks(most_labels: int, alpha: float, first: int = _FIRST_LOOK) -> list[Look]:
    """Looks at a geometrically growing number of labels. The last is at `most_labels`."""
    early = max(math.floor(math.log(max(most_labels, 1) / first, _GROWTH)), 0)
    looks = [Look(round(first * _GROWTH**number), _EARLY_SHARE * alpha / early) for number in range(early)]
    return [*looks, Look(most_labels, (1 - _EARLY_SHARE) * alpha if early else alpha)]


@dataclass(frozen=True)
class Outlook:
    """How far the two ends of delta's interval could move if every pair were labelled."""

    highest_low: float
    lowest_high: float
    lowest_delta: float

    @classmethod
    def of(cls, found: Effect, alpha: float) -> "Outlook":
        estimate = found.estimate
        # The range of the full run's delta, and the part of its half-width that no further label removes.
        low, high = replace(estimate, se=estimate.subsampling, label_noise=0.0, systematic=0.0).interval(alpha)
        floor = math.hypot(1.96 * estimate.label_noise, estimate.systematic)
        return cls(high - floor, low + floor, low)


def can_stop(overall: Effect, segments: Iterable[Effect], margin: float, alpha: float) -> bool:
    """The verdict is settled. Unless it is `harmed`, each segment is harmed beyond doubt or could not turn out so."""
    if not is_settled(overall, margin, alpha):
        return False
    segments = [] if overall.verdict(margin) == "harmed" else list(segments)
    return all(
        (found.conservative_p_value < alpha / len(segments) and (found.lift or 0) < -margin)
        or not could_be_harmed(found, margin, alpha)
        for found in segments
    )


def is_settled(found: Effect, margin: float, alpha: float) -> bool:
    """Whether more labels would be wasted: they could not change the verdict in a way that matters."""
    outlook, verdict = Outlook.of(found, alpha), found.verdict(margin)
    could_pass = outlook.highest_low > -margin * found.control
    if verdict == "no_harm":  # It could still become `improved`, unless any gain is within the margin.
        return outlook.highest_low <= 0 or found.lift_high < margin
    if verdict == "inconclusive":
        return not could_pass and outlook.lowest_high >= 0
    return verdict == "improved" or not could_pass


def could_be_harmed(segment: Effect, margin: float, alpha: float) -> bool:
    """Whether labelling every pair could show a significant drop in this segment that is larger than the margin."""
    outlook = Outlook.of(segment, alpha)
    return outlook.lowest_high < 0 and outlook.lowest_delta < -margin * segment.control
