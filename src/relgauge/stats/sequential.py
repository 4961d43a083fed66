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
# The share of alpha for all early looks. The last look's interval is then only 5% wider than a fixed-size test's.
_EARLY_SHARE = 0.2


@dataclass(frozen=True)
class Look:
    """An interim or final analysis: the number of labels at which it is made, and its part of alpha."""

    labels: int
    alpha: float


def plan_looks(most_labels: int, alpha: float, first: int = _FIRST_LOOK) -> list[Look]:
    """Looks at a geometrically growing number of labels. The last is at `most_labels`."""
    early = max(math.floor(math.log(max(most_labels, 1) / first, _GROWTH)), 0)
    looks = [Look(round(first * _GROWTH**number), _EARLY_SHARE * alpha / early) for number in range(early)]
    return [*looks, Look(most_labels, (1 - _EARLY_SHARE) * alpha if early else alpha)]


@dataclass(frozen=True)
class Outlook:
    """What labelling every pair could still show, for futility stopping."""

    highest_low: float  # the highest that the lower end of delta's confidence interval could become
    lowest_high: float  # the lowest that its upper end could become
    lowest_delta: float  # the lowest that delta itself could become

    @classmethod
    def of(cls, found: Effect, alpha: float) -> "Outlook":
        estimate = found.estimate
        # A confidence interval for the delta of all pairs, and the half-width that more labels cannot remove.
        low, high = replace(estimate, se=estimate.subsampling, label_noise=0.0, systematic=0.0).interval(alpha)
        floor = math.hypot(1.96 * estimate.label_noise, estimate.systematic)
        return cls(high - floor, low + floor, low)


def can_stop(overall: Effect, segments: Iterable[Effect], margin: float, alpha: float) -> bool:
    """Whether labelling can stop.

    The overall verdict must be settled. Unless it is `harmed`, each segment must also be either clearly harmed, or
    unable to turn out harmed with more labels.
    """
    if not is_settled(overall, margin, alpha):
        return False
    segments = [] if overall.verdict(margin) == "harmed" else list(segments)
    return all(
        (found.conservative_p_value < alpha / len(segments) and (found.lift or 0) < -margin)
        or not could_be_harmed(found, margin, alpha)
        for found in segments
    )


def is_settled(found: Effect, margin: float, alpha: float) -> bool:
    """Whether more labels could not change the verdict in a way that matters."""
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
