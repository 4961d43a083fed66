"""Measure judges against people's labels, and say whether each is fit to gate on."""

from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Annotated

import polars as pl

from relgauge.common import options
from relgauge.common.errors import GateFailed, InputError
from relgauge.common.text import collected_notices
from relgauge.experiment.alignment import by_id, with_matching_ids
from relgauge.experiment.build import NO_SEGMENT
from relgauge.experiment.lookup import lookup
from relgauge.jobs import options as opt
from relgauge.jobs.options import Group
from relgauge.judges.validation import FILE_NAME
from relgauge.labelling.graders import as_grades
from relgauge.labelling.options import JudgeOptions
from relgauge.report.validation_page import validation_page
from relgauge.stats.popularity import CLASSES, THIRDS, Cuts
from relgauge.tables.arms import read_arm
from relgauge.tables.labels import read_labels_and_scale
from relgauge.tables.logs import read_log
from relgauge.tables.output import Output, claim_output
from relgauge.tables.queries import read_queries, read_segments
from relgauge.tables.source import Source, is_file, name_of
from relgauge.validation.arms import LabelledArms
from relgauge.validation.human_labels import HumanLabels
from relgauge.validation.judge_labels import from_model, from_table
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
    k: Annotated[int, "with arms, how many results of each list count", Group.MEASURE] = 25,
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
    if (control is None) != (treatment is None):
        raise InputError("give both --control and --treatment, or neither")
    use, k, seed = use or "score", options.whole(k, "--k", 1, 10_000), options.whole(seed, "--seed", 0)
    options.one_of(use, "--use", "score", "label")
    page, json_file = _claim_outputs(out, human, tables, items, control, treatment, log, segments, queries)

    with collected_notices() as notices:
        texts = None if queries is None else read_queries(queries, columns=columns)
        ratings, used_scale = read_labels_and_scale(human, scale, columns=columns)
        others = (read_labels_and_scale(table, judged_scale or used_scale, columns=columns) for table in tables)
        labels = [as_grades(*table, texts) for table in ((ratings, used_scale), *others)]
        lists = [read_arm(arm, columns=columns) for arm in (control, treatment) if arm is not None]
        matched = with_matching_ids([*labels, *lists], items=items if models else None, columns=columns)
        labels, lists = matched[: len(labels)], matched[len(labels) :]

        people = HumanLabels(labels[0], used_scale, name_of(human))
        arms = LabelledArms.build(lists, k, people, texts, seed) if lists else None
        scorer = Scorer(people, arms, _read_segments(log, cuts, segments, people, texts, columns), texts, use, seed)
        judges = [from_table(table, name, people) for table, name in zip(labels[1:], _names(tables), strict=True)]
        for model in models if items is not None else ():
            with judge_options.open(model, items) as labeller:
                judges.append(from_model(labeller, people, texts))

    result = scorer.validate(judges, notices, *(str(each.path) if each else None for each in (page, json_file)))
    if json_file:
        json_file.write_text(result.to_json() + "\n")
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


def _read_segments(
    log: Source | None,
    cuts: str,
    segments: Source | None,
    people: HumanLabels,
    texts: pl.DataFrame | None,
    columns: Sequence[str],
) -> pl.DataFrame:
    """For each of people's queries: its market, its popularity in the log, and its segments."""
    tables = {}
    if log is not None:
        searched = by_id(read_log(log, columns=columns), texts, every_id=True)
        classes = Cuts.parse(cuts).classify(searched["count"].to_numpy())
        tables["the log"] = searched.drop("count").with_columns(popularity=pl.Series(CLASSES).gather(classes))
    if segments is not None:
        tables["the segments"] = by_id(read_segments(segments, columns=columns), texts, every_id=True)
    found = [column for name, table in tables.items() for column in lookup(people.queries, table, (people.name, name))]
    named = (*people.queries.drop("query"), *found)
    return pl.DataFrame({column.name: column.fill_null("").replace("", NO_SEGMENT) for column in named})


def _names(tables: list[Source]) -> list[str]:
    """Each table's file name, or more of its path where two share one."""
    names = [PurePath(name_of(table)).name if is_file(table) else "table" for table in tables]
    return [
        name if names.count(name) == 1 else name_of(table) if is_file(table) else f"{name} {number}"
        for number, (name, table) in enumerate(zip(names, tables, strict=True), 1)
    ]
