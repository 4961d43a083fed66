"""From each treatment's labels to the result of a comparison."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from relgauge.analysis.advice import advise
from relgauge.analysis.estimates import Evidence, count_gaps, finish, per_query_table
from relgauge.analysis.evaluation.changes import count_outcomes, measure_overlap
from relgauge.analysis.evaluation.treatments import MeasuredMetrics
from relgauge.analysis.leaderboard import leaderboard_headline, rank_treatments
from relgauge.analysis.results import Comparison, Comparisons, ErrorAllowance, JudgesAnswer, Validated
from relgauge.analysis.run_folder import Draft
from relgauge.experiment.inputs import Treatment
from relgauge.labelling.budget import Graded
from relgauge.labelling.sources import LabelSource
from relgauge.labelling.treatments import ComparisonSettings, Labelled
from relgauge.stats.effect import Effect


def analyse(
    treatments: Sequence[Treatment],
    labelled: Sequence[Labelled],
    metrics: Sequence[MeasuredMetrics],
    source: LabelSource,
    settings: ComparisonSettings,
    *,
    draft: Draft | None,
    notices: Sequence[str],
) -> Comparisons:
    """`draft` is the run's folder, if it is to have one."""
    names = [treatment.name for treatment in treatments]
    folders = [part.folder for part in draft.parts(names)] if draft else [None] * len(names)
    each, settings = zip(treatments, labelled, folders, strict=True), settings.for_treatments(len(names))
    results = finish([replace(_analyse_one(*own, source, settings), notices=list(notices)) for own in each])
    results = [_with_changes(*own) for own in zip(results, treatments, metrics, strict=True)]
    leaderboard = rank_treatments(results, labelled) if len(results) > 1 else []
    return Comparisons(
        passed=all(result.passed for result in results),
        headline=leaderboard_headline(leaderboard, results) if leaderboard else "",
        leaderboard=leaderboard,
        treatments=results,
        out=str(draft.folder) if draft else None,
    )


def _with_changes(result: Comparison, treatment: Treatment, metrics: MeasuredMetrics) -> Comparison:
    """Add wins and losses, list overlap and --metrics. None of them affects the verdict."""
    overlap, overlap_by_query = measure_overlap(treatment.experiment)
    return replace(
        result,
        outcomes=count_outcomes(result.per_query),
        overlap=overlap,
        metrics=metrics.changes,
        per_query=result.per_query.with_columns(*overlap_by_query, *metrics.per_query),
        notes=[*result.notes, *metrics.notes],
        labels_new=result.labels_new + metrics.labels_new,
    )


def _analyse_one(
    treatment: Treatment, labelled: Labelled, folder: Path | None, source: LabelSource, settings: ComparisonSettings
) -> Comparison:
    graded, labels, experiment = labelled.graded, labelled.labels, labelled.graded.experiment
    evidence = Evidence(experiment, graded.rankings, graded.measures, graded.draw, labelled.alpha / settings.alpha)
    found = evidence.effect(settings.alpha)
    uncorrected = _uncorrected_effect(labelled, found, source)
    figures = evidence.figures(settings.margin, settings.alpha, has_level=labels.height > 0 or not len(graded.grades))
    figures.update(se=uncorrected.se, p_value=uncorrected.p_value)
    result = Comparison(
        **figures,
        control_name=treatment.control_name,
        name=treatment.name,
        whose="labels" if source.labeller is None and source.options.judged is None else "judge",
        uncorrected=JudgesAnswer(
            *(uncorrected.delta, uncorrected.ci_low, uncorrected.ci_high, uncorrected.lift),
            *(uncorrected.verdict(settings.margin), uncorrected.lift_low, uncorrected.lift_high),
        ),
        label_error=_allowance(labelled, found, source),
        labels_used=labels["label"].count(),
        labels_new=int(labels["new"].sum()),
        stopped_early=labelled.stopped_early,
        tokens=source.labeller.usage() if source.labeller else None,
        judge=source.name,
        use=source.use,
        validation=_validated(source),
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
        labels=source.label_table(experiment, labels),
    )
    result = _withheld_if_unreliable(result, source)
    if result.verdict == "inconclusive" and not result.unreliable:
        result = replace(result, advice=advise(result, graded, found, labelled.errors, settings.command))
    return result


def _uncorrected_effect(labelled: Labelled, found: Effect, source: LabelSource) -> Effect:
    """The effect with the labels taken as exact. In a mixed run the judge's grades stay calibrated to people's."""
    graded = labelled.graded
    grades = graded.grades if source.kind == "mixed" else labelled.raw_grades
    if graded.label_error is None and grades is graded.grades:
        return found
    return Graded(graded.experiment, grades, graded.draw).effect(labelled.alpha)


def _validated(source: LabelSource) -> Validated | None:
    if (found := source.validation) is None:
        return None
    return Validated(found.pairs, found.qwk, found.slope, found.fitness == "fit", found.residual_sd)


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


def _withheld_if_unreliable(result: Comparison, source: LabelSource) -> Comparison:
    """Make the verdict inconclusive if these labels could not have detected harm."""
    reason, validation = result.unreliable, source.validation
    if source.kind == "people" and result.pairs_moved and result.verdict == "no_harm" and source.is_constant:
        reason = "Every label in the table is the same, so no harm could have shown."
    elif not (result.pairs_moved or result.sight):
        return replace(result, unreliable=None)  # Identical lists do no harm, however poor the judge is.
    # If a judge failed its validation and no slope was measured, even its verdict of harm is not trusted.
    distrust_harm = validation is not None and validation.fitness == "not_fit" and validation.slope is None
    if reason and (distrust_harm or result.verdict != "harmed"):
        return replace(result, verdict="inconclusive", unreliable=reason, withheld=reason)
    return result
