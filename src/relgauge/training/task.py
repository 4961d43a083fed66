"""What `train` gives a trainer, and what it gets back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relgauge.common.errors import InputError
from relgauge.training.examples import Examples

LORA_BASE = "default-lora"


@dataclass(frozen=True)
class Options:
    """None leaves the choice to the trainer."""

    base: str
    epochs: float | None = None
    learning_rate: float | None = None
    full: bool = False
    guideline: str | None = None
    image_size: int | None = None
    precision: str | None = None
    captioner: str | None = None
    no_teacher: bool = False
    seed: int = 0

    def refuse(self, trainer: str, *names: str) -> None:
        """Stop if any of these options was given, since this trainer cannot honour it."""
        if given := [name for name in names if getattr(self, name) not in (None, False)]:
            raise InputError(f"--{given[0].replace('_', '-')} does not apply to {trainer}: leave it out")


@dataclass(frozen=True)
class Task:
    training: Examples
    held_out: Examples
    options: Options
    folder: Path  # for the judge's weights; it takes the place of --out once it is whole
    scratch: Path  # for checkpoints: the same command finds it again after a kill, and it is removed at the end


@dataclass(frozen=True)
class Fitted:
    logits: NDArray[np.float32]  # [held-out pairs, levels], from the weights that were saved, not yet calibrated
    settings: dict[str, Any] = field(default_factory=dict)  # JSON values that loading needs
    guideline: str | None = None
    image_size: int | None = None
    notes: dict[str, Any] = field(default_factory=dict)  # JSON values for the card, such as the epochs


Trainer = Callable[[Task], Fitted]
