"""The loaded default judge."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from relgauge.judges.default.signals import Models, Signals, resized
from relgauge.judges.protocol import Case


class DefaultJudge:
    def __init__(self, models: Models, head: Callable[[Signals], NDArray[np.floating]]) -> None:
        self._models, self._head = models, head
        self.batch_pairs, self.batch_pictures = models.batch_sizes()

    def grade(self, cases: Sequence[Case]) -> NDArray[np.float32]:
        return self._head(self._models.signals(cases)).astype(np.float32)

    def load_image_model(self) -> None:
        self._models.load_image_model()

    def at_usual_speed(self) -> bool:
        return self._models.mostly_computed()

    def explain(self, case: Case) -> tuple[str, Image | None]:
        lines = (f"{model}: {text}" for model, text in self._models.prompts(case).items())
        return "\n".join(lines), case.image and resized(case.image)
