"""Whose grades a verdict rests on, and how far they may be trusted."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from relgauge.analysis.results import Validated
from relgauge.common.errors import InputError
from relgauge.experiment.experiment import Experiment
from relgauge.labelling.blindness import LARGEST_P, LEAST_DROP, BlindnessCheck, check_blindness
from relgauge.labelling.budget import Graded
from relgauge.labelling.graders import Grader, JudgeGrader, TableGrader, as_grades
from relgauge.tables.labels import read_labels_and_scale
from relgauge.tables.source import Source, name_of

if TYPE_CHECKING:
    from relgauge.labelling.labeller import Labeller

_LEAST_SPREAD = LEAST_DROP / 2  # the standard deviation of two equal groups that far apart


class LabelTable:
    guideline = None

    def __init__(
        self, source: Source, scale: str | None, texts: pl.DataFrame | None, use: str | None, columns: Sequence[str]
    ) -> None:
        labels, self._scale = read_labels_and_scale(source, scale, columns=columns)
        self._name, self._grades = name_of(source), as_grades(labels, self._scale, texts)
        self.use = use or ("score" if "score" in labels.columns else "label")
        if self.use not in self._grades.columns:
            raise InputError(f"--use score needs a table that `relgauge label` wrote, and {self._name} is not one")

    def grader(self, experiment: Experiment, unlabelled: str) -> Grader:
        return TableGrader(experiment, self._grades, check_each_arm=unlabelled == "lowest")

    def margin(self, asked: float) -> float:
        return asked

    def rate(self) -> float | None:
        return None

    def inputs(self) -> dict[str, Any]:
        return {"scale": str(self._scale)}

    def credentials(self, graded: Graded, figures: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
        grades, withheld = self._grades[self.use].to_numpy(), None
        if figures["pairs_moved"] and "score" in self._grades.columns and grades.std() < _LEAST_SPREAD:
            withheld = "The judge that wrote this table gave nearly every pair one grade, so it may be blind."
        elif figures["pairs_moved"] and figures["verdict"] == "no_harm" and grades.min() == grades.max():
            withheld = "Every label in the table is the same, so no harm could have shown."
        return {"judge": self._name, "whose": "labels", "validation": None, "sight": None, "withheld": withheld}


class ModelJudge:
    def __init__(self, labeller: "Labeller", use: str | None) -> None:
        from relgauge.judges.validation import find_validation

        self._labeller, self.use = labeller, use or "score"
        self.guideline = labeller.spec.identity.get("guideline")
        found = find_validation(labeller.spec.fingerprint)
        self._validation = Validated(found.pairs, found.qwk, found.slope, found.fit_to_gate) if found else None

    def grader(self, experiment: Experiment, unlabelled: str) -> Grader:
        return JudgeGrader(experiment, self._labeller)

    def margin(self, asked: float) -> float:
        """A judge that shows half of each effect must be held to half the margin."""
        slope = self._validation.slope if self._validation else None
        return asked if slope is None else asked * min(max(slope, 0.0), 1.0)

    def rate(self) -> float | None:
        return self._labeller.rate()

    def inputs(self) -> dict[str, Any]:
        return {"items": self._labeller.items_digest(), "judge": self._labeller.spec.fingerprint}

    def credentials(self, graded: Graded, figures: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
        judged = not np.isnan(graded.grades).all()
        sight = check_blindness(graded.experiment, self._labeller, graded.grades, self.use, rng) if judged else None
        return {
            "judge": self._labeller.spec.name,
            "whose": "judge",
            "validation": self._validation,
            "sight": sight,
            "withheld": _blindness(sight) if sight and not sight.passed else None,
        }


def _blindness(sight: BlindnessCheck) -> str:
    if sight.drop is None:
        return (
            "The judge could not be checked for blindness: that takes two queries, and results in control's top three."
        )
    return (
        f"The judge may be blind: {sight.pairs} top results scored {sight.drop:.2f} grades lower under another query "
        f"(p = {sight.p_value:.2g}), and a pass needs {LEAST_DROP} with p < {LARGEST_P}. Use another judge, or "
        "`relgauge train` this one."
    )
