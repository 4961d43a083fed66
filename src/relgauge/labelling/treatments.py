"""Labelling each treatment of a comparison, or estimating what that would cost."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from relgauge.common import options
from relgauge.common.command_line import CommandLine
from relgauge.common.errors import InputError
from relgauge.experiment.experiment import AlignedArms, Experiment, indices
from relgauge.experiment.inputs import Treatment
from relgauge.labelling.blindness import PROBES, BlindnessCheck
from relgauge.labelling.budget import BudgetSampler, Graded
from relgauge.labelling.dry_run import DryRun
from relgauge.labelling.error_model import ErrorModel
from relgauge.labelling.graders import LabelCache, MixedGrader
from relgauge.labelling.sources import LabelSource
from relgauge.stats.arrays import Floats, Indices
from relgauge.stats.estimator import ALPHA


@dataclass(frozen=True)
class ComparisonSettings:
    """What the treatments of one comparison share."""

    margin: float  # the non-inferiority margin
    budget: int | None
    mde: float | None
    until_verdict: bool
    seed: int
    command: CommandLine
    alpha: float = ALPHA

    @classmethod
    def checked(
        cls,
        *,
        margin: str | float,
        budget: int | None,
        mde: str | float | None,
        until: str | None,
        seed: int,
        command: CommandLine,
    ) -> ComparisonSettings:
        options.not_both(budget=budget, mde=mde)
        options.not_both(until=until, mde=mde)
        if until not in (None, "verdict"):
            raise InputError(f"--until takes verdict, not {until!r}")
        return cls(
            margin=options.fraction(margin, "--margin", zero=True),
            budget=None if budget is None else options.whole(budget, "--budget", 1),
            mde=None if mde is None else options.fraction(mde, "--mde"),
            until_verdict=until is not None,
            seed=options.whole(seed, "--seed", 0),
            command=command,
        )

    def for_treatments(self, treatments: int) -> ComparisonSettings:
        """With the Bonferroni correction, so that the intervals of all treatments hold at once."""
        return replace(self, alpha=ALPHA / treatments)


@dataclass(frozen=True)
class Labelled:
    """An experiment whose labelling has finished."""

    graded: Graded  # with calibrated grades and the labels' errors
    raw_grades: Floats
    labels: pl.DataFrame  # a row for each pair that was asked for, as `LabelCache.table` gives it
    errors: ErrorModel
    alpha: float  # less than the comparison's, if earlier looks spent some
    stopped_early: bool
    blindness: BlindnessCheck | None
    unreliable: str | None  # why no change can pass on these labels: the judge is blind, or failed its validation


def label_treatments(
    treatments: Sequence[Treatment], source: LabelSource, settings: ComparisonSettings
) -> list[Labelled]:
    if labeller := source.labeller:
        labeller.expect(pl.concat(treatment.experiment.pairs for treatment in treatments))
        if not (settings.until_verdict or settings.budget or settings.mde):
            labeller.advice_if_slow = (
                "This will take a while. With --until verdict, labelling stops as soon as the verdict is settled. "
                "You can stop now and add it: the labels so far are stored."
            )
    return [_label(one.experiment, source, settings.for_treatments(len(treatments))) for one in treatments]


def estimate_cost(treatments: Sequence[Treatment], source: LabelSource, settings: ComparisonSettings) -> DryRun:
    """For --dry-run. With --mde or --until verdict, this is the most that the run could need."""
    wanted, stops_itself = [], bool(settings.until_verdict or settings.mde)
    for experiment in (treatment.experiment for treatment in treatments):
        cache = LabelCache(0, source.grader(experiment), use=source.use, unlabelled="bound")
        sampler = BudgetSampler(experiment, cache, generators(settings.seed)[0])
        budget = sampler.most_labels(settings.budget) if stops_itself else settings.budget
        wanted.append((experiment, sampler.pairs(sampler.draw(budget) if budget else None)))
    found = estimate_labelling(wanted, source, settings.seed)
    notes = ["These are upper bounds: the run stops as soon as it has enough labels."] * stops_itself
    return replace(found, notes=[*found.notes, *notes])


def estimate_labelling(wanted: Sequence[tuple[AlignedArms, Indices]], source: LabelSource, seed: int) -> DryRun:
    """What the judge would do for these pairs of these arms, with its calibration and the check for blindness."""
    if source.labeller is None:
        raise InputError("--dry-run estimates a judge's work, and this run's labels all come from tables")
    named = []
    for arms, pairs in wanted:
        if isinstance(grader := source.grader(arms), MixedGrader):
            pairs = np.union1d(pairs[~grader.has_human_label[pairs]], grader.calibration_pairs(generators(seed)[2]))
        named.append(arms.named_pairs(pairs))
    table = pl.concat(named).unique(maintain_order=True)
    found = source.labeller.dry_run(table, extra_labels=PROBES * bool(table.height))
    note = f"The new labels include {PROBES} for the check for blindness, which may be stored already."
    return replace(found, notes=[*found.notes, note])


def generators(seed: int) -> list[np.random.Generator]:
    """Three independent generators: for the budget's sample, the blindness check and the judge's calibration."""
    return np.random.default_rng(seed).spawn(3)


def _label(experiment: Experiment, source: LabelSource, settings: ComparisonSettings) -> Labelled:
    budget_rng, blindness_rng, calibration_rng = generators(settings.seed)
    cache, errors = source.open(experiment, calibration_rng)
    sampler, alpha, stopped_early = BudgetSampler(experiment, cache, budget_rng, errors), settings.alpha, False
    if settings.until_verdict:
        graded, alpha, stopped_early = sampler.until_verdict(settings.margin, alpha, settings.budget)
    elif settings.mde:
        graded = sampler.until_mde(settings.mde, alpha)
    else:
        graded = sampler.budget(settings.budget) if settings.budget else sampler.everything()
    labels = cache.table()
    labels = labels.with_columns(grade=pl.Series(graded.grades[indices(labels["pair"])]).fill_nan(None))
    blindness, unreliable = source.check(experiment, np.where(cache.by_model, cache.grades, np.nan), blindness_rng)
    return Labelled(graded, cache.grades, labels, errors, alpha, stopped_early, blindness, unreliable)
