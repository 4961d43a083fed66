"""What `train` reports, and keeps in the judge's folder."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relgauge.common.errors import InputError
from relgauge.common.result import Result
from relgauge.judges.folder import Manifest, level_chances, write_pairs
from relgauge.judges.stretch import Stretch
from relgauge.stats.agreement import qwk, tau_c
from relgauge.training.calibration import cross_entropy, fit_temperature
from relgauge.training.task import Fitted, Task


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
    notices: list[str] = field(default_factory=list)  # how the inputs were interpreted; the folder does not keep them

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


def calibrate_and_save(
    task: Task, fitted: Fitted, kind: str, scale: str, job: str, left_out: dict[str, int], took: float
) -> None:
    """Calibrate on the held-out pairs, and write the manifest and the card beside the trainer's weights."""
    if not np.isfinite(fitted.logits).all():
        raise InputError("training diverged: run again with a lower --learning-rate")
    base, targets = task.options.base, task.held_out.targets
    temperature = fit_temperature(fitted.logits, targets)
    stretch = Stretch.of(level_chances(fitted.logits / temperature))
    card = Training(
        out="FOLDER",
        kind=kind,
        base=base,
        scale=scale,
        pairs=len(task.training),
        held_out=len(task.held_out),
        left_out=left_out,
        **_held_out_figures(fitted.logits / temperature, targets, stretch),
        temperature=temperature,
        seconds=round(took, 1),
        notes=fitted.notes,
        config=None,
    )
    write_pairs(task.folder, task.training.table.select("query", "item_id").iter_rows())
    (task.folder / "README.md").write_text("# A relgauge judge\n\n" + card.summary().replace("\n", "\n\n"), "utf-8")
    about = fitted.guideline, fitted.image_size, fitted.settings, card.to_dict(), job, stretch
    Manifest(kind, base, scale, task.training.levels, temperature, *about).write(task.folder)


def _held_out_figures(logits: NDArray[np.floating], targets: NDArray[np.floating], stretch: Stretch) -> dict[str, Any]:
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
