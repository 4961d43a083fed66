"""Each query's sDCG and change in sDCG, with lower and upper bounds where grades are missing."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from relgauge.stats.arrays import Floats, Mask, mean_by, sum_by, without_rounding
from relgauge.stats.budget import Draw
from relgauge.stats.estimator import Measure, Noise, QueryError
from relgauge.stats.metric import LOWEST_GRADE, LOWEST_SDCG, TOP_GRADE
from relgauge.stats.rankings import Rankings

_MIN_LEVEL_LABELS = 5  # sampled labels needed to estimate control's mean sDCG
_PRIOR_LISTS = 2  # the weight, in lists, of the pooled variance when it is averaged with a query's own


@dataclass(frozen=True)
class Bounded:
    """Lower bound, point estimate and upper bound, given the missing labels and lists. Verdicts use the bounds."""

    low: Measure
    point: Measure
    high: Measure


@dataclass(frozen=True)
class Measures:
    delta: Bounded
    level: Bounded  # control's sDCG
    ceiling: Measure  # control's sDCG if every result had the top grade
    level_guessed: bool = False  # too few labels were drawn to estimate `level`, so only its bounds are reliable

    def with_label_error(self, error: QueryError) -> "Measures":
        """The same measures, whose intervals for delta also allow for the labels' errors."""
        low, point, high = self.delta.low, replace(self.delta.point, label_error=error), self.delta.high
        low, high = (point if end is self.delta.point else replace(end, label_error=error) for end in (low, high))
        return replace(self, delta=Bounded(low, point, high))


@dataclass(frozen=True)
class ControlVariate:
    """Predicted grades that reduce the variance of a two-phase sample. They are known for its first phase, `draw`."""

    draw: Draw
    grades: Floats


def measure_all(rankings: Rankings, shares: Floats, grades: Floats) -> Measures:
    """The measures when a label was requested for every pair. `grades` is NaN for a pair that got none."""

    def total(weights: Floats) -> Callable[[Floats, Floats], Measure]:
        def measure(gaining: Floats, losing: Floats) -> Measure:
            own = gaining[rankings.pair]
            if losing is not gaining:
                own = np.where(weights > 0, own, losing[rankings.pair])
            return average_matches(
                rankings,
                shares,
                sum_by(rankings.match, weights * (own - LOWEST_GRADE), len(rankings.match_query)),
                None,
            )

        return measure

    return _bounded(rankings, grades, total(rankings.moves), total(rankings.control))


def measure_draw(
    rankings: Rankings, shares: Floats, draw: Draw, grades: Floats, predictor: ControlVariate | None = None
) -> Measures:
    """The measures when only the pairs of `draw` were labelled. An empty slot counts as `LOWEST_GRADE`."""
    level = draw.swaps.level
    asked = np.zeros(rankings.pairs, bool)
    asked[draw.pairs()] = True
    centre = _centre(draw, rankings, shares, grades)

    def total(part: Mask) -> Callable[[Floats, Floats], Measure]:
        return lambda gaining, losing: _horvitz_thompson(
            rankings, shares, draw, part, gaining, losing, centre, predictor
        )

    measures = _bounded(rankings, grades, total(~level), total(level), asked)
    uncertain = level & ((draw.probability < 1) | ~draw.drawn)
    if uncertain.any() and (uncertain & draw.drawn).sum() < _MIN_LEVEL_LABELS:
        return replace(measures, level=measure_all(rankings, shares, grades).level, level_guessed=True)
    return measures


def imputed_grades(rankings: Rankings, grades: Floats) -> Floats:
    """For the point estimate only: a missing grade is replaced by the mean of its query, or else of all queries."""
    known = ~np.isnan(grades)
    if known.all():
        return grades
    overall = grades[known].mean() if known.any() else (LOWEST_GRADE + TOP_GRADE) / 2
    means = mean_by(rankings.pair_query[known], grades[known] - overall, np.ones(known.sum()), rankings.queries)
    return np.where(known, grades, overall + means[rankings.pair_query])


def _bounded(
    rankings: Rankings,
    grades: Floats,
    delta: Callable[[Floats, Floats], Measure],
    level: Callable[[Floats, Floats], Measure],
    asked: Mask | bool = True,
) -> Measures:
    """The measures with their worst-case and best-case bounds.

    `delta` and `level` each sum the gains above the lowest grade. They take two arrays of grades: the first is used for
    pairs with a positive weight, and the second for those with a negative one.
    """
    imputed, missing = imputed_grades(rankings, grades), np.isnan(grades) & asked
    lowest, top = np.where(missing, LOWEST_GRADE, imputed), np.where(missing, TOP_GRADE, imputed)

    def bounds(total: Callable[[Floats, Floats], Measure], may_fall: Mask, may_rise: Mask, base: float) -> Bounded:
        point = total(imputed, imputed)
        low, high = (total(lowest, top), total(top, lowest)) if missing.any() else (point, point)
        # An absent list was counted as empty, and its sDCG may be anything up to 1.
        shifts = base - may_fall * (1 - LOWEST_SDCG), np.array(base), base + may_rise * (1 - LOWEST_SDCG)
        ends = zip((low, point, high), shifts, strict=True)
        return Bounded(*(replace(end, value=end.value + shift) if shift.any() else end for end, shift in ends))

    filled = sum_by(rankings.match_query[rankings.match], rankings.control, rankings.queries)
    return Measures(
        bounds(delta, rankings.lacks_control, rankings.lacks_treatment, 0.0),
        bounds(level, np.zeros(rankings.queries, bool), rankings.lacks_control, LOWEST_SDCG),
        Measure(LOWEST_SDCG + (TOP_GRADE - LOWEST_GRADE) * filled / rankings.query_matches),
    )


