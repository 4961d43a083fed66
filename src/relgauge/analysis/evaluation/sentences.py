"""An evaluation in words. The terminal, the page and the Markdown summary all say the same."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from relgauge.analysis.evaluation.results import Evaluation, Leaderboard, Standing
from relgauge.analysis.evaluation.scoreboard import LabelledArms
from relgauge.common.numbers import counted, percent
from relgauge.experiment.build import Omissions
from relgauge.labelling.problems import count_problems
from relgauge.labelling.sources import LabelSource
from relgauge.stats.metrics.names import Metric
from relgauge.tables.shapes import listed

_BY = {"people": "By the labels given", "model": "By the judge's grades", "mixed": "By people's and the judge's grades"}


def headline(result: Evaluation | Leaderboard, source: LabelSource) -> str:
    if result.unreliable:
        consequence = " So no arm is ruled out." * isinstance(result, Leaderboard)
        return f"Do not rely on these scores. {result.unreliable}{consequence}"
    by = _BY[source.kind]
    if isinstance(result, Leaderboard):
        return f"{by}, {who_leads(result.arms, result.metric)}"
    main = result.metrics[0]
    score = f"{main.value:.4f}" if main.exact else f"between {main.low:.4f} and {main.high:.4f}"
    interval = f"95% confidence interval {main.ci_low:.4f} to {main.ci_high:.4f}"
    return f"{by}, {result.name} scores {score} on {main.name} ({interval})."


def who_leads(standings: Sequence[Standing], metric: str) -> str:
    leader, *others = standings
    close = sum(standing.in_best_group for standing in others)
    if not close:
        return f"{leader.name} is the best of {len(standings)} on {metric}: paired tests put it ahead of all the rest."
    rivals = "no other arm can" if close == len(others) else f"{counted(close, 'other arm')} cannot"
    return f"{leader.name} has the best {metric} of {len(standings)}, but {rivals} be told from it."


def notes(
    labelled: LabelledArms,
    source: LabelSource,
    metrics: Sequence[Metric],
    omissions: Omissions,
    absent_queries: Mapping[str, int],
    relevant: str,
) -> list[str]:
    return [
        *_whose_grades(labelled, source, several=len(absent_queries) > 1),
        *_missing_labels(labelled, source),
        *_missing_queries(labelled, source, omissions, absent_queries),
        *definitions(metrics, source, relevant),
    ]


def definitions(metrics: Sequence[Metric], source: LabelSource, relevant: str) -> Iterator[str]:
    words = []
    if any(metric.definition.binary and metric.relevant_from is None for metric in metrics):
        words.append(f"A result is relevant if its label is {relevant} (--relevant).")
    pooled = {metric.family: metric.definition.binary for metric in metrics if metric.definition.uses_pool}
    if pooled:
        needs = {"the relevant items" if binary else "the ideal list": None for binary in pooled.values()}
        table, verb = source.people or source.model_table, "are taken" if any(pooled.values()) else "is taken"
        origin = "all labelled items of each query" if table else "the results of this run's arms"
        words.append(f"For {' and '.join(pooled)}, {' and '.join(needs)} {verb} from {origin}.")
        if source.kind == "mixed" or source.labeller:
            words.append("That depends on the arms, so compare such figures only within one run.")
    if words:
        yield " ".join(words)


def _whose_grades(labelled: LabelledArms, source: LabelSource, *, several: bool) -> Iterator[str]:
    if source.kind == "people":
        return
    filled = labelled.labels.filter("by_model")["label"].count()
    if source.kind == "mixed":
        whose = f"The judge graded {counted(filled, 'result')} that people had not, so these scores are partly its own."
    else:
        whose = "These scores are the judge's, and people's may be higher or lower."
    allowed = several and labelled.scorer.label_error is not None and labelled.scorer.label_error.systematic.any()
    yield f"{whose} The intervals do not allow for that{', but the stars do' * bool(allowed)}."


def _missing_labels(labelled: LabelledArms, source: LabelSource) -> Iterator[str]:
    problems, arms = count_problems(labelled.labels), labelled.scorer.arms
    if not problems:
        return
    missing = f"{sum(problems.values()):,} of {counted(arms.pairs.height, 'result')} in the top {arms.k} have no label"
    if source.labeller:
        missing += ": " + "; ".join(f"{problem} ({count:,})" for problem, count in list(problems.items())[:3])
    if source.options.unlabelled == "lowest":
        yield f"{missing}. They count as the lowest grade."
    else:
        yield (
            f"{missing}. A score that depends on them is shown as a range, which covers any grade they could have. "
            "Fill them in with --judge, or count them as irrelevant with --unlabelled lowest."
        )
    table = source.people or source.model_table
    if table and not source.labeller and (bare := _lacking(arms.keys, table.grades)):
        yield f"{counted(bare, 'query has', 'queries have')} no label at all. --labelled-queries leaves those out."


def _missing_queries(
    labelled: LabelledArms, source: LabelSource, omissions: Omissions, absent_queries: Mapping[str, int]
) -> Iterator[str]:
    arms = labelled.scorer.arms
    if omissions.absent_queries:
        lacking = listed([name for name, count in absent_queries.items() if count])
        share = f"{percent(omissions.absent_share)} of {'queries' if arms.weighting == 'equal' else 'searches'}"
        treatment = {
            "bound": "The scores cover any results they could have had. Pass --absent empty if they returned "
            "nothing, or --absent skip to leave them out.",
            "empty": "They count as searches with no results.",
            "skip": "They are left out, for every arm.",
        }
        yield (
            f"Missing from {lacking}: {counted(omissions.absent_queries, 'query', 'queries')} ({share}), such as "
            f"{listed(omissions.absent_examples)}. {treatment[omissions.absent]}"
        )
    if omissions.unweighted_queries:
        table = "table of labels" if arms.weighting == "equal" else arms.weighting
        yield f"The {table} lacks {omissions.unweighted_queries:,} of the arms' queries, which do not count."
    counts_alike = arms.weighting == "equal" and not omissions.absent_queries
    if source.people and counts_alike and (unused := _lacking(source.people.grades, arms.keys)):
        yield f"No arm has {unused:,} of the labelled queries. They count only with --labelled-queries."
    if omissions.unused_dimensions:
        yield f"Not used as segments, since they have too many values: {listed(omissions.unused_dimensions)}."


def _lacking(table: pl.DataFrame, other: pl.DataFrame) -> int:
    """How many of the table's queries the other lacks."""
    return int((~table["query"].unique().is_in(other["query"].unique().implode())).sum())
