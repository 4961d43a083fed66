"""The loaded default judge."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from relgauge.judges.default.signals import Models, Signals, resized
from relgauge.judges.protocol import Case


class DefaultJudge:
    def __init__(self, precision: str, head: Callable[[Signals], NDArray[np.floating]]) -> None:
        self._models, self._head = Models(precision), head
        self.batch_pairs, self.batch_pictures = self._models.batch_sizes()

    def grade(self, cases: Sequence[Case]) -> NDArray[np.float32]:
        return self._head(self._models.signals(cases)).astype(np.float32)

    def at_usual_speed(self) -> bool:
        return self._models.features.mostly_computed()

    def explain(self, case: Case) -> tuple[str, Image | None]:
        lines = (f"{model}: {text}" for model, text in self._models.prompts(case).items())
        return "\n".join(lines), case.image and resized(case.image)
