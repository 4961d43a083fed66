"""Two rankings in, a verdict out."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np

from relgauge.analysis.comparison import ComparisonSettings
from relgauge.analysis.estimates import finish
from relgauge.analysis.results import Comparison, Comparisons
from relgauge.analysis.run import claim_folders, write_overview, write_run
from relgauge.analysis.sources import LabelTable, ModelJudge
from relgauge.common import options
from relgauge.common.errors import GateFailed, InputError
from relgauge.experiment.arms import read_experiment_arms
from relgauge.experiment.build import build_experiment
from relgauge.experiment.dimensions import read_dimensions
from relgauge.experiment.traffic import Traffic
from relgauge.report.pages import write_index, write_pages
from relgauge.stats.estimator import ALPHA
from relgauge.stats.popularity import CUTS_HELP, THIRDS, Cuts
from relgauge.tables.items import read_items
from relgauge.tables.logs import read_log
from relgauge.tables.queries import read_queries, read_sample
from relgauge.tables.source import Source, digest

_DEEPEST_K = 10_000


def compare(
    control: Annotated[Source, "the control's results: query, rank, item_id. Or one table of all arms"],
    treatment: Annotated[Source | None, "the treatment's results"] = None,
    *more: Annotated[Source, "further treatments, which share the labels and the correction for several tests"],
    items: Annotated[Source | None, "the catalogue: item_id, image and text columns"] = None,
    judge: Annotated[str | Path | None, "default, a hub model id, a trained judge's folder or a server's URL"] = None,
    labels: Annotated[Source | None, "labels that you have, in place of a judge: query, item_id, label"] = None,
    scale: Annotated[str | None, "the lowest and highest label of --labels (default: 1-5)"] = None,
    k: Annotated[int, "how many results of each list count"] = 25,
    queries: Annotated[Source | None, "id and text, for files that name queries by id"] = None,
    sample: Annotated[Source | None, "the weighted sample that the arms were collected for"] = None,
    log: Annotated[Source | None, "a query log, to weigh the arms' queries by their traffic"] = None,
    cuts: Annotated[str, f"with --log, {CUTS_HELP}"] = THIRDS,
    segments: Annotated[Source | None, "query, then one column for each kind of segment"] = None,
    budget: Annotated[int | None, "spend at most this many labels on each treatment, where they matter most"] = None,
    mde: Annotated[str | float | None, "spend the labels that detect a lift of this size, such as 0.25%"] = None,
    margin: Annotated[str | float, "the drop in relevance that still counts as no harm"] = "0.5%",
    absent: Annotated[Literal["bound", "empty", "skip"], "what a query that an arm lacks means"] = "bound",
    unlabelled: Annotated[Literal["bound", "lowest"], "what a pair with no label counts as"] = "bound",
    use: Annotated[Literal["score", "label"] | None, "a judge's expected score (the default) or its label"] = None,
    arms: Annotated[Sequence[str], "in one table of all arms: the control's name, then the treatments'"] = (),
    gate: Annotated[bool, "exit with 3 unless the verdict is improved or no_harm and no segment is harmed"] = False,
    seed: Annotated[int, "for every random choice"] = 0,
    out: Annotated[str | Path | None, "a folder for the report, the per-query table and the labels"] = None,
    guideline: Annotated[str | Path | None, "a text file that tells a VLM judge what the five grades mean"] = None,
    image_size: Annotated[int | None, "the pixels a side that a VLM judge sees"] = None,
    precision: Annotated[str | None, "the judge's number type (default: the best for this machine)"] = None,
    ray: Annotated[str | int | None, options.RAY_HELP] = None,
    headers: Annotated[Sequence[str], "'Name: value' or 'HOST Name: value', sent for images at URLs"] = (),
    columns: Annotated[Sequence[str], "your names for columns, as ours=yours"] = (),
) -> Comparison | Comparisons:
    """Say whether the treatment helped or harmed relevance, from sDCG@K of both arms on the same queries."""
    options.not_both(judge=judge, labels=labels)
    options.not_both(ray=ray, labels=labels)
    options.not_both(sample=sample, log=log)
    options.not_both(budget=budget, mde=mde)
    options.one_of(absent, "--absent", "bound", "empty", "skip")
    options.one_of(unlabelled, "--unlabelled", "bound", "lowest")
    options.one_of(use or "score", "--use", "score", "label")
    k, seed = options.whole(k, "--k", 1, _DEEPEST_K), options.whole(seed, "--seed", 0)
    budget = None if budget is None else options.whole(budget, "--budget", 1)
    wanted_mde = None if mde is None else options.fraction(mde, "--mde")
    allowed_drop = options.fraction(margin, "--margin", zero=True)

    sources = [source for source in (control, treatment, *more) if source is not None]
    control_lists, treatments = read_experiment_arms(sources, [arms] if isinstance(arms, str) else arms, columns)
    texts = None if queries is None else read_queries(queries, columns=columns)
    dimensions = read_dimensions(segments, log, columns)
    traffic = None
    if sample is not None:
        traffic = Traffic.of_sample(read_sample(sample, columns=columns))
    elif log is not None:
        traffic = Traffic.of_log(read_log(log, columns=columns), Cuts.parse(cuts))
    build = partial(build_experiment, k=k, traffic=traffic, segments=dimensions, texts=texts, absent=absent)
    built = {name: build(control_lists, lists, rng=np.random.default_rng(seed)) for name, lists in treatments.items()}
    del control_lists, treatments  # at scale, as large as all the rest
    given = {"labels": labels, "queries": queries, "sample": sample, "log": log, "segments": segments}
    given |= {"control": control, "treatment": treatment} | {f"treatment {n}": arm for n, arm in enumerate(more, 2)}
    hashes = {name: digest(source) for name, source in given.items() if source is not None}
    folder = None if out is None else Path(out).expanduser()
    folders = [None] * len(built) if folder is None else claim_folders(folder, list(built), *given.values())

    with ExitStack() as stack:
        if labels is not None:
            source: LabelTable | ModelJudge = LabelTable(labels, scale, texts, use, columns)
        elif items is None:
            raise InputError("give --items, the catalogue for a judge to read, or --labels that you already have")
        else:
            from relgauge.judges.distributed.spec import chosen_judge
            from relgauge.labelling.labeller import Labeller

            settings = {"guideline": guideline, "image_size": image_size, "precision": precision}
            spec = stack.enter_context(chosen_judge(judge or "default", ray=ray, **settings))
            source = ModelJudge(stack.enter_context(Labeller(spec, items, columns=columns, headers=headers)), use)
        terms = ComparisonSettings(
            source, budget, wanted_mde, allowed_drop, ALPHA / len(built), unlabelled, seed, hashes
        )
        judged = [terms.judge(name, *built[name], own) for name, own in zip(built, folders, strict=True)]
        rate = source.rate()

    results = finish([one.result for one in judged])
    together = Comparisons(all(result.passed for result in results), results, str(folder) if folder else None)
    if folder:
        for result, one in zip(results, judged, strict=True):
            ids = one.graded.experiment.pairs["item_id"].unique()
            snapshot = None if items is None else read_items(items, ids, columns=columns)
            run = write_run(result, one.graded, one.labels, snapshot, source.guideline, rate)
            write_pages(result, run, headers)
        if len(results) > 1:
            write_overview(folder, together)
            write_index(together, folder)
    outcome = results[0] if len(results) == 1 else together
    if gate and not outcome.passed:
        raise GateFailed(outcome)
    return outcome