def _centre(draw: Draw, rankings: Rankings, shares: Floats, grades: Floats) -> float:
    """The mean grade. It is subtracted before weighting, so that the sample only has to estimate deviations from it."""
    rows = draw.drawn & draw.swaps.level & (draw.probability < 1)
    if rows.sum() < _MIN_LEVEL_LABELS:
        return float(imputed_grades(rankings, grades).mean()) if len(grades) else 0.0
    swaps = draw.swaps[rows]
    weights = (shares / rankings.query_matches)[rankings.match_query[swaps.match]] * swaps.mass / draw.probability[rows]
    return float(np.average(imputed_grades(rankings, grades)[swaps.gained], weights=weights))


def _horvitz_thompson(
    rankings: Rankings,
    shares: Floats,
    draw: Draw,
    part: Mask,
    gaining: Floats,
    losing: Floats,
    centre: float,
    predictor: ControlVariate | None,
) -> Measure:
    """The Horvitz-Thompson total of the swaps in `part`.

    With a control variate this is the two-phase difference estimator: the predicted total, plus an estimate of the
    residuals' total.
    """
    matches = len(rankings.match_query)
    swaps, drawn, probability = draw.swaps[part], draw.drawn[part], draw.probability[part]
    reachable, first_probability = (
        (predictor.draw.drawn[part], predictor.draw.probability[part]) if predictor else (True, 1.0)
    )
    values = sum_by(
        swaps.match, swaps.mass * swaps.differences(np.full(rankings.pairs, centre - LOWEST_GRADE)), matches
    )
    first_weight = swaps.mass / first_probability
    predicted = np.zeros(len(swaps))
    if predictor:
        predicted = swaps.differences(predictor.grades - centre) * reachable
        values += sum_by(swaps.match, first_weight * predicted, matches)

    seen = swaps[drawn]
    observed = seen.differences(gaining - centre, losing - centre)
    residuals = observed - predicted[drawn]
    weight, first, second = (
        first_weight[drawn],
        np.broadcast_to(first_probability, drawn.shape)[drawn],
        probability[drawn],
    )
    term = weight * residuals / second
    values += sum_by(seen.match, term, matches)

    variance = (1 - second) * term**2 + (1 - first) * (weight * observed) ** 2 / second
    overall = first_probability * np.where(reachable, probability, 1)
    step = np.zeros(matches)
    np.maximum.at(step, swaps.match, np.where(overall < 1, swaps.mass / overall, 0))
    largest_error = np.where(drawn, 1 / overall - 1, 1) * swaps.mass * TOP_GRADE
    noise = Noise(
        variance=sum_by(seen.match, variance, matches),
        third_moment=sum_by(seen.match, (1 - second) * (1 - 2 * second) * term**3, matches),
        df_term=sum_by(seen.match, variance**2 / 2, matches),
        step=step,
        largest_error=sum_by(swaps.match, largest_error, matches),
        list_step=np.zeros((2, matches)),
    )
    return average_matches(rankings, shares, values, noise)


def average_matches(rankings: Rankings, shares: Floats, values: Floats, noise: Noise | None) -> Measure:
    """Each query's mean over its matches. With personalised arms, the variance between its lists joins the noise."""
    matches, query = rankings.query_matches, rankings.match_query

    def averaged(per_match: Floats, power: int = 1) -> Floats:
        return sum_by(query, per_match, rankings.queries) / matches.astype(float) ** power

    value = without_rounding(averaged(values))
    if noise:
        step = np.zeros(rankings.queries)
        np.maximum.at(step, query, noise.step)
        noise = Noise(
            averaged(noise.variance, 2),
            averaged(noise.third_moment, 3),
            averaged(noise.df_term, 4),
            step / matches,
            averaged(noise.largest_error),
            np.zeros((2, rankings.queries)),
        )
    if rankings.lists is None:
        return Measure(value, noise)

    noise = noise or Noise(*np.zeros((6, rankings.queries)))
    df, deviations = matches - 1, values - value[query]
    list_step = np.divide(1, rankings.lists, out=np.zeros(rankings.lists.shape), where=rankings.lists > 0)
    relative = matches * list_step.sum(axis=0)  # the variance of one of a query's matches, over that of one list
    squares = sum_by(query, deviations**2, rankings.queries) - df * matches * noise.variance
    if df.any():
        weights = shares / matches
        pooled = max(float(weights @ squares / (weights @ (df * relative))), 0)
    else:  # No query has two matches, so all variance between queries is cautiously taken to be between lists.
        present = ~rankings.absent
        spread = np.var(value[present]) - noise.variance[present].mean() if present.any() else 0
        pooled = max(spread, 0) / relative.mean()
    variance = (np.maximum(squares, 0) + _PRIOR_LISTS * pooled * relative) / (df + _PRIOR_LISTS) / matches
    df_term = variance**2 / (df + _PRIOR_LISTS)
    cubes = sum_by(query, deviations**3, rankings.queries) / (matches * np.maximum(df * (df - 1), 1))
    return Measure(
        value,
        replace(
            noise,
            variance=noise.variance + variance,
            third_moment=np.where(df > 1, cubes, noise.third_moment),
            df_term=noise.df_term + df_term,
            list_step=np.where(rankings.absent, 0.0, list_step),
        ),
    )
