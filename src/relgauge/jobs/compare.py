"""Two rankings in, a verdict out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from relgauge.analysis.comparison import ComparisonSettings, Labelled, analyse, label_experiment
from relgauge.analysis.gate import check_gate_options, enforce_gate
from relgauge.analysis.results import Comparison, Comparisons
from relgauge.analysis.run import save_overview, save_run
from relgauge.analysis.run_folder import Draft, new_run
from relgauge.common.command_line import CommandLine
from relgauge.common.text import collected_notices
from relgauge.experiment.arms import read_experiment_arms
from relgauge.experiment.inputs import align_treatments, read_query_tables
from relgauge.jobs import options as opt
from relgauge.labelling.options import JudgeOptions
from relgauge.labelling.sources import LabelOptions, LabelSource, open_labels
from relgauge.report.pages import write_index, write_pages
from relgauge.stats.popularity import THIRDS
from relgauge.tables.items import read_items
from relgauge.tables.source import Source


def compare(
    control: Annotated[Source, "the control's results: query, rank, item_id. Or one table of all arms"],
    treatment: Annotated[Source | None, "the treatment's results"] = None,
    *more: Annotated[Source, "further treatments, which share the labels and a Bonferroni correction"],
    items: opt.Items = None,
    judge: opt.Judge = None,
    labels: opt.Labels = None,
    judged: opt.Judged = None,
    scale: opt.Scale = None,
    judged_scale: opt.JudgedScale = None,
    use: opt.Use = None,
    k: opt.K = None,
    short_lists: Annotated[bool, "an arm's lists really are shorter than the other's", opt.Group.MEASURE] = False,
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
    arms: opt.Arms = (),
    headers: opt.Headers = (),
    columns: opt.Columns = (),
) -> Comparison | Comparisons:
    """Say whether the treatment helped or harmed relevance, from sDCG@K of both arms on the same queries."""
    given = dict(locals())
    command = CommandLine.of(compare, given)
    settings = ComparisonSettings.checked(
        margin=margin, budget=budget, mde=mde, until=until, seed=seed, command=command
    )
    label_options = LabelOptions.pick(given)
    check_gate_options(gate, fail_on)
    sources = [source for source in (control, treatment, *more) if source is not None]
    query_files: dict[str, Any] = {"queries": queries, "sample": sample, "log": log, "segments": segments}

    with (
        collected_notices() as notices,
        new_run(out, *sources, *label_options.tables, judged, *query_files.values()) as draft,
    ):
        lists = read_experiment_arms(sources, opt.several(arms), columns)
        tables = read_query_tables(**query_files, cuts=cuts, columns=columns, arms=sources)
        with open_labels(label_options, JudgeOptions.pick(given), tables.texts) as source:
            lists, source = source.matched_with(lists)
            treatments = align_treatments(lists, tables, k=k, short_lists=short_lists, absent=absent, seed=seed)
            del lists  # at scale, as large as all the rest
            settings = settings.for_treatments(len(treatments))
            parts = draft.parts([one.name for one in treatments]) if draft else []
            folders = [part.folder for part in parts] or [None] * len(treatments)
            labelled = [label_experiment(one.experiment, source, settings) for one in treatments]
            results = analyse(treatments, labelled, source, settings, folders=folders, notices=notices)
            together = Comparisons.of(results, draft.folder if draft else None)
            if draft:
                _write_report(draft, parts, together, labelled, source, headers)

    outcome = results[0] if len(results) == 1 else together
    enforce_gate(outcome, gate, fail_on)
    return outcome


def _write_report(
    draft: Draft,
    parts: Sequence[Draft],
    results: Comparisons,
    labelled: Sequence[Labelled],
    source: LabelSource,
    headers: Sequence[str],
) -> None:
    items, columns = source.options.items, source.options.columns
    for part, result, one in zip(parts, results.treatments, labelled, strict=True):
        ids = one.graded.experiment.pairs["item_id"].unique()
        snapshot = None if items is None else read_items(items, ids, columns=columns, measurements=True)
        run = save_run(part, result, one.graded, one.labels, snapshot, source.guideline, source.rate())
        write_pages(result, run, headers)
    if len(parts) > 1:
        save_overview(draft, results)
        write_index(results, draft.path)
