"""How well a judge's labels agree with people's, with bootstrap confidence intervals that resample queries.

Most figures are functions of sums over queries. So each query is reduced to one row of sums, and a whole bootstrap is
one matrix product. Inside this module an undefined figure is NaN; callers get None.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # loads scipy.special on first use
from numpy.typing import ArrayLike

from relgauge.stats.arrays import ZERO, Floats, Indices, sum_by

MIN_QUERIES = 10  # with fewer, a bootstrap gives no usable interval
_RESAMPLES = 1000
_MAX_BLOCKS = 500  # more queries than this are resampled in random blocks
_RANK_RESAMPLES, _MAX_RANKED_QUERIES = 400, 200
_FEW_VALUES = 256  # up to here, searching for each value is quicker than sorting them all
_SHARES = ("accuracy", "within_one", "irrelevant_recall", "irrelevant_precision")
_CORRELATIONS = ("qwk", "within_correlation", "kendall_tau", "spearman_rho")
_RANGES = dict.fromkeys(_SHARES, (0.0, 1.0)) | dict.fromkeys(_CORRELATIONS, (-1.0, 1.0)) | {"rmse": (0.0, np.inf)}

Figures = dict[str, float | None]
Intervals = dict[str, tuple[float, float]]
Statistics = Callable[[Floats], dict[str, Floats]]
"""From sums (the last axis) to figures by name."""


class Ratings(NamedTuple):
    """For each pair: a grade from 1 to 5, and its level on people's scale, counted from 0."""

    grade: Floats
    level: Indices

    def of(self, rows: np.ndarray) -> "Ratings":
        return Ratings(self.grade[rows], self.level[rows])


def confusions(query: Indices, human: Indices, judged: Indices, levels: int) -> Floats:
    """Counts of pairs, indexed by query, people's level and the judge's level."""
    cells = np.bincount((query * levels + human) * levels + judged, minlength=(query.max(initial=0) + 1) * levels**2)
    return cells.reshape(-1, levels, levels).astype(float)


def pair_sums(query: Indices, human: Ratings, judged: Ratings, levels: int, queries: int) -> Floats:
    """A row for each query, which `pair_statistics` takes. The first column counts its pairs."""
    cells = confusions(query, human.level, judged.level, levels).reshape(-1, levels**2)
    of_levels = np.pad(cells, ((0, queries - len(cells)), (0, 0))) @ _level_terms(levels)
    pairs = of_levels[:, 0]
    x, y = (side.grade - (sum_by(query, side.grade, queries) / np.maximum(pairs, 1))[query] for side in (judged, human))
    terms = ((judged.grade - human.grade) ** 2, x * x, x * y, y * y)
    return np.column_stack([of_levels, *(sum_by(query, term, queries) for term in terms), np.maximum(pairs - 1, 0)])


def pair_statistics(sums: Floats) -> dict[str, Floats]:
    """The figures named `within` compare results of the same query, as a comparison of two rankers does."""
    squared_error, xx, xy, yy, df = np.moveaxis(sums[..., -5:], -1, 0)
    # A judge that gives all of a query's results one grade explains nothing, which is a slope of 0.
    slope = np.where(yy > ZERO, np.nan_to_num(_ratio(xy, xx * (xx > ZERO))), np.nan)
    return _level_statistics(sums[..., :-5]) | {
        "rmse": np.sqrt(_ratio(squared_error, sums[..., 0])),
        "within_correlation": (slope * np.sqrt(_ratio(xx, yy))).clip(-1, 1),
        "within_slope": slope,
        "residual_sd": np.sqrt(_ratio(np.maximum(yy - slope * xy, 0), df - 1)),
    }


def _level_terms(levels: int) -> Floats:
    """What one pair in each cell of the confusion matrix adds to the sums."""
    human, judged = np.indices((levels, levels)).reshape(2, -1)
    gap, lowest = abs(human - judged), (human == 0, judged == 0, human + judged == 0)
    return np.column_stack([gap >= 0, gap == 0, gap <= 1, human, judged, human**2, judged**2, gap**2, *lowest]) * 1.0


def _level_statistics(sums: Floats) -> dict[str, Floats]:
    pairs, exact, near, *moments, irrelevant, flagged, caught = np.moveaxis(sums, -1, 0)
    return {
        "accuracy": _ratio(exact, pairs),
        "within_one": _ratio(near, pairs),
        "qwk": _qwk(*(_ratio(moment, pairs) for moment in moments)),
        "irrelevant_recall": _ratio(caught, irrelevant),
        "irrelevant_precision": _ratio(caught, flagged),
    }


