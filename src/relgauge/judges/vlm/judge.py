"""The judge that the rest of relgauge sees: a scorer's logits, as probabilities of grades."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from relgauge.judges.protocol import Case
from relgauge.judges.vlm.loading import load_model, load_reader
from relgauge.judges.vlm.packed import PackedScorer
from relgauge.judges.vlm.spec import Setup
from relgauge.judges.vlm.unshared import UnsharedScorer


class VlmJudge:
    def __init__(self, scorer: PackedScorer | UnsharedScorer) -> None:
        self.scorer, self.batch_pairs = scorer, scorer.batch_pairs

    def grade(self, cases: Sequence[Case]) -> NDArray[np.float32]:
        logits = self.scorer.logits(cases)
        logits[~np.isfinite(logits).all(axis=1)] = np.nan  # an overflow is no label
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def explain(self, case: Case) -> tuple[str, Image | None]:
        return self.scorer.explain(case)


def load_judge(setup: Setup) -> VlmJudge:
    model = load_model(setup)
    reader = load_reader(model, setup)
    return VlmJudge(UnsharedScorer(model, setup) if reader is None else PackedScorer(reader))
