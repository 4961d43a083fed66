"""Measure judges against people's labels, and say whether each is fit to gate on."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from relgauge.common import options
from relgauge.common.errors import GateFailed, InputError
from relgauge.common.text import collected_notices
from relgauge.jobs import options as opt
from relgauge.jobs.options import Group
from relgauge.judges.validation import FILE_NAME, SCORE_SAMPLE
from relgauge.labelling.options import JudgeOptions
from relgauge.report.validation_page import validation_page
from relgauge.stats.popularity import THIRDS, Cuts
from relgauge.tables.output import Output, claim_output
from relgauge.tables.source import Source
from relgauge.validation.inputs import Inputs, Sources
from relgauge.validation.judge_labels import from_model
from relgauge.validation.results import Validations
from relgauge.validation.scoring import Scorer


def validate(
    human: Annotated[Source, "people's labels: query, item_id, label; a row for each rater of a pair"],
    *,
    judged: Annotated[Source | Sequence[Source], "tables of labels that models gave", Group.LABELS] = (),
    judge: Annotated[
        str | Path | Sequence[str | Path], "judges to run: default, hub ids, folders or URLs", Group.LABELS
    ] = (),
    items: opt.Items = None,
    control: Annotated[Source | None, "an arm whose results people labelled, for figures on whole lists"] = None,
    treatment: Annotated[Source | None, "a second such arm"] = None,
    k: opt.K = None,
    log: Annotated[Source | None, "a query log, for figures by popularity", Group.TRAFFIC] = None,
    cuts: opt.Cuts = THIRDS,
    segments: opt.Segments = None,
    queries: opt.Queries = None,
    scale: opt.Scale = None,
    judged_scale: opt.JudgedScale = None,
    use: opt.Use = None,
    seed: opt.Seed = 0,
    gate: Annotated[bool, "exit with 3 unless every judge is fit to gate on", Group.VERDICT] = False,
    out: Annotated[
        str | Path | None, "a folder for the report and the JSON that --validation takes, or an HTML file", Group.OUTPUT
    ] = None,
    guideline: opt.Guideline = None,
    image_size: opt.ImageSize = None,
    precision: opt.Precision = None,
    device: opt.Device = None,
    request_fields: opt.RequestFields = (),
    headers: opt.Headers = (),
    columns: opt.Columns = (),
) -> Validations:
    """Measure how well judges agree with people. Give the result to `compare --validation`."""
    judge_options, tables = JudgeOptions.pick(locals()), opt.several(judged)
    models = opt.several(judge) or ([] if tables or items is None else ["default"])
    if not tables and not models:
        raise InputError("give --judged, a table of a judge's labels, or --judge with --items")
    if models and items is None:
        raise InputError("--judge needs --items, the catalogue for it to read")
    if len(arms := [arm for arm in (control, treatment) if arm is not None]) == 1:
        raise InputError("give both --control and --treatment, or neither")
    use, seed = use or "score", options.whole(seed, "--seed", 0)
    options.one_of(use, "--use", "score", "label")
    page, json_file = _claim_outputs(out, human, *tables, *arms, items, log, segments, queries)

    with collected_notices() as notices:
        sources = Sources(human, tables, arms, log, segments, queries, items if models else None, columns)
        inputs = Inputs.read(sources, scale=scale, judged_scale=judged_scale, cuts=Cuts.parse(cuts), k=k, seed=seed)
        judges = list(inputs.judges)
        if items is not None:
            for model in models:
                with judge_options.open(model, items) as labeller:
                    judges.append(from_model(labeller, inputs.people, inputs.texts))

    scorer = Scorer(inputs.people, inputs.arms, inputs.segments, inputs.texts, use, seed)
    result = scorer.validate(judges, notices, *(str(each.path) if each else None for each in (page, json_file)))
    if json_file:
        content = result.to_dict()
        for entry, labels in zip(content["judges"], judges, strict=True):
            entry[SCORE_SAMPLE] = labels.sample(inputs.people)
        json_file.write_text(json.dumps(content, indent=2) + "\n")
    if page:
        page.write_text(validation_page(result, items, columns, headers))
    if gate and not result.passed:
        raise GateFailed(result)
    return result


def _claim_outputs(out: str | Path | None, *inputs: object) -> tuple[Output | None, Output | None]:
    """The files for the report and for the JSON."""
    if out is None:
        return None, None
    out, html = Path(out).expanduser(), r"(?i)<!doctype html"
    if out.suffix.lower() in (".html", ".htm") and not out.is_dir():
        return claim_output(out, "validate", *inputs, starts=html), None
    if out.is_file() or (out.suffix.lower() in (".json", ".csv", ".md", ".pdf") and not out.exists()):
        raise InputError(f"--out takes a folder, in which {FILE_NAME} is written, or an HTML file's name, not {out}")
    return (
        claim_output(out / "validation.html", "validate", *inputs, starts=html),
        claim_output(out / FILE_NAME, "validate", *inputs, starts=r"\{"),
    )
