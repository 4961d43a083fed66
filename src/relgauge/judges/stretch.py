"""Rounds a trained judge's score to a label. Nothing here imports torch."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from relgauge.stats.arrays import Floats, Indices

_MOST = 2.0  # beyond it, a judge that knows little would only have its noise enlarged


@dataclass(frozen=True)
class Stretch:
    """Expected scores crowd towards their mean, so the nearest or likeliest level is too seldom a rare one.

    Rescaling them to the labels' variance before rounding gives close to the best possible QWK.
    """

    levels: int
    centre: float  # a grade
    factor: float

    @classmethod
    def of(cls, chances: NDArray[np.floating]) -> "Stretch":
        """From calibrated probabilities of levels, which say how widely the labels spread."""
        grades = np.linspace(1, 5, chances.shape[1])
        scores = chances @ grades
        of_labels = chances.mean(axis=0) @ (grades - scores.mean()) ** 2
        factor = np.sqrt(of_labels / max(scores.var(), 1e-12)).clip(1, _MOST)
        return cls(chances.shape[1], float(scores.mean()), float(factor))

    def level(self, scores: Floats) -> Indices:
        """The nearest level to each rescaled score, counted from 0."""
        return nearest_level((self.centre + self.factor * (scores - self.centre)).clip(1, 5), self.levels)

    def place(self, scores: Floats) -> Floats:
        """That level as a grade from 1 to 5, which may be fractional. NaN stays NaN."""
        return np.where(np.isnan(scores), np.nan, 1 + 4 * self.level(np.nan_to_num(scores)) / (self.levels - 1))

    def label(self, scores: Floats) -> Indices:
        return 1 + nearest_level(self.place(scores), 5)


def nearest_level(grades: Floats, levels: int) -> Indices:
    """The nearest of `levels` levels, which are counted from 0 and evenly spaced over grades 1 to 5."""
    return np.floor((grades - 1) / 4 * (levels - 1) + 0.5 + 1e-9).astype(np.int64)
