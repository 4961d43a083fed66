"""Two rankings in, a verdict out."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from relgauge.analysis.comparison import analyse
from relgauge.analysis.evaluation.choice import MetricOptions
from relgauge.analysis.evaluation.treatments import plan_metrics
from relgauge.analysis.gate import check_gate_options, enforce_gate
from relgauge.analysis.results import Comparison, Comparisons
from relgauge.analysis.run_folder import new_run
from relgauge.common.command_line import CommandLine
from relgauge.common.text import collected_notices
from relgauge.experiment.arms import experiment_files, read_experiment_arms
from relgauge.experiment.inputs import align_treatments, read_query_tables
from relgauge.jobs import options as opt
from relgauge.labelling.dry_run import DryRun
from relgauge.labelling.options import JudgeOptions
from relgauge.labelling.sources import LabelOptions, open_labels
from relgauge.labelling.treatments import ComparisonSettings, estimate_cost, label_treatments
from relgauge.report.comparison_files import write_comparison
from relgauge.report.reasons import with_reasons
from relgauge.stats.popularity import THIRDS
from relgauge.tables.source import Source


def compare(
    control: Annotated[Source, "the control's results: query, rank, item_id. Or one table or folder of all arms"],
    treatment: Annotated[Source | None, "the treatment's results, or a folder of runs"] = None,
    *more: Annotated[Source, "further treatments, which share the labels and a Bonferroni correction"],
    items: opt.Items = None,
    judge: opt.Judge = None,
    labels: opt.Labels = None,
    judged: opt.Judged = None,
    scale: opt.Scale = None,
    judged_scale: opt.JudgedScale = None,
    use: opt.Use = None,
    k: opt.K = None,
    metrics: opt.Metrics = (),
    relevant: opt.Relevant = None,
    ties: opt.Ties = "file",
    short_lists: opt.ShortLists = False,
    unlabelled: opt.Unlabelled = "bound",
    queries: opt.Queries = None,
    sample: opt.Sample = None,
    log: opt.Log = None,
    cuts: opt.Cuts = THIRDS,
    segments: opt.Segments = None,
    absent: opt.Absent = "bound",
    budget: Annotated[int | None, "use at most this many labels for each treatment", opt.Group.COST] = None,
    mde: Annotated[
        str | float | None, "label until the minimum detectable effect is this small, such as 1%", opt.Group.COST
    ] = None,
    until: Annotated[
        Literal["verdict"] | None, "stop labelling as soon as more labels cannot change the verdict", opt.Group.COST
    ] = None,
    dry_run: opt.DryRun = False,
    price: opt.Price = None,
    margin: Annotated[
        str | float, "the non-inferiority margin: the largest drop that counts as no harm", opt.Group.VERDICT
    ] = "0.5%",
    validation: opt.Validation = None,
    judge_error: opt.JudgeError = None,
    gate: opt.Gate = False,
    fail_on: opt.FailOn = None,
    seed: opt.Seed = 0,
    out: Annotated[str | Path | None, "a folder for the report, the tables and the labels", opt.Group.OUTPUT] = None,
    guideline: opt.Guideline = None,
    image_size: opt.ImageSize = None,
    precision: opt.Precision = None,
    device: opt.Device = None,
    ray: opt.Ray = None,
    request_fields: opt.RequestFields = (),
    reasons: Annotated[
        bool, "ask a generative judge why, for each result that the report shows", opt.Group.JUDGE
    ] = False,
    arms: opt.Arms = (),
    headers: opt.Headers = (),
    columns: opt.Columns = (),
) -> Comparison | Comparisons | DryRun:
    """Say whether the treatment helped or harmed relevance, from sDCG@K of both arms on the same queries."""
    given = dict(locals())
    command = CommandLine.of(compare, given)
    settings = ComparisonSettings.checked(
        margin=margin, budget=budget, mde=mde, until=until, seed=seed, command=command
    )
    label_options, metric_options = LabelOptions.pick(given), MetricOptions.parse(metrics, relevant)
    check_gate_options(gate, fail_on)
    sources, arms = experiment_files([control, treatment, *more], opt.several(arms), columns)
    query_files: dict[str, Any] = {"queries": queries, "sample": sample, "log": log, "segments": segments}

    with (
        collected_notices() as notices,
        new_run(out, *sources, *label_options.tables, judged, *query_files.values()) as draft,
    ):
        lists = read_experiment_arms(sources, arms, columns, ties)
        tables = read_query_tables(**query_files, cuts=cuts, columns=columns, arms=sources)
        with open_labels(label_options, JudgeOptions.pick(given), tables.texts) as source:
            lists, source = source.matched_with(lists)
            align = partial(align_treatments, lists, tables, short_lists=short_lists, absent=absent, seed=seed)
            treatments = align(k=k)
            plan = plan_metrics(metric_options, lists, align, treatments[0].experiment.k, source, settings)
            del lists, align  # at scale, as large as all the rest
            if dry_run:
                return estimate_cost(plan.deeper or treatments, source, settings)
            labelled = label_treatments(treatments, source, settings)
            measured = plan.measure(labelled, source, settings)
            results = analyse(treatments, labelled, measured, source, settings, draft=draft, notices=notices)
            results, labelled = with_reasons(results, labelled, source, ask=reasons)
            if draft:
                write_comparison(draft, results, labelled, source, headers)

    outcome = results.treatments[0] if len(treatments) == 1 else results
    enforce_gate(outcome, gate, fail_on)
    return outcome
