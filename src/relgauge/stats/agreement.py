"""How far two sets of labels agree. A figure that the labels cannot define is None, never NaN."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from relgauge.stats.arrays import ZERO, Floats, Indices

FEWEST_QUERIES = 10  # with fewer, resampling says too little to give an interval
_RESAMPLES = 200, 1000
_RESAMPLED_QUERIES = 400_000  # in all, between those two bounds
_RANKED_QUERIES = 500
_FEW_VALUES = 160  # up to here, comparing every two is quicker than one call of SciPy
_RANGES = {"accuracy": (0, 1), "within_one": (0, 1), "qwk": (-1, 1), "kendall_tau": (-1, 1), "spearman_rho": (-1, 1)}

Figures = dict[str, float | None]
Intervals = dict[str, tuple[float, float]]


class QueryScores(NamedTuple):
    """A row a query: the sDCG of control, that of treatment, and their difference. NaN where a label is missing."""

    human: Floats
    judged: Floats


def qwk(human: ArrayLike, judged: ArrayLike, counts: ArrayLike | None = None) -> float | None:
    """Cohen's kappa with quadratic weights. When people gave one label throughout, every judge would score 0."""
    human, judged = np.asarray(human, float), np.asarray(judged, float)
    counts = np.ones(len(human)) if counts is None else np.asarray(counts, float)
    if not _varies(human[counts > 0]):
        return None
    shares = counts / counts.sum()
    by_chance = shares @ (human**2 + judged**2) - 2 * (shares @ human) * (shares @ judged)
    return float(1 - shares @ (human - judged) ** 2 / by_chance)


def tau_c(human: ArrayLike, judged: ArrayLike) -> float | None:
    """Stuart's form of Kendall's tau, for a few levels against a fine score."""
    return _kendall(human, judged, "c")


def spearman(human: ArrayLike, judged: ArrayLike) -> float | None:
    if not (_varies(human) and _varies(judged)):
        return None
    ours, theirs = _centred_ranks(human), _centred_ranks(judged)
    return float(np.clip(ours @ theirs / np.sqrt((ours @ ours) * (theirs @ theirs)), -1, 1))


def _centred_ranks(values: ArrayLike) -> Floats:
    _, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (sizes.cumsum() - (sizes + len(groups)) / 2)[groups]


def confusions(query: Indices, human: Indices, judged: Indices, levels: int) -> Floats:
    """[query, people's level, the judge's level]: the pairs of each query that has any."""
    queries, query = np.unique(query, return_inverse=True)
    cells = np.bincount((query * levels + human) * levels + judged, minlength=len(queries) * levels**2)
    return cells.reshape(-1, levels, levels).astype(float)


def pair_figures(confusion: Floats) -> Figures:
    (human, judged), counts = np.indices(confusion.shape).reshape(2, -1), confusion.ravel()
    if not counts.any():
        return dict.fromkeys(("accuracy", "within_one", "qwk"))
    apart = abs(human - judged)
    return {
        "accuracy": float(counts[apart == 0].sum() / counts.sum()),
        "within_one": float(counts[apart <= 1].sum() / counts.sum()),
        "qwk": qwk(human, judged, counts),
    }


def among_raters(votes: Floats) -> Floats:
    """The confusion of one rater with another, from [pairs, levels] counts of ratings. Each pair counts once."""
    raters = votes.sum(axis=1)
    weighted = votes[raters > 1] / (raters * (raters - 1))[raters > 1, None]
    return weighted.T @ votes[raters > 1] - np.diag(weighted.sum(axis=0))


def known_scores(scores: QueryScores, columns: slice) -> tuple[Floats, Floats]:
    """People's and the judge's values in these columns, where both are known. Rounding keeps ties as ties."""
    human, judged = (side[:, columns].ravel().round(12) for side in scores)
    known = np.isfinite(human) & np.isfinite(judged)
    return human[known], judged[known]


LEVELS, DELTAS = slice(2), slice(2, 3)


def query_figures(scores: QueryScores) -> Figures:
    return _rank_figures(scores) | _mean_figures(_terms(scores).sum(axis=0))


