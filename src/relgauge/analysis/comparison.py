"""One treatment against the control: label its pairs, then analyse the labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from relgauge.analysis.advice import advise
from relgauge.analysis.estimates import Evidence, count_gaps, finish, per_query_table
from relgauge.analysis.results import Comparison, ErrorAllowance, JudgesAnswer, Validated
from relgauge.common import options
from relgauge.common.command_line import CommandLine
from relgauge.common.errors import InputError
from relgauge.experiment.experiment import Experiment, indices
from relgauge.experiment.inputs import Treatment
from relgauge.labelling.blindness import BlindnessCheck
from relgauge.labelling.budget import BudgetSampler, Graded
from relgauge.labelling.error_model import ErrorModel
from relgauge.labelling.sources import LabelSource
from relgauge.labelling.table import label_table
from relgauge.stats.arrays import Floats
from relgauge.stats.effect import Effect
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
    ) -> "ComparisonSettings":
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

    def for_treatments(self, treatments: int) -> "ComparisonSettings":
        """With the Bonferroni correction, so that the intervals of all treatments hold at once."""
        return replace(self, alpha=ALPHA / treatments)


@dataclass(frozen=True)
class Labelled:
    """An experiment with all the labels that it will get."""

    graded: Graded  # with calibrated grades and the labels' errors
    raw_grades: Floats
    labels: pl.DataFrame  # a row for each pair that was asked for, as `LabelCache.table` gives it
    errors: ErrorModel
    alpha: float  # less than the comparison's, if earlier looks spent some
    stopped_early: bool
    blindness: BlindnessCheck | None
    unreliable: str | None


def label_experiment(experiment: Experiment, source: LabelSource, settings: ComparisonSettings) -> Labelled:
    budget_rng, blindness_rng, calibration_rng = np.random.default_rng(settings.seed).spawn(3)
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


def analyse(
    treatments: Sequence[Treatment],
    labelled: Sequence[Labelled],
    source: LabelSource,
    settings: ComparisonSettings,
    *,
    folders: Sequence[Path | None],
    notices: Sequence[str],
) -> list[Comparison]:
    each = zip(treatments, labelled, folders, strict=True)
    return finish([replace(_analyse_one(*own, source, settings), notices=list(notices)) for own in each])


def _analyse_one(
    treatment: Treatment, labelled: Labelled, folder: Path | None, source: LabelSource, settings: ComparisonSettings
) -> Comparison:
    graded, labels, experiment = labelled.graded, labelled.labels, labelled.graded.experiment
    evidence = Evidence(experiment, graded.rankings, graded.measures, graded.draw, labelled.alpha / settings.alpha)
    found = evidence.effect(settings.alpha)
    plain = _as_they_stand(labelled, found, source)
    figures = evidence.figures(settings.margin, settings.alpha, has_level=labels.height > 0 or not len(graded.grades))
    validation = source.validation
    result = Comparison(
        **figures | {"se": plain.se, "p_value": plain.p_value},
        control_name=treatment.control_name,
        name=treatment.name,
        whose="labels" if source.labeller is None and source.options.judged is None else "judge",
        uncorrected=JudgesAnswer(
            *(plain.delta, plain.ci_low, plain.ci_high, plain.lift),
            *(plain.verdict(settings.margin), plain.lift_low, plain.lift_high),
        ),
        label_error=_allowance(labelled, found, source),
        labels_used=labels["label"].count(),
        labels_new=int(labels["new"].sum()),
        stopped_early=labelled.stopped_early,
        judge=source.name,
        use=source.use,
        validation=validation
        and Validated(validation.pairs, validation.qwk, validation.slope, validation.fitness == "fit"),
        sight=labelled.blindness,
        unreliable=labelled.unreliable,
        coverage=treatment.coverage,
        gaps=count_gaps(experiment, labels, source.options.unlabelled),
        seed=settings.seed,
        inputs=treatment.hashes
        | source.inputs()
        | {"budget": settings.budget, "mde": settings.mde, "margin": settings.margin},
        out=str(folder) if folder else None,
        per_query=per_query_table(graded),
        labels=_labels_for_users(labelled, source),
    )
    result = _withheld_if_unreliable(result, source)
    if result.verdict == "inconclusive" and not result.unreliable:
        result = replace(result, advice=advise(result, graded, found, labelled.errors, settings.command))
    return result


def _as_they_stand(labelled: Labelled, found: Effect, source: LabelSource) -> Effect:
    """The paper's test. Where a judge fills in for people, its grades keep their offset: raw ones would mislead."""
    graded = labelled.graded
    grades = graded.grades if source.kind == "mixed" else labelled.raw_grades
    if graded.label_error is None and grades is graded.grades:
        return found
    return Graded(graded.experiment, grades, graded.draw).effect(labelled.alpha)


def _allowance(labelled: Labelled, found: Effect, source: LabelSource) -> ErrorAllowance:
    errors, label_error = labelled.errors, labelled.graded.label_error
    offsets = errors.offsets(labelled.graded.experiment)
    basis: Literal["default", "validation", "option"] = "validation" if errors.validation else "default"
    return ErrorAllowance(
        source=source.kind,
        judge_error=errors.people_error if source.kind == "people" else errors.judge_error,
        basis=basis if source.options.judge_error is None else "option",
        systematic=found.estimate.systematic,
        noise_sd=float(label_error.variance.mean() ** 0.5) if label_error and label_error.variance.any() else None,
        noise_se=found.estimate.label_noise,
        slope=errors.slope,
        offset=offsets.mean if offsets and offsets.pairs else None,
        calibration_pairs=offsets.pairs if offsets else 0,
        judge_labels=labelled.labels.filter("by_model")["label"].count(),
    )


def _labels_for_users(labelled: Labelled, source: LabelSource) -> pl.DataFrame:
    labels = labelled.labels
    if source.kind == "mixed" and labels.height:
        # Read back, this table has no pairs to calibrate on, so its scores already hold the judge's offset.
        labels = labels.with_columns(score="grade")
    return label_table(labelled.graded.experiment.named_pairs(indices(labels["pair"])), labels)


def _withheld_if_unreliable(result: Comparison, source: LabelSource) -> Comparison:
    reason, validation = result.unreliable, source.validation
    if source.kind == "people" and result.pairs_moved and result.verdict == "no_harm" and source.is_constant:
        reason = "Every label in the table is the same, so no harm could have shown."
    elif not (result.pairs_moved or result.sight):
        return replace(result, unreliable=None)  # The same lists do no harm, whatever the judge is worth.
    # With no slope to scale it by, an unfit judge's finding of harm is worth no more than its pass.
    worthless = validation is not None and validation.fitness == "not_fit" and validation.slope is None
    if reason and (worthless or result.verdict != "harmed"):
        return replace(result, verdict="inconclusive", unreliable=reason, withheld=reason)
    return result
