"""How many queries, labels and minutes a wanted sensitivity takes, going by an earlier run."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import fields
from itertools import combinations
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl

from relgauge.analysis.results import Comparison
from relgauge.analysis.run import Run, open_run
from relgauge.common import options
from relgauge.common.errors import InputError
from relgauge.experiment.experiment import indices
from relgauge.sampling.interests import INTERESTS_HELP, TOPICS_HELP, Interests
from relgauge.sampling.population import with_segments
from relgauge.sampling.power_result import Cost, DesignEffect, Power, Sensitivity
from relgauge.stats.arrays import Floats, Indices, sum_by
from relgauge.stats.budget import exact_budget
from relgauge.stats.design import Design
from relgauge.stats.power import Spread, distinct_cost, false_alarms, normal_mde, two_sample_mde
from relgauge.tables.queries import read_segments
from relgauge.tables.source import Source

_USUAL_MDE = 0.0025
_FEWEST_DRAWS = 30  # below this the normal approximation behind an MDE is poor
_MOST_DRAWS = 10**12
_AA_TRIALS, _AA_LARGEST = 1000, 5000


def power(
    run: Annotated[str | Path | Comparison, "a run with a change like the one that you want to measure"],
    *,
    mde: Annotated[str | float | None, "find the size that detects this lift (default: 0.25%)"] = None,
    size: Annotated[int | None, "find the lift that this many drawn queries detect"] = None,
    segments: Annotated[Source | None, "more ways to stratify, to compare with the run's own"] = None,
    interests: Annotated[Source | list[str] | None, INTERESTS_HELP] = None,
    topics: Annotated[int | None, TOPICS_HELP] = None,
    rate: Annotated[float | None, "the judge's pairs a second (default: as measured in the run)"] = None,
    machine_price: Annotated[float, "what an hour of this machine costs"] = 1.0,
    human_price: Annotated[float, "what one human label costs"] = 0.1,
    human_rate: Annotated[float, "human labels a day"] = 5000.0,
    seed: Annotated[int, "for the A/A check and the topics"] = 0,
    columns: Annotated[Sequence[str], "your names for columns, as ours=yours"] = (),
) -> Power:
    """The smallest lift that a size detects 80% of the time, or the size for a lift, with its labels, time and cost."""
    options.not_both(mde=mde, size=size)
    prices_and_rates = (machine_price, human_price, human_rate, 1 if rate is None else rate)
    if not (all(0 <= number < math.inf for number in prices_and_rates) and all(prices_and_rates[2:])):
        raise InputError("rates must be above 0, and prices 0 or more")
    opened, seed = open_run(run), options.whole(seed, "--seed", 0)
    result, graded, experiment = opened.result, opened.graded, opened.experiment
    if not result["mde"] or not result["se"]:
        why = "the changes do not vary" if result["control"] != 0 else "the control scores 0"
        raise InputError(f"in {opened.folder} {why}, so it says nothing of the size that other runs need")
    rows = ~graded.rankings.absent[experiment.design.query]
    design = Design(*(getattr(experiment.design, field.name)[rows] for field in fields(Design)))
    drawn, alpha = int(design.repeats.sum()), 1 - result["confidence"]
    found = graded.effect(alpha)
    if graded.draw is not None and experiment.weighting == "log":
        raise InputError(
            f"{opened.folder} spent a budget on a whole log, so its labels limit it and not its searches. "
            "`compare --mde` spends what a lift needs; to plan a sample, use a run with --sample or with no budget"
        )

    def mde_at(draws: int) -> float:
        return found.estimate.scaled(draws / drawn).detectable(alpha) / found.control

    if size is None:
        wanted = _USUAL_MDE if mde is None else options.fraction(mde, "--mde")
        size = bisect_left(range(_MOST_DRAWS + 1), True, _FEWEST_DRAWS, key=lambda draws: mde_at(draws) <= wanted)
        if size > _MOST_DRAWS:
            raise InputError(f"--mde {mde} would take more than {_MOST_DRAWS:,} draws")
    ratio = options.whole(size, "--size", 2, _MOST_DRAWS) / drawn
    times = sum_by(design.query, design.repeats, experiment.queries.height)
    labels, moved = (_labels(opened, pairs, times, ratio) for pairs in (None, graded.rankings.moved_pairs))
    rate = rate or opened.rate
    hours = labels / rate / 3600 if rate else None

    delta, level = graded.measures.delta.point.value, graded.measures.level.point.value
    budgeted = graded.draw is not None  # then a query's own values are mostly noise
    dimensions = (
        {} if budgeted else _dimensions(opened, segments, Interests.choose(interests, topics, columns), seed, columns)
    )
    dimensions = {name: stratum[rows] for name, stratum in dimensions.items()}
    aa_size = min(size, _AA_LARGEST)
    return Power(
        size=size,
        mde=mde_at(size),
        queries=round(distinct_cost((times > 0).astype(float), times, ratio)),
        labels=labels,
        exact_budget=None if budgeted else min(exact_budget(moved), labels),
        minutes=None if hours is None else 60 * hours,
        budgeted=budgeted,
        run_size=drawn,
        run_mde=result["mde"],
        sensitivity=[] if budgeted else _sensitivity(design, dimensions, level, delta, result["control"], size),
        design_effects=_design_effects(design, dimensions, level, delta),
        costs=[
            Cost("people", labels, human_price, labels * human_price, 24 * labels / human_rate),
            *([Cost("judge", labels, hours * machine_price / labels, hours * machine_price, hours)] if hours else []),
        ],
        aa_size=aa_size,
        aa_trials=_AA_TRIALS,
        aa_false_alarms=false_alarms(design, delta, aa_size, _AA_TRIALS, np.random.default_rng(seed)),
    )


def _labels(run: Run, pairs: np.ndarray | None, times: Floats, ratio: float) -> int:
    """A budget, and the lists of a personalised log, grow with the draws. Otherwise a query is labelled once."""
    pair_query = run.graded.rankings.pair_query
    costs = np.bincount(pair_query if pairs is None else pair_query[pairs], minlength=len(times)) * np.sign(times)
    if run.graded.draw is not None:
        return math.ceil(run.labels.height * ratio)
    return math.ceil(
        costs.sum() * ratio if run.experiment.personalised else distinct_cost(costs.astype(float), times, ratio)
    )


def _dimensions(
    run: Run, segments: Source | None, model: Interests | None, seed: int, columns: Sequence[str]
) -> dict[str, Indices]:
    experiment = run.experiment
    names = experiment.names[experiment.design.query]
    found = {values.name: values for values in experiment.segments}
    if segments is not None:
        joined = with_segments(names, read_segments(segments, columns=columns), check=True)
        found |= {values.name: values for values in joined.drop(names.columns)}
    if model:
        found["topic" if model.topics else "predicted interest"] = model.of(names["query"], seed)
    return {name: indices(values.rank("dense")) for name, values in found.items() if values.n_unique() > 1}


def _crossed(dimensions: Sequence[Indices]) -> Indices:
    return indices(pl.DataFrame(list(dimensions)).select(pl.struct(pl.all()).rank("dense")).to_series())


def _design_effects(design: Design, dimensions: dict[str, Indices], level: Floats, delta: Floats) -> list[DesignEffect]:
    ways = [way for count in (1, 2) for way in combinations(dimensions, count)] + [tuple(dimensions)] * (
        len(dimensions) > 2
    )
    plain_level, plain_delta = (Spread.of(design, design.stratum * 0, values).stratified() for values in (level, delta))
    effects = []
    for way in ways:
        stratum = _crossed([dimensions[name] for name in way])
        of_level, of_delta = (Spread.of(design, stratum, values) for values in (level, delta))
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


def _sensitivity(
    design: Design, dimensions: dict[str, Indices], level: Floats, delta: Floats, control: float, size: int
) -> list[Sensitivity]:
    """The paper's table 4: with the run's own strata and allocation, or else with those that `sample` would make."""
    usual = [dimensions[name] for name in ("market", "popularity", "interest") if name in dimensions]
    own = len(np.unique(design.stratum)) > 1
    stratum = design.stratum if own or not usual else _crossed(usual)
    simple = [Spread.of(design, stratum * 0, values).stratified() for values in (level, delta)]
    spreads = [Spread.of(design, stratum, values) for values in (level, delta)]
    draws = sum_by(np.unique(stratum, return_inverse=True)[1], design.repeats * (1 if own else design.weight), 0)
    allocation, drawn = draws / draws.sum(), int(design.repeats.sum())
    stratified = [spread.stratified(allocation) for spread in spreads]
    (unweighted_level, _), (unweighted_delta, bias) = (spread.unweighted(allocation) for spread in spreads)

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
