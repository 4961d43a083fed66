"""One ranker's scores, or a leaderboard of several."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from relgauge.analysis.evaluation.evaluation import EvaluationSettings, plan_evaluation, summarise
from relgauge.analysis.evaluation.results import Evaluation, Leaderboard
from relgauge.analysis.evaluation.scoreboard import label_arms
from relgauge.analysis.run_folder import new_run
from relgauge.common.text import collected_notices
from relgauge.experiment.folders import read_named_arms, run_files
from relgauge.experiment.inputs import read_query_tables
from relgauge.jobs import options as opt
from relgauge.labelling.dry_run import DryRun
from relgauge.labelling.options import JudgeOptions
from relgauge.labelling.sources import LabelOptions, open_labels
from relgauge.labelling.treatments import estimate_labelling
from relgauge.report.evaluation import claim_export, write_evaluation
from relgauge.stats.popularity import THIRDS
from relgauge.tables.source import Source, digest


def evaluate(
    arm: Annotated[Source, "a ranker's results: query, rank, item_id. Or a folder of runs, or one table of many arms"],
    *more: Annotated[Source, "further rankers, for a leaderboard"],
    metrics: opt.Metrics = (),
    k: opt.K = None,
    relevant: opt.Relevant = None,
    unlabelled: opt.Unlabelled = "bound",
    ties: opt.Ties = "file",
    short_lists: opt.ShortLists = False,
    labels: opt.Labels = None,
    scale: opt.Scale = None,
    items: opt.Items = None,
    judge: opt.Judge = None,
    judged: opt.Judged = None,
    judged_scale: opt.JudgedScale = None,
    use: opt.Use = None,
    queries: opt.Queries = None,
    sample: opt.Sample = None,
    log: opt.Log = None,
    cuts: opt.Cuts = THIRDS,
    segments: opt.Segments = None,
    absent: opt.Absent = "bound",
    labelled_queries: Annotated[
        bool, "average over the queries of --labels, as trec_eval does, and not over the arms'", opt.Group.TRAFFIC
    ] = False,
    dry_run: opt.DryRun = False,
    price: opt.Price = None,
    validation: opt.Validation = None,
    judge_error: opt.JudgeError = None,
    seed: opt.Seed = 0,
    out: Annotated[
        str | Path | None,
        "a folder for the report and the tables, or one .csv, .md or .html file",
        opt.Group.OUTPUT,
    ] = None,
    guideline: opt.Guideline = None,
    image_size: opt.ImageSize = None,
    precision: opt.Precision = None,
    device: opt.Device = None,
    ray: opt.Ray = None,
    request_fields: opt.RequestFields = (),
    arms: Annotated[Sequence[str], "the names of the arms to score, if not all", opt.Group.INPUT] = (),
    headers: opt.Headers = (),
    columns: opt.Columns = (),
) -> Evaluation | Leaderboard | DryRun:
    """Score one ranker with confidence intervals, by segment and by query, or rank several by the first metric."""
    given = dict(locals())
    label_options, settings = LabelOptions.pick(given), EvaluationSettings.pick(given)
    sources = [file for source in (*opt.several(arm), *more) for file in run_files(source, columns)]
    query_files: dict[str, Any] = {"queries": queries, "sample": sample, "log": log, "segments": segments}
    inputs = (*sources, *label_options.tables, judged, items, *query_files.values())
    export = claim_export(out, inputs)

    with collected_notices() as notices, new_run(None if export else out, *inputs) as draft:
        lists = read_named_arms(sources, opt.several(arms), columns, ties)
        tables = read_query_tables(**query_files, cuts=cuts, columns=columns)
        with open_labels(label_options, JudgeOptions.pick(given), tables.texts) as source:
            lists, source = source.matched_with(lists)
            plan = plan_evaluation(lists, tables, source, settings)
            if dry_run:
                return estimate_labelling([(plan.arms, np.arange(plan.arms.pairs.height))], source, seed)
            labelled = label_arms(plan.arms, source, plan.metrics, seed)
            hashes = {f"arm {n}": digest(file) for n, file in enumerate(sources, 1)} | tables.hashes | source.inputs()
            kept_in = None if out is None else str(Path(out).expanduser())
            result = summarise(plan, labelled, source, settings, inputs=hashes, notices=list(notices), out=kept_in)
            if target := export or draft:
                write_evaluation(target, result, labelled, source, headers)
    return result
