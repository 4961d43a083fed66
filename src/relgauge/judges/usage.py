"""The tokens that a server judge uses, and what they cost."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

from relgauge.common.errors import InputError
from relgauge.common.numbers import counted


class Price(NamedTuple):
    """Per million tokens, in any currency."""

    input: float
    output: float

    @classmethod
    def parse(cls, value: str | float) -> Self:
        """ "0.15,0.6", or one number for both."""
        with suppress(ValueError):
            numbers = [float(part.strip(" $")) for part in str(value).split(",")]
            if len(numbers) <= 2 and all(0 <= number < math.inf for number in numbers):
                return cls(numbers[0], numbers[-1])
        raise InputError(f"--price takes the price per million tokens, or input,output like 0.15,0.6, not {value!r}")

    def of(self, input_tokens: int, output_tokens: int) -> float:
        return (self.input * input_tokens + self.output * output_tokens) / 1e6


@dataclass(frozen=True)
class TokenUsage:
    """As the server reported it. The counts are None if it reported none."""

    requests: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None  # thinking included
    cost: float | None = None  # at --price

    def __str__(self) -> str:
        requests = counted(self.requests, "request")
        if self.input_tokens is None:
            return f"The server reported no token counts for its {requests}."
        cost = "" if self.cost is None else f", which cost {money(self.cost)} at your price"
        return f"Used {self.input_tokens:,} input and {self.output_tokens:,} output tokens in {requests}{cost}."


def money(amount: float) -> str:
    """Two decimals, or as many more as show two digits of a small amount."""
    return f"{amount:,.{max(2, 1 - math.floor(math.log10(amount))) if amount else 2}f}"