def _qwk(human: Floats, judged: Floats, human_square: Floats, judged_square: Floats, gap_square: Floats) -> Floats:
    """From means. It is undefined if people gave one label throughout, since every judge would then score 0."""
    by_chance = human_square + judged_square - 2 * human * judged
    return np.where(human_square - human**2 > ZERO, 1 - _ratio(gap_square, by_chance), np.nan)


def qwk(human: ArrayLike, judged: ArrayLike) -> float | None:
    """Cohen's kappa with quadratic weights."""
    human, judged = np.asarray(human, float), np.asarray(judged, float)
    terms = np.array([human, judged, human**2, judged**2, (human - judged) ** 2])
    return float(_qwk(*terms.mean(axis=1))) if _varies(human) else None


def pair_figures(confusion: Floats) -> Figures:
    """accuracy, within_one and qwk of one confusion matrix."""
    figures = _defined(_level_statistics(confusion.ravel() @ _level_terms(len(confusion))))
    return {name: figures[name] for name in ("accuracy", "within_one", "qwk")}


def among_raters(votes: Floats) -> Floats:
    """The confusion of one rater with another, from [pairs, levels] counts of ratings. Each pair counts once."""
    raters = votes.sum(axis=1)
    weighted = votes[raters > 1] / (raters * (raters - 1))[raters > 1, None]
    return weighted.T @ votes[raters > 1] - np.diag(weighted.sum(axis=0))


def list_sums(human: Floats, judged: Floats) -> Floats:
    """A row for each query, from its sDCG in control, its sDCG in treatment and their delta (NaN where unknown)."""
    known = np.isfinite(human + judged)
    human, judged = (np.where(known, side, 0).round(12) for side in (human, judged))
    errors, paired = judged - human, known[:, 2]
    centred = paired * (human[:, 2] - (np.median(human[paired, 2]) if paired.any() else 0))
    lists = known[:, :2].sum(axis=1), errors[:, :2].sum(axis=1)
    return np.column_stack([*lists, paired, errors[:, 2], centred, centred**2, judged[:, 2], centred * judged[:, 2]])


def list_statistics(sums: Floats) -> dict[str, Floats]:
    lists, error, deltas, paired_error, human, squares, judged, products = np.moveaxis(sums, -1, 0)
    variation = squares - _ratio(human**2, deltas)
    return {
        "query_error": _ratio(error, lists),
        "paired_error": _ratio(paired_error, deltas),
        "slope": _ratio(products - _ratio(human * judged, deltas), variation * (variation > ZERO * squares)),
    }


def bootstrap(statistics: Statistics, sums: Floats, rng: np.random.Generator) -> tuple[Figures, Intervals]:
    """The figures of all the rows of `sums` together, and their 95% confidence intervals."""
    whole = _defined(statistics(sums.sum(axis=0)))
    if len(sums) < MIN_QUERIES:
        return whole, {}
    if len(sums) > _MAX_BLOCKS:
        block = rng.permutation(len(sums)) % _MAX_BLOCKS
        sums = np.column_stack([sum_by(block, column, _MAX_BLOCKS) for column in sums.T])
    return whole, _intervals(whole, statistics(_times_drawn(len(sums), _RESAMPLES, rng) @ sums), len(sums))


def bootstrap_ranks(human: Floats, judged: Floats, rng: np.random.Generator) -> tuple[Figures, Intervals]:
    """Kendall's tau-b and Spearman's rho of [query, list] scores, with intervals. NaN is an unknown score.

    Many queries are resampled through a random subset, whose deviations are scaled down to the size of the whole.
    """
    query, known = np.indices(human.shape)[:1].reshape(human.shape), np.isfinite(human + judged)
    query, human, judged, queries = query[known], human[known].round(12), judged[known].round(12), len(human)
    whole = {name: value for name, value in rank_correlations(human, judged).items() if name != "tau_c"}
    if queries < MIN_QUERIES or whole["kendall_tau"] is None:
        return whole, {}
    size, query = min(queries, _MAX_RANKED_QUERIES), rng.permutation(queries)[query]
    subset = query < size
    weights = np.vstack([np.ones(size), _times_drawn(size, _RANK_RESAMPLES, rng)])[:, query[subset]]
    resampled = {
        name: (whole[name] or 0.0) + (values[1:] - values[0]) * np.sqrt(size / queries)
        for name, values in _weighted_rank_statistics(human[subset], judged[subset], weights).items()
    }
    return whole, _intervals(whole, resampled, queries)


