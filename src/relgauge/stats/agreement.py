"""How far two sets of labels agree. A figure that the labels cannot define is None, never NaN."""

import numpy as np
from numpy.typing import ArrayLike


def qwk(human: ArrayLike, judged: ArrayLike) -> float | None:
    """Cohen's kappa with quadratic weights. When people gave one label throughout, every judge would score 0."""
    human, judged = np.asarray(human, float), np.asarray(judged, float)
    if not len(human) or np.ptp(human) == 0:
        return None
    by_chance = human.var() + judged.var() + (human.mean() - judged.mean()) ** 2
    return float(1 - ((human - judged) ** 2).mean() / by_chance)


def tau_c(human: ArrayLike, judged: ArrayLike) -> float | None:
    """Stuart's form of Kendall's tau, for a few levels against a fine score."""
    from scipy.stats import kendalltau

    return float(kendalltau(human, judged, variant="c").statistic) if _both_vary(human, judged) else None


def _both_vary(*sides: ArrayLike) -> bool:
    return all(np.size(side) > 1 and np.ptp(np.asarray(side)) > 0 for side in sides)
