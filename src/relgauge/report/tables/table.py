"""A table of formatted cells."""

from dataclasses import dataclass, field
from typing import NamedTuple

from relgauge.analysis.evaluation.results import Standing
from relgauge.common import text
from relgauge.report.axis import Axis
from relgauge.stats.arrays import ZERO

MARK_MEANS = "Starred: the leader, and the arms that cannot be told from it (Holm-corrected paired tests)."


class Bar(NamedTuple):
    """A confidence interval, which a page draws beside its row."""

    value: float | None  # None where it is not known exactly
    low: float
    high: float
    highlighted: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # the others hold figures
    left_out: int = 0  # rows that did not fit
    bars: list[Bar] = field(default_factory=list)

    def text(self) -> str:
        more = f"\n  and {self.left_out:,} more, in --json" * bool(self.left_out)
        return text.table([self.header, *self.rows], left=self.text_columns) + more

    def axis(self) -> Axis | None:
        if not self.bars:
            return None
        low, high = min(bar.low for bar in self.bars), max(bar.high for bar in self.bars)
        return Axis(low - (padding := max(0.04 * (high - low), ZERO)), high + padding)


def bounded(low: float, high: float, *, sign: str = "") -> str:
    """A figure, or the range within which missing labels leave it."""
    return f"{low:{sign}.4f}" if high - low < ZERO else f"{low:{sign}.3f} to {high:{sign}.3f}"


def place(standing: Standing) -> str:
    return f"{standing.rank}{' *' * standing.in_best_group}"
