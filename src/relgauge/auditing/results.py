"""What `audit` returns."""

from dataclasses import dataclass

from relgauge.common.numbers import percent, setting
from relgauge.common.result import Result
from relgauge.common.text import paragraph, table


@dataclass(frozen=True)
class Width:
    size: int
    width: float  # of lift, on each side


@dataclass(frozen=True, repr=False)
class Auditing(Result):
    size: int  # the pairs that have been drawn, now and before
    added: int
    width: float | None
    widths: list[Width]
    measured: bool  # the forecast uses people's labels so far, and not only assumptions
    wanted_width: float | None
    size_for_width: int | None  # None if no audit of these queries can reach it
    scale: str
    sequential: bool  # --until verdict
    seed: int
    sheet: str | None
    earlier_sheet: str | None
    run: str

    def summary(self) -> str:
        parts = []
        if self.sheet:
            labels = self.scale.replace(",", ", ") if "," in self.scale else f"a label on the scale {self.scale}"
            parts.append(
                f"The audit has {self.size:,} pairs ({self.added:,} new). Once they are labelled, expect the corrected "
                f"lift to be known to about {percent(self.width)} either way. Label them with `relgauge annotate "
                f"{self.run}`, or fill the label column of {self.sheet} from the top, with {labels} or skip. Then run "
                f"`relgauge correct {self.run}`."
            )
        if self.sheet and self.sequential:
            parts.append(
                "The labelling page and `correct` say when raters can stop. Run `correct` as often as you like."
            )
        if self.earlier_sheet:
            parts.append(f"Labels already in the sheet were carried over, and it was kept as {self.earlier_sheet}.")
        if self.wanted_width and self.size_for_width:
            parts.append(f"For {setting(self.wanted_width)} either way, use --size {self.size_for_width}.")
        elif self.wanted_width:
            parts.append(
                f"No audit of this run reaches {setting(self.wanted_width)}: that takes more queries or budget."
            )
        elif not self.sheet:
            parts.append("Nothing was drawn yet. Choose a size with --size.")
        parts.append(
            "The forecast, going by people's labels so far:"
            if self.measured
            else "Before people have labelled, a forecast can be off by a third. Run `audit` again after the first 100 "
            "labels for a better one."
        )
        rows = [("Human labels", "Either way"), *((f"{row.size:,}", percent(row.width)) for row in self.widths)]
        return "\n\n".join([*map(paragraph, parts), table(rows, left=0)])
