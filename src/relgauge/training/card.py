"""What `train` reports, and keeps in the judge's folder."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relgauge.common.result import Result
from relgauge.judges.folder import level_chances
from relgauge.judges.stretch import Stretch
from relgauge.stats.agreement import qwk, tau_c
from relgauge.training.calibration import cross_entropy


@dataclass(frozen=True, repr=False)
class Training(Result):
    out: str
    kind: str
    base: str
    scale: str
    pairs: int  # trained on
    held_out: int
    left_out: dict[str, int]  # rows of labels, for each reason
    accuracy: float
    within_one: float
    qwk: float | None
    tau_c: float | None
    cross_entropy: float
    temperature: float
    seconds: float  # of the run that finished it
    notes: dict[str, Any]

    def summary(self) -> str:
        def figure(value: float | None) -> str:
            return "undefined (one side gave one label throughout)" if value is None else f"{value:.3f}"

        return "\n".join(
            [
                f"Trained {self.base} on {self.pairs:,} pairs, on the scale {self.scale}.",
                f"On {self.held_out:,} held-out pairs: QWK {figure(self.qwk)}, tau-c {figure(self.tau_c)}, "
                f"{self.accuracy:.0%} exact, {self.within_one:.0%} within one.",
                *(f"{count:,} rows left out: {reason}." for reason, count in self.left_out.items()),
                "Those pairs also tuned the judge. Before you gate on it, run `relgauge validate` on other labels.",
                f"Use it with --judge {self.out}",
            ]
        )


def held_out_figures(logits: NDArray[np.floating], targets: NDArray[np.floating], stretch: Stretch) -> dict[str, Any]:
    """Agreement with the median of each pair's raters."""
    scores = level_chances(logits) @ np.linspace(1, 5, targets.shape[1])
    human, judged = (targets.cumsum(axis=1) < 0.5 - 1e-6).sum(axis=1), stretch.level(scores)
    return {
        "accuracy": float((human == judged).mean()),
        "within_one": float((abs(human - judged) <= 1).mean()),
        "qwk": qwk(human, judged),
        "tau_c": tau_c(human, scores),
        "cross_entropy": cross_entropy(logits, targets),
    }
