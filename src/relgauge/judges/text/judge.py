"""The loaded text-only judge."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from relgauge.judges.default.tokens import PairTokenizer
from relgauge.judges.folder import Manifest
from relgauge.judges.overlap import text_pairs
from relgauge.judges.protocol import Case
from relgauge.judges.text.captions import Captioner
from relgauge.judges.text.classifier import Classifier, encode
from relgauge.models.devices import choose_device, number_type
from relgauge.models.weights import locate


def batch_sizes() -> tuple[int, int]:
    """The pairs, and the pictures to caption, that are a few seconds of work."""
    return (128, 12) if choose_device().type == "cpu" else (2048, 128)


class TextJudge:
    def __init__(self, folder: Path, manifest: Manifest, precision: str) -> None:
        self._manifest, self._tokenizer = manifest, PairTokenizer(folder)
        self._classifier = Classifier.load(folder, manifest.levels, number_type(precision))
        captioner = manifest.settings["captioner"]
        self._captioner = Captioner(locate(*captioner), precision) if captioner else None
        self.batch_pairs, self.batch_pictures = batch_sizes()

    def grade(self, cases: Sequence[Case]) -> NDArray[np.float32]:
        return self._manifest.chances(self._classifier.read_all(encode(self._tokenizer, self._worded(cases))))

    def at_usual_speed(self) -> bool:
        return self._captioner is None or self._captioner.features.mostly_computed()

    def explain(self, case: Case) -> tuple[str, None]:
        return self._tokenizer.decode(self._tokenizer(text_pairs(self._worded([case])))[0]), None

    def _worded(self, cases: Sequence[Case]) -> Sequence[Case]:
        return self._captioner.captioned(cases) if self._captioner else cases
