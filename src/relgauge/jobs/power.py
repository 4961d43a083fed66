"""How many queries, labels and minutes a wanted sensitivity takes, going by an earlier run."""

import math
from dataclasses import fields
from pathlib import Path
from typing import Annotated

import numpy as np

from relgauge.analysis.results import Comparison
from relgauge.analysis.run import open_run
from relgauge.common import options
from relgauge.common.errors import InputError
from relgauge.jobs import options as opt
from relgauge.models.devices import use_device
from relgauge.sampling.interests import INTERESTS_HELP, TOPICS_HELP, Interests
from relgauge.sampling.planning import candidate_dimensions, design_effects, labels_for, sensitivity
from relgauge.sampling.power import distinct_cost, false_positive_rate
from relgauge.sampling.results import Cost, Power
from relgauge.sampling.sizes import MAX_DRAWS, SizeCurve
from relgauge.stats.arrays import sum_by
from relgauge.stats.budget import exact_budget
from relgauge.stats.design import Design
from relgauge.tables.source import Source

_DEFAULT_MDE = "0.25%"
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
    seed: opt.Seed = 0,
    device: opt.Device = None,
    columns: opt.Columns = (),
) -> Power:
    """The smallest lift that a size detects 80% of the time, or the size for a lift, with its labels, time and cost."""
    options.not_both(mde=mde, size=size)
    prices_and_rates = (machine_price, human_price, human_rate, 1 if rate is None else rate)
    if not (all(0 <= number < math.inf for number in prices_and_rates) and all(prices_and_rates[2:])):
        raise InputError("rates must be above 0, and prices 0 or more")
    opened, seed = open_run(run), options.whole(seed, "--seed", 0)
    graded, experiment = opened.graded, opened.experiment
    rows = ~graded.rankings.absent[experiment.design.query]
    design = Design(*(getattr(experiment.design, field.name)[rows] for field in fields(Design)))
    curve = SizeCurve.of(opened, int(design.repeats.sum()))
    wanted = options.fraction(_DEFAULT_MDE if mde is None else mde, "--mde") if size is None else None
    size = curve.useful_size(wanted) if wanted else options.whole(size, "--size", 2, MAX_DRAWS)

    ratio, times = size / curve.drawn, sum_by(design.query, design.repeats, experiment.queries.height)
    labels, moved = (labels_for(opened, pairs, times, ratio) for pairs in (None, graded.rankings.moved_pairs))
    hours = labels / rate / 3600 if (rate := rate or opened.rate) else None
    delta, level = graded.measures.delta.point.value, graded.measures.level.point.value
    budgeted, dimensions = graded.draw is not None, {}
    if not budgeted:  # with a budget, a query's own values are mostly noise
        with use_device(device):
            found = candidate_dimensions(opened, segments, Interests.choose(interests, topics, columns), seed, columns)
        dimensions = {name: stratum[rows] for name, stratum in found.items()}
    aa_size = min(size, _AA_LARGEST)
    return Power(
        size=size,
        mde=curve.mde(size),
        wanted_mde=wanted,
        limit=curve.limit(wanted),
        queries=round(distinct_cost((times > 0).astype(float), times, ratio)),
        labels=labels,
        exact_budget=None if budgeted else min(exact_budget(moved), labels),
        minutes=None if hours is None else 60 * hours,
        budgeted=budgeted,
        run_size=curve.drawn,
        run_mde=opened.result["mde"],
        sensitivity=[] if budgeted else sensitivity(design, dimensions, level, delta, curve.found.control, size),
        design_effects=design_effects(design, dimensions, level, delta),
        costs=[
            Cost("people", labels, human_price, labels * human_price, 24 * labels / human_rate),
            *([Cost("judge", labels, hours * machine_price / labels, hours * machine_price, hours)] if hours else []),
        ],
        before_allowances="label_error" not in opened.result,
        aa_size=aa_size,
        aa_trials=_AA_TRIALS,
        aa_false_alarms=false_positive_rate(design, delta, aa_size, _AA_TRIALS, np.random.default_rng(seed)),
    )
