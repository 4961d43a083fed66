"""Plan another sample from a run: the labels that it needs, and what stratifying would gain."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import polars as pl

from relgauge.analysis.run import Run
from relgauge.experiment.experiment import indices
from relgauge.sampling.interests import Interests
from relgauge.sampling.population import with_segments
from relgauge.sampling.power import StratumMoments, distinct_cost, normal_mde, two_sample_mde
from relgauge.sampling.results import DesignEffect, Sensitivity
from relgauge.stats.arrays import Floats, Indices, sum_by
from relgauge.stats.design import Design
from relgauge.tables.queries import read_segments
from relgauge.tables.source import Source


def labels_for(run: Run, pairs: np.ndarray | None, times: Floats, ratio: float) -> int:
    """The labels for `ratio` times as many draws. A repeated query costs nothing, unless its lists are personalised."""
    pair_query = run.graded.rankings.pair_query
    costs = np.bincount(pair_query if pairs is None else pair_query[pairs], minlength=len(times)) * np.sign(times)
    if run.graded.draw is not None:
        return math.ceil(run.labels.height * ratio)
    return math.ceil(
        costs.sum() * ratio if run.experiment.personalised else distinct_cost(costs.astype(float), times, ratio)
    )


def candidate_dimensions(
    run: Run, segments: Source | None, model: Interests | None, seed: int, columns: Sequence[str]
) -> dict[str, Indices]:
    experiment = run.experiment
    names = experiment.names[experiment.design.query]
    found = {values.name: values for values in experiment.segments}
    if segments is not None:
        joined = with_segments(names, read_segments(segments, columns=columns))
        found |= {values.name: values for values in joined.drop(names.columns)}
    if model:
        found["topic" if model.topics else "predicted interest"] = model.of(names["query"], seed)
    return {name: indices(values.rank("dense")) for name, values in found.items() if values.n_unique() > 1}


def _crossed(dimensions: Sequence[Indices]) -> Indices:
    return indices(pl.DataFrame(list(dimensions)).select(pl.struct(pl.all()).rank("dense")).to_series())


def design_effects(design: Design, dimensions: dict[str, Indices], level: Floats, delta: Floats) -> list[DesignEffect]:
    ways = [way for count in (1, 2) for way in combinations(dimensions, count)] + [tuple(dimensions)] * (
        len(dimensions) > 2
    )
    plain_level, plain_delta = (
        StratumMoments.of(design, design.stratum * 0, values).stratified() for values in (level, delta)
    )
    effects = []
    for way in ways:
        stratum = _crossed([dimensions[name] for name in way])
        of_level, of_delta = (StratumMoments.of(design, stratum, values) for values in (level, delta))
        effects.append(
            DesignEffect(
                by=list(way),
                strata=len(of_delta.shares),
                level=of_level.stratified() / plain_level if plain_level else 1.0,
                paired=of_delta.stratified() / plain_delta,
                paired_neyman=of_delta.neyman() / plain_delta,
            )
        )
    return sorted(effects, key=lambda effect: effect.paired_neyman)


def sensitivity(
    design: Design, dimensions: dict[str, Indices], level: Floats, delta: Floats, control: float, size: int
) -> list[Sensitivity]:
    """The paper's table 4: with the run's own strata and allocation, or else with those that `sample` would make."""
    usual = [dimensions[name] for name in ("market", "popularity", "interest") if name in dimensions]
    own = len(np.unique(design.stratum)) > 1
    stratum = design.stratum if own or not usual else _crossed(usual)
    simple = [StratumMoments.of(design, stratum * 0, values).stratified() for values in (level, delta)]
    sds = [StratumMoments.of(design, stratum, values) for values in (level, delta)]
    draws = sum_by(np.unique(stratum, return_inverse=True)[1], design.repeats * (1 if own else design.weight), 0)
    allocation, drawn = draws / draws.sum(), int(design.repeats.sum())
    stratified = [spread.stratified(allocation) for spread in sds]
    (unweighted_level, _), (unweighted_delta, bias) = (spread.unweighted(allocation) for spread in sds)

    def row(sample: str, estimator: str, n: int, variances: list[float], bias: float = 0.0) -> Sensitivity:
        return Sensitivity(
            sample=sample,
            estimator=estimator,
            size=n,
            sigma=math.sqrt(variances[0]),
            reduction=1 - math.sqrt(variances[0] / simple[0]) if simple[0] else 0.0,
            two_sample_mde=two_sample_mde(variances[0], n, control),
            paired_sigma=math.sqrt(variances[1]),
            mde=normal_mde(variances[1], n, control),
            bias=bias / control,
        )

    if len(allocation) == 1:
        return [row("simple", "simple", n, simple) for n in dict.fromkeys((drawn, size))]
    return [
        row("simple", "simple", drawn, simple),
        row("stratified", "stratified", drawn, stratified),
        row("stratified", "simple", size, [unweighted_level, unweighted_delta], bias),
        row("stratified", "stratified", size, stratified),
    ]
