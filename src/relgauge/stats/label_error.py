"""The error of the labels themselves: noise in single labels, and a judge's systematic error.

A confidence interval for sampling error alone describes what the same labeller would find on more queries. These two
terms widen it, so that its verdict is one that human raters would also reach.
"""

from dataclasses import dataclass

import numpy as np

from relgauge.stats.arrays import Floats, Indices, sum_by
from relgauge.stats.estimator import QueryError
from relgauge.stats.rankings import Rankings

DEFAULT_JUDGE_ERROR = 0.3
"""The systematic error (G in docs/statistics.md) of an unvalidated judge, in grades. See benchmarks/verdicts.py."""

_PRIOR_VARIANCE, _PRIOR_LABELS = 1.0, 10  # the prior for a label's variance, and its weight in labels
_FEWEST_SECOND_RATINGS = 20
_SAFETY_FACTOR = 1.25


@dataclass(frozen=True)
class LabelError:
    """Each field has a value for each pair of an experiment."""

    variance: Floats  # of its label, in squared grades
    systematic: Floats  # G: the judge's possible bias between results that rose and results that fell
    one_sided: Floats | None = None  # a further allowance where a judge's grade is compared with a human one

    def of_sum(self, rankings: Rankings, weights: Floats) -> QueryError:
        """The error of each query's weighted sum of grades, with `weights` such as `rankings.moves`."""
        query = rankings.pair_query
        per_pair = sum_by(rankings.pair, weights, rankings.pairs) / rankings.query_matches[query]
        per_pair *= ~rankings.absent[query]  # an absent query is already bounded by its worst and best case
        systematic = sum_by(query, np.abs(per_pair) * self.systematic / 2, rankings.queries)
        if self.one_sided is not None:
            systematic += np.abs(sum_by(query, per_pair * self.one_sided, rankings.queries))
        return QueryError(sum_by(query, per_pair**2 * self.variance, rankings.queries), systematic)


def cautious_variance(query: Indices, grades: Floats) -> float:
    """An upper bound for the variance of a label's noise, when nothing else is known of it.

    Neighbours in a list differ because their relevance does, and because their labels are noisy. This takes all of the
    difference to be noise (Rice's estimator). The grades come in the order of their lists.
    """
    differences = np.diff(grades)[np.diff(query) == 0]
    return _SAFETY_FACTOR * pooled_variance(float(differences @ differences) / 2, len(differences))


def rater_variance(deviations: Floats, pairs: int) -> float | None:
    """The variance of one rating, from the deviations of ratings from their pair's mean. None if too few overlap."""
    df = len(deviations) - pairs
    if df < _FEWEST_SECOND_RATINGS or not deviations.round(9).any():  # Copies of a row say nothing about noise.
        return None
    return pooled_variance(float(deviations @ deviations), df)


def pooled_variance(squares: float, df: float) -> float:
    """A variance from a sum of squares, shrunk towards a prior so that it is not too small by chance in few labels."""
    return (squares + _PRIOR_LABELS * _PRIOR_VARIANCE) / (df + _PRIOR_LABELS)
