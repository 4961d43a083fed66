"""The VLM judge: it picks a scorer for the model, and turns that scorer's logits into probabilities of grades."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from relgauge.judges.folder import grade_chances
from relgauge.judges.protocol import Case
from relgauge.judges.vlm.config import Setup
from relgauge.judges.vlm.generic import GenericScorer
from relgauge.judges.vlm.loading import load_model, load_reader
from relgauge.judges.vlm.packed import PackedScorer
from relgauge.models.devices import choose_device, refuse_eight_bits
from relgauge.models.linear import require_hardware


class VlmJudge:
    def __init__(self, scorer: PackedScorer | GenericScorer, temperature: float) -> None:
        self.scorer, self.batch_pairs, self._temperature = scorer, scorer.batch_pairs, temperature

    def grade(self, cases: Sequence[Case]) -> NDArray[np.float32]:
        return grade_chances(self.scorer.logits(cases) / self._temperature)

    def reasons(self, cases: Sequence[Case], grades: Sequence[int]) -> list[str | None]:
        pairs = [Case(case.fields, case.image, [query]) for case in cases for query in case.queries]
        return [self.scorer.reason(pair, grade) for pair, grade in zip(pairs, grades, strict=True)]

    def explain(self, case: Case) -> tuple[str, Image | None]:
        return self.scorer.explain(case)


def load_judge(setup: Setup) -> VlmJudge:
    require_hardware(setup.precision, choose_device())
    model = load_model(setup)
    reader = load_reader(model, setup)
    if reader is None:
        refuse_eight_bits(setup.precision)
    scorer = GenericScorer(model, setup) if reader is None else PackedScorer(reader, setup.precision)
    return VlmJudge(scorer, setup.tuning.temperature if setup.tuning else 1)
