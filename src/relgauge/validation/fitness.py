"""What a validation means for `compare`: whether the judge is fit to gate on, and how much error to allow for."""

import numpy as np
import scipy  # loads scipy.special on first use

from relgauge.judges.validation import Fitness
from relgauge.stats.agreement import MIN_QUERIES
from relgauge.stats.arrays import ZERO, Floats
from relgauge.validation.results import Agreement

MIN_AGREEMENT = 0.4
_MIN_PAIRS = 100

# The judge's systematic error as a share of the residual standard deviation, by the lower end of the interval of its
# correlation within queries. benchmarks/validations.py measures how often verdicts are then wrong.
_CORRELATIONS, _ERROR_SHARES = (0.5, 0.62), (0.3, 0.15)


def fitness(found: Agreement) -> tuple[Fitness, str]:
    """Decided by the correlation within queries, because what a judge adds to all of a query's results cancels."""
    if found.qwk is None and found.within_correlation is None:
        return "unknown", "Not shown fit to gate on: people gave every pair one label. Label good and bad results too."
    within = "within_correlation" in found.intervals
    name, title = ("within_correlation", "its correlation with people within queries") if within else ("qwk", "QWK")
    low, high = found.intervals.get(name, (-1.0, 1.0))
    figure = f"{title} is {getattr(found, name) or 0:.2f} ({low:.2f} to {high:.2f})"
    shortfall = f"{figure}, and all of that range must be above {MIN_AGREEMENT}"
    if high < MIN_AGREEMENT:
        return "not_fit", f"Not fit to gate on: {shortfall}. Use another judge, or `relgauge train` this one."
    if not is_large_enough(found):
        return "unknown", (
            "Not shown fit to gate on: too few results are labelled to tell, so `compare` keeps its default allowance "
            "for the judge's error. Label about ten results for each of 30 queries or more."
        )
    if low < MIN_AGREEMENT:
        return "unknown", f"Not shown fit to gate on: {shortfall}. Label more queries, or `relgauge train` it."
    return "fit", f"Fit to gate on: {figure}."


def is_large_enough(found: Agreement) -> bool:
    """Whether there are enough labels to set an allowance. A wide interval just makes the allowance larger."""
    return found.pairs >= _MIN_PAIRS and "within_correlation" in found.intervals


def judge_error(found: Agreement) -> float | None:
    """The systematic error to allow for, in grades, once the judge's differences are multiplied by the slope.

    A weak judge gets a larger share: more of its signal is its own bias, which a ranker can share.
    """
    if found.residual_sd is None or not is_large_enough(found):
        return None
    return found.residual_sd * float(np.interp(found.intervals["within_correlation"][0], _CORRELATIONS, _ERROR_SHARES))


def overstatement(human: Floats, predicted: Floats, moved: Floats) -> float:
    """By how many grades the judge overstated the difference between two arms, or 0 if that may be chance.

    Each array has a value for each query: people's delta, the judge's times its slope, and the discount that moved.
    """
    known = np.isfinite(human + predicted) & (moved > ZERO)
    if known.sum() < MIN_QUERIES:
        return 0.0
    excess = np.sign(predicted[known].sum()) * (predicted - human)[known]
    margin = scipy.special.stdtrit(len(excess) - 1, 0.975) * excess.std(ddof=1) / np.sqrt(len(excess))
    return float(excess.sum() / moved[known].sum()) if excess.mean() > margin + ZERO else 0.0