def _weighted_rank_statistics(human: Floats, judged: Floats, weights: Floats) -> dict[str, Floats]:
    """Both correlations for each row of `weights`, which says how often each value is counted."""
    signs = [np.sign(np.subtract.outer(side, side)).astype(np.float32) for side in (human, judged)]
    weights = weights.astype(np.float32)
    ranks = [weights @ sign for sign in signs]
    products = (0, 1), (0, 0), (1, 1)
    tau = [((weights @ (signs[one] * signs[other])) * weights).sum(axis=1) for one, other in products]
    rho = [(weights * ranks[one] * ranks[other]).sum(axis=1) for one, other in products]
    return {name: _ratio(xy, np.sqrt(xx * yy)) for name, (xy, xx, yy) in (("kendall_tau", tau), ("spearman_rho", rho))}


def _times_drawn(rows: int, resamples: int, rng: np.random.Generator) -> Floats:
    drawn = rng.integers(rows, size=(resamples, rows)) + rows * np.arange(resamples)[:, None]
    return np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)


def _intervals(whole: Figures, resampled: dict[str, Floats], rows: int) -> Intervals:
    """The percentile interval is too narrow for few queries, so it is widened to cover Student's interval as well."""
    intervals = {}
    for name, value in whole.items():
        values = resampled[name][np.isfinite(resampled[name])]
        if value is None or len(values) < 0.975 * len(resampled[name]):  # too many resamples leave it undefined
            continue
        half_width = scipy.special.stdtrit(rows - 1, 0.975) * values.std() * np.sqrt(rows / (rows - 3))
        low, high = np.quantile(values, [0.025, 0.975])
        ends = np.clip([min(low, value - half_width), max(high, value + half_width)], *_RANGES.get(name, (None, None)))
        intervals[name] = float(ends[0]), float(ends[1])
    return intervals


def rank_correlations(human: ArrayLike, judged: ArrayLike) -> Figures:
    """Kendall's tau-b, Stuart's tau-c (for a few levels against a fine score) and Spearman's rho.

    With ties this is several times quicker than SciPy, because equal rows are counted once, with a weight.
    """
    if not (_varies(human) and _varies(judged)):
        return dict.fromkeys(("kendall_tau", "tau_c", "spearman_rho"))
    (x, x_sizes), (y, y_sizes) = _dense_ranks(human), _dense_ranks(judged)
    cells, counts = np.unique(y * len(x_sizes) + x, return_counts=True)
    (y, x), weights = np.divmod(cells, len(x_sizes)), counts.astype(float)
    n, classes = weights.sum(), min(len(x_sizes), len(y_sizes))
    x_untied, y_untied, untied = ((n * n - sizes @ sizes) / 2 for sizes in (x_sizes, y_sizes, weights))
    balance = x_untied + y_untied - untied - 2 * _inversions(x, weights)  # concordant minus discordant pairs
    x_ranks, y_ranks = (sizes.cumsum() - (sizes + n) / 2 for sizes in (x_sizes, y_sizes))
    rho = weights @ (x_ranks[x] * y_ranks[y]) / np.sqrt((x_sizes @ x_ranks**2) * (y_sizes @ y_ranks**2))
    return {
        "kendall_tau": float(balance / np.sqrt(x_untied * y_untied)),
        "tau_c": float(2 * balance * classes / (n * n * (classes - 1))),
        "spearman_rho": float(np.clip(rho, -1, 1)),
    }


def tau_c(human: ArrayLike, judged: ArrayLike) -> float | None:
    return rank_correlations(human, judged)["tau_c"]


def _dense_ranks(values: ArrayLike) -> tuple[Indices, Floats]:
    """Each value's place among the distinct values, and how often each of those occurs."""
    distinct, sizes = np.unique(values, return_counts=True)
    few = len(distinct) <= _FEW_VALUES
    return distinct.searchsorted(values) if few else np.unique(values, return_inverse=True)[1], sizes.astype(float)


def _inversions(values: Indices, weights: Floats) -> float:
    """The weighted count of pairs whose larger value comes first, each at the highest bit in which the two differ."""
    total = 0.0
    for bit in reversed(range(int(values.max()).bit_length())):
        is_set, starts_group = (values >> bit) & 1 == 1, np.diff(values >> (bit + 1), prepend=-1) != 0
        set_before = np.cumsum(weights * is_set) - weights * is_set
        total += (weights * ~is_set) @ (set_before - np.maximum.accumulate(set_before * starts_group))
        order = np.argsort(is_set, kind="stable")  # so values with the same higher bits stay together, in order
        values, weights = values[order], weights[order]
    return float(total)


def _ratio(numerator: Floats, denominator: Floats) -> Floats:
    return numerator / np.where(denominator > ZERO**2, denominator, np.nan)


def _defined(figures: dict[str, Floats]) -> Figures:
    return {name: float(value) if np.isfinite(value) else None for name, value in figures.items()}


def _varies(values: ArrayLike) -> bool:
    return np.size(values) > 1 and np.ptp(np.asarray(values)) > ZERO
