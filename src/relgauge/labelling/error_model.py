"""How far an experiment's labels may be from what people would say, and the calibration of a judge's grades."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from relgauge.experiment.experiment import AlignedArms, indices
from relgauge.judges.validation import Validation
from relgauge.stats.arrays import Floats, Indices, sum_by
from relgauge.stats.label_error import LabelError, cautious_variance, pooled_variance
from relgauge.stats.metric import LOWEST_GRADE, TOP_GRADE

_SHRINKAGE = 2  # the weight of the overall offset, in pairs, when it is averaged with a query's own
_ONE_SIDED_SHARE = 0.8  # the share of G allowed where a judge's grade is compared with a human one


@dataclass(frozen=True)
class Overlap:
    """The pairs that both people and the judge labelled."""

    query: Indices
    people: Floats
    judge: Floats


@dataclass(frozen=True)
class Offsets:
    """People's grade minus the judge's, for each query."""

    by_query: Floats
    mean: float
    margin_of_error: float
    pairs: int

    @classmethod
    def of(cls, overlap: Overlap, slope: float, queries: int) -> Offsets:
        differences, pairs = overlap.people - slope * overlap.judge, len(overlap.query)
        mean = float(differences.mean()) if pairs else 0.0
        residuals = differences - mean
        own = sum_by(overlap.query, residuals, queries) / (np.bincount(overlap.query, minlength=queries) + _SHRINKAGE)
        variance = pooled_variance(float(residuals @ residuals), max(pairs - 1, 0)) / max(pairs, 1)
        return cls(mean + own, mean, 1.96 * variance**0.5, pairs)


@dataclass(frozen=True)
class ErrorModel:
    """What is known about the labels' errors. G is the allowance for systematic error: see docs/statistics.md."""

    judge_error: float  # G for a judge's labels
    people_error: float = 0.0  # G for people's
    noisy: bool = True  # False takes single labels as exact
    validation: Validation | None = None  # only if it measured a slope and a residual standard deviation
    overlap: Overlap | None = None  # only if a judge labels the pairs that people have not

    @property
    def slope(self) -> float:
        return 1.0 if self.validation is None or self.validation.slope is None else self.validation.slope

    def offsets(self, experiment: AlignedArms) -> Offsets | None:
        return None if self.overlap is None else Offsets.of(self.overlap, self.slope, experiment.queries.height)

    def calibrated(self, experiment: AlignedArms, labels: pl.DataFrame, grades: Floats) -> Floats:
        """The judge's grades on people's scale. `labels` is a `LabelCache.table`; `grades` are by pair."""
        if self.slope == 1 and self.overlap is None:
            return grades
        judged = indices(labels.filter("by_model", pl.col("label").is_not_null())["pair"])
        if not len(judged):
            return grades
        if (offsets := self.offsets(experiment)) and offsets.pairs:
            intercept = offsets.by_query[indices(experiment.pairs["query_no"])[judged]]
        else:  # The slope shrinks or stretches differences, and leaves the mean grade where it is.
            intercept = np.full(len(judged), (1 - self.slope) * grades[judged].mean())
        calibrated = grades.copy()
        calibrated[judged] = np.clip(intercept + self.slope * grades[judged], LOWEST_GRADE, TOP_GRADE)
        return calibrated

    def label_error(self, experiment: AlignedArms, labels: pl.DataFrame, by_model: np.ndarray) -> LabelError | None:
        """Each pair's label errors, or None if there are none. `by_model` marks the pairs that a judge labels."""
        systematic = np.where(by_model, self.judge_error, self.people_error)
        # Where every query is drawn once, the noise of its labels is already in the variance between queries.
        noisy = self.noisy and experiment.weighting != "equal"
        if not (noisy or systematic.any()):
            return None
        variance = np.zeros(len(by_model))
        for of_model in (False, True) if noisy else ():
            own = labels.filter(pl.col("by_model") == of_model, pl.col("label").is_not_null())
            known = self._variances(experiment, own, of_model)
            variance[by_model == of_model] = known.mean() if len(known) else 0.0
            variance[indices(own["pair"])] = known
        if self.noisy and (offsets := self.offsets(experiment)):
            one_sided = np.hypot(_ONE_SIDED_SHARE * self.judge_error, offsets.margin_of_error) - self.judge_error / 2
            return LabelError(variance, systematic, by_model * one_sided)
        return LabelError(variance, systematic)

    def _variances(self, experiment: AlignedArms, labels: pl.DataFrame, of_model: bool) -> Floats:
        """Each label's variance: from a validation, repeated ratings or the judge's probabilities, else a bound."""
        if of_model and self.validation and self.validation.residual_sd is not None:
            return np.full(labels.height, self.validation.residual_sd**2)
        reported = labels["variance"].fill_null(0).to_numpy()
        if not labels.height or (not of_model and reported.all()):
            return reported
        query = indices(experiment.pairs["query_no"])[indices(labels["pair"])]
        # Many models are overconfident, and some give one grade a probability of 1.
        return reported + max(cautious_variance(query, labels["grade"].to_numpy()) - reported.mean(), 0)
