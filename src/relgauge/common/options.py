"""Checks of option values."""

from contextvars import ContextVar
from numbers import Integral
from typing import Any

from relgauge.common.errors import InputError

FROM_CONFIG: ContextVar[dict[str, Any] | None] = ContextVar("from_config", default=None)
"""The options that the running command took from relgauge.toml, for its result."""

# Above these, a value with no % sign is ambiguous. The limit is lower for typed text, where the sign is often left out.
_LARGEST_BARE_TEXT, _LARGEST_BARE_NUMBER = 0.02, 0.2


def is_from_config(name: str) -> bool:
    """Whether the running command took this option from relgauge.toml, where it may be meant for other commands."""
    return name in (FROM_CONFIG.get() or {}).get("options", ())


def fraction(value: str | float, option: str, *, zero: bool = False) -> float:
    """Parse 0.5% or 0.005. A bare 0.5 is refused: as a margin, read as 50%, it would let any harm pass."""
    text = str(value).strip()
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise InputError(f"{option} takes a percentage such as 0.5%, not {text!r}") from None
    if not text.endswith("%") and number > (_LARGEST_BARE_TEXT if isinstance(value, str) else _LARGEST_BARE_NUMBER):
        raise InputError(f"{option} {text} could be {text}% or {100 * number:g}%: write it with its % sign")
    number /= 100 if text.endswith("%") else 1
    if not (0 < number < 1 or (zero and number == 0)):
        raise InputError(f"{option} must lie between 0% and 100%, not {text}")
    return number


def whole(value: Any, option: str, least: int, most: int | None = None) -> int:
    if not isinstance(value, Integral) or int(value) < least or (most is not None and int(value) > most):
        limits = f"of {least:,} or more" if most is None else f"from {least:,} to {most:,}"
        raise InputError(f"{option} takes a whole number {limits}, not {value!r}")
    return int(value)


def one_of(value: str, option: str, *choices: str) -> None:
    if value not in choices:
        expected = f"{', '.join(choices[:-1])} or {choices[-1]}".removeprefix(" or ")
        raise InputError(f"{option} takes {expected}, not {value!r}")


def not_both(**given: Any) -> None:
    if all(value is not None for value in given.values()):
        raise InputError("give " + " or ".join(f"--{name}" for name in given) + ", not both")
