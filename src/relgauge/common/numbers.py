"""Formats numbers for people to read."""

import math


def percent(share: float | None, *, signed: bool = False) -> str:
    """At least two significant digits, so that a small effect never reads as none."""
    if share is None:
        return "unknown"
    if abs(share) < 1e-11:
        return "0%"
    places = min(max(1 if abs(share) >= 0.1 else 2, 1 - math.floor(math.log10(abs(share) * 100))), 6)
    return f"{100 * share:{'+' if signed else ''}.{places}f}%"


def lift_range(low: float | None, high: float | None) -> str:
    """A confidence interval for a lift. None is an unbounded end, which a stored run may have."""
    ends = (
        "-100%" if low is None else percent(low, signed=True),
        "any gain" if high is None else percent(high, signed=True),
    )
    return " to ".join(ends)


def setting(share: float) -> str:
    """A percentage that the user chose, such as a margin."""
    return f"{100 * share:.3g}%"


def p_value(p: float, name: str = "p") -> str:
    return f"{name} < 0.0001" if p < 0.0001 else f"{name} = {p:.2g}"


def duration(seconds: float) -> str:
    for unit, size, most in (("second", 1, 90), ("minute", 60, 90), ("hour", 3600, 47)):
        if (amount := max(round(seconds / size), 1)) <= most:
            return counted(amount, unit)
    return counted(round(seconds / 86400), "day")


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def rounded_up(number: int) -> int:
    """Round up to two significant digits, for a forecast."""
    step = 10 ** max(len(str(number)) - 2, 0)
    return -(-number // step) * step
