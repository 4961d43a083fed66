"""The leaderboard of a comparison. It is made from each treatment's change, so it needs no further label."""

from collections.abc import Sequence
from dataclasses import fields, replace
from statistics import fmean

import numpy as np
import polars as pl

from relgauge.analysis.evaluation.ranking import rank_arms
from relgauge.analysis.evaluation.results import Standing
from relgauge.analysis.evaluation.scorer import one_match_a_query, subtract
from relgauge.analysis.evaluation.sentences import who_leads
from relgauge.analysis.results import Comparison, TreatmentStanding
from relgauge.experiment.alignment import query_keys
from relgauge.experiment.experiment import indices
from relgauge.labelling.budget import Graded
from relgauge.labelling.treatments import Labelled
from relgauge.stats.arrays import ZERO, Indices, sum_by
from relgauge.stats.estimator import Measure, Noise, QueryError
from relgauge.stats.label_error import LabelError
from relgauge.stats.leaderboard import lead_p_value
from relgauge.stats.metric import LOWEST_SDCG


def rank_treatments(results: Sequence[Comparison], labelled: Sequence[Labelled]) -> list[TreatmentStanding]:
    """The control and the treatments by sDCG, best first. With a blind or unfit judge, all are in the best group."""
    first, trusted = results[0], not any(result.unreliable for result in results)
    # --until verdict leaves only a share of alpha for its last look at the labels.
    alpha_shares = [1.0, *(one.alpha / (1 - first.confidence) for one in labelled)]
    graded = [None, *(one.graded for one in labelled)]

    def p_value(leader: int, other: int) -> float:
        p = _test_lead(graded[leader], graded[other], first.coverage.absent == "skip") if trusted else 1.0
        return min(p / min(alpha_shares[leader], alpha_shares[other]), 1.0)

    names, deltas = [first.control_name, *(r.name for r in results)], [0.0, *(r.delta for r in results)]
    return [_standing(standing, results, arm) for arm, standing in rank_arms(names, deltas, p_value).items()]


def leaderboard_headline(leaderboard: Sequence[Standing], results: Sequence[Comparison]) -> str:
    first, passed = results[0], sum(result.passed for result in results)
    unreliable = next((result.unreliable for result in results if result.unreliable), None)
    leader = f"{unreliable} So no arm is ruled out." if unreliable else who_leads(leaderboard, f"sDCG@{first.k}")
    return f"{passed} of {len(results)} treatments passed against {first.control_name}. {leader}"


def _standing(standing: Standing, results: Sequence[Comparison], arm: int) -> TreatmentStanding:
    # Each comparison has its own estimate of control's sDCG. Using a single one keeps the scores in order of rank.
    known = [result for result in results if result.control is not None]
    exact = [result for result in known if not result.level_estimated]
    level = exact[0].control if exact else fmean(result.control or 0 for result in known) if known else None
    if not arm:
        return TreatmentStanding(**vars(standing), sdcg=level, exact=bool(exact))
    own = results[arm - 1]
    figures = {name: getattr(own, name) for name in ("lift", "lift_low", "lift_high", "verdict", "passed")}
    if not own.level_estimated and not own.per_query["treatment"].has_nulls():
        return TreatmentStanding(**vars(standing), sdcg=own.treatment, exact=True, **figures)
    sdcg = None if level is None or own.lift is None else min(max(level + own.delta, LOWEST_SDCG), 1.0)
    return TreatmentStanding(**vars(standing), sdcg=sdcg, exact=False, **figures)


def _test_lead(leader: Graded | None, other: Graded | None, skips_absent: bool) -> float:
    """None stands for the control."""
    if leader and other:
        return _between_treatments(leader, other, skips_absent)
    if leader:
        return lead_p_value(leader.experiment.design.domain(), leader.measures.delta.low)
    assert other
    largest = other.measures.delta.high
    lead = subtract(Measure(np.zeros(len(largest.value))), largest)
    return lead_p_value(other.experiment.design.domain(), replace(lead, label_error=largest.label_error))


def _between_treatments(leader: Graded, other: Graded, skips_absent: bool) -> float:
    """Their difference is the difference of their changes, on the queries that both experiments have."""
    own, theirs = leader.experiment, other.experiment
    if (keys := query_keys(own.keys)) != theirs.keys.columns:
        return 1.0
    found = own.keys.join(theirs.keys.with_row_index(), on=keys, how="left", nulls_equal=True, maintain_order="left")
    shared, their_query = found["index"].is_not_null().to_numpy(), indices(found["index"].fill_null(0))
    if not shared.any():
        return 1.0
    lead = subtract(leader.measures.delta.low, _for_queries(other.measures.delta.high, their_query))
    unshared = own.shares[~shared].sum() + 1 - theirs.shares[their_query[shared]].sum()
    if unshared > 1e-9 and not skips_absent:  # A query that only one experiment has may go either way.
        lead = replace(lead, value=lead.value - unshared / max(1 - unshared, ZERO))
    own_query = np.full(theirs.queries.height, -1)
    own_query[their_query[shared]] = np.flatnonzero(shared)
    lead = replace(lead, label_error=_label_error(leader, other, own_query))
    return lead_p_value(own.design.domain(shared[own.design.query]), lead)


def _for_queries(measure: Measure, queries: Indices) -> Measure:
    noise = measure.noise and Noise(*(getattr(measure.noise, part.name)[..., queries] for part in fields(Noise)))
    return Measure(measure.value[queries], noise)


def _label_error(leader: Graded, other: Graded, own_query: Indices) -> QueryError | None:
    """Only the results that the two treatments rank differently count, however far both are from the control."""
    if leader.label_error is None or other.label_error is None:
        return None

    def moved(graded: Graded, error: LabelError, query: Indices, sign: int) -> pl.DataFrame:
        rankings = graded.rankings
        weight = sum_by(rankings.pair, rankings.moves, rankings.pairs) / rankings.query_matches[rankings.pair_query]
        errors = {name: values for name, values in vars(error).items() if values is not None}
        table = graded.experiment.pairs.select("item_id", query=query, weight=sign * weight, **errors)
        return table.filter(pl.col("weight") != 0, pl.col("query") >= 0)

    own = moved(leader, leader.label_error, leader.experiment.pair_query, 1)
    theirs = moved(other, other.label_error, own_query[other.experiment.pair_query], -1)
    pairs = pl.concat([own, theirs]).group_by("query", "item_id", maintain_order=True)
    net = pairs.agg(pl.sum("weight"), pl.exclude("weight").max())
    error = LabelError(**{column.name: column.to_numpy() for column in net.drop("query", "item_id", "weight")})
    return error.of_sum(one_match_a_query(indices(net["query"]), leader.rankings.absent), net["weight"].to_numpy())
