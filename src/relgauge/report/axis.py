"""A horizontal axis of lift, and intervals on it. Positions are percentages, so a chart fits any width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

_PADDING = 0.08
_MOST_TICKS = 7
_NARROWEST = 1e-6


@dataclass(frozen=True)
class Span:
    """A lift and its interval. None is an end that is not bounded, or a lift that is not known."""

    lift: float | None
    low: float | None
    high: float | None

    @property
    def ends(self) -> tuple[float, float]:
        return -1.0 if self.low is None else self.low, math.inf if self.high is None else self.high


@dataclass(frozen=True)
class Bar:
    """One row of a chart of intervals."""

    name: str
    span: Span
    tone: str
    measured: Span | None = None  # the interval without what is unmeasured, where that is narrower


@dataclass(frozen=True)
class Axis:
    low: float
    high: float

    @classmethod
    def around(cls, spans: Sequence[Span], margin: float, *, reach: float = math.inf) -> Axis:
        """An axis that covers zero, the margin and every lift. Intervals extend it by up to `reach` times that."""
        points = [0.0, -margin, margin, *(span.lift for span in spans if span.lift is not None)]
        room = reach * max(max(points) - min(points), _NARROWEST)
        ends = [end for span in spans for end in span.ends if math.isfinite(end)]
        low, high = max(min(points + ends), min(points) - room), min(max(points + ends), max(points) + room)
        padding = _PADDING * max(high - low, _NARROWEST)
        return cls(low - padding, high + padding)

    def at(self, lift: float) -> float:
        return round(100 * min(max((lift - self.low) / (self.high - self.low), 0), 1), 2)

    def ticks(self) -> list[tuple[float, str]]:
        least = (self.high - self.low) / _MOST_TICKS
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * multiple for multiple in (1, 2, 5, 10) if power * multiple >= least)
        lifts = (step * number for number in range(math.ceil(self.low / step), math.floor(self.high / step) + 1))
        return [(self.at(lift), f"{100 * lift:+g}%" if lift else "0") for lift in lifts]