def query_intervals(scores: QueryScores, rng: np.random.Generator) -> Intervals:
    """Ranking is slow, so a large draw is ranked in part, and the part's deviation shrunk to the whole's."""
    queries, terms, whole = len(scores.human), _terms(scores), _rank_figures(scores)
    shrink = np.sqrt(min(1, _RANKED_QUERIES / max(queries, 1)))

    def of_drawn(drawn: Indices) -> Figures:
        ranks = _rank_figures(QueryScores(*(side[drawn[:_RANKED_QUERIES]] for side in scores)))
        for name, value in ranks.items():
            ranks[name] = None if value is None or (own := whole[name]) is None else own + shrink * (value - own)
        return ranks | _mean_figures(np.bincount(drawn, minlength=queries) @ terms)

    return resample(of_drawn, whole | _mean_figures(terms.sum(axis=0)), queries, rng)


def _rank_figures(scores: QueryScores) -> Figures:
    human, judged = known_scores(scores, LEVELS)
    return {"kendall_tau": _kendall(human, judged, "b"), "spearman_rho": spearman(human, judged)}


def _terms(scores: QueryScores) -> Floats:
    """For each query, what `_mean_figures` needs the sums of."""
    known = np.isfinite(scores.human + scores.judged)
    human, judged = (np.where(known, side, 0).round(12) for side in scores)
    errors, paired = judged - human, known[:, 2]
    moved = paired * (human[:, 2] - (np.median(human[paired, 2]) if paired.any() else 0))
    lists = known[:, LEVELS].sum(axis=1), errors[:, LEVELS].sum(axis=1)
    return np.column_stack([*lists, paired, errors[:, 2], moved, moved**2, judged[:, 2], moved * judged[:, 2]])


def _mean_figures(sums: Floats) -> Figures:
    lists, error, deltas, paired_error, human, squares, judged, products = sums.tolist()
    spread = squares - human**2 / deltas if deltas else 0
    return {
        "query_error": error / lists if lists else None,
        "paired_error": paired_error / deltas if deltas else None,
        "slope": (products - human * judged / deltas) / spread if spread > max(ZERO * squares, ZERO**2) else None,
    }


def resample(
    figures: Callable[[Indices], Figures], whole: Figures, queries: int, rng: np.random.Generator
) -> Intervals:
    """95% intervals from drawing queries again. `figures` is given the numbers of the queries drawn.

    The percentile interval alone is too narrow for few queries, so it is joined with Student's on the same spread.
    """
    if queries < FEWEST_QUERIES:
        return {}
    times = int(np.clip(_RESAMPLED_QUERIES // queries, *_RESAMPLES))
    drawn = np.array([list(figures(rng.integers(queries, size=queries)).values()) for _ in range(times)], float)
    intervals = {}
    for (name, value), values in zip(whole.items(), drawn.T, strict=True):
        if value is None or np.isnan(values).mean() > 0.025:  # it then rests on three queries or so
            continue
        reach = stdtrit(queries - 1, 0.975) * np.nanstd(values) * np.sqrt(queries / (queries - 3))
        low, high = np.nanquantile(values, [0.025, 0.975])
        least, most = _RANGES.get(name, (-np.inf, np.inf))
        intervals[name] = float(max(min(low, value - reach), least)), float(min(max(high, value + reach), most))
    return intervals


def _kendall(human: ArrayLike, judged: ArrayLike, variant: str) -> float | None:
    if not (_varies(human) and _varies(judged)):
        return None
    if variant == "b" and np.size(human) <= _FEW_VALUES:
        ours, theirs = (np.sign(np.subtract.outer(side, side, dtype=float)).ravel() for side in (human, judged))
        return float(ours @ theirs / np.sqrt((ours @ ours) * (theirs @ theirs)))
    from scipy.stats import kendalltau

    return float(kendalltau(human, judged, variant=variant, method="asymptotic" if np.size(human) > 2 else "exact")[0])


def _varies(values: ArrayLike) -> bool:
    return np.size(values) > 1 and np.ptp(np.asarray(values)) > ZERO
