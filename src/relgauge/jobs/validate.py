"""Hold judges against people's labels, and say whether each is fit to gate on."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl

from relgauge.common import options
from relgauge.common.errors import InputError
from relgauge.experiment.alignment import by_id
from relgauge.experiment.build import build_experiment
from relgauge.judges.choose import choose_judge
from relgauge.judges.validation import Cached, find_validation, keep_validation
from relgauge.labelling.graders import as_grades
from relgauge.report.validation_page import write_page
from relgauge.stats.arrays import Floats
from relgauge.stats.popularity import CLASSES, CUTS_HELP, THIRDS, Cuts
from relgauge.tables.arms import read_arm
from relgauge.tables.labels import read_labels_and_scale
from relgauge.tables.logs import read_log
from relgauge.tables.queries import read_queries, read_segments
from relgauge.tables.source import Source, is_file, name_of
from relgauge.validation import judge_labels
from relgauge.validation.fitness import MIN_QWK
from relgauge.validation.human_labels import MAX_SEGMENTS, HumanLabels
from relgauge.validation.results import JudgeAgreement, Validations
from relgauge.validation.scoring import SCORES, Arms, Scorer


def validate(
    human: Annotated[Source, "people's labels: query, item_id, label; a row for each rater of a pair"],
    *,
    judged: Annotated[Source | Sequence[Source], "tables of labels that judges gave"] = (),
    judge: Annotated[str | Path | Sequence[str | Path], "judges to ask: default, hub ids, folders or URLs"] = (),
    items: Annotated[Source | None, "the catalogue, for --judge and for the report's pictures"] = None,
    control: Annotated[Source | None, "an arm whose results people labelled"] = None,
    treatment: Annotated[Source | None, "a second such arm"] = None,
    k: Annotated[int, "how many results of each list count"] = 25,
    log: Annotated[Source | None, "a query log, for figures by popularity"] = None,
    cuts: Annotated[str, f"with --log, {CUTS_HELP}"] = THIRDS,
    segments: Annotated[Source | None, "query, then one column for each kind of segment"] = None,
    queries: Annotated[Source | None, "id and text, for files that name queries by id"] = None,
    scale: Annotated[str | None, "the lowest and highest of people's labels (default: the file's, or 1-5)"] = None,
    judged_scale: Annotated[str | None, "that of --judged, if it differs and `label` did not write them"] = None,
    use: Annotated[Literal["score", "label"], "for sDCG, a judge's expected score or its label"] = "score",
    seed: Annotated[int, "for the resampling of queries"] = 0,
    out: Annotated[str | Path | None, "an HTML file for the report, or a folder for it and the JSON"] = None,
    guideline: Annotated[str | Path | None, "a text file that tells a VLM judge what the five grades mean"] = None,
    image_size: Annotated[int | None, "the pixels a side that a VLM judge sees"] = None,
    precision: Annotated[str | None, "the judge's number type (default: the best for this machine)"] = None,
    headers: Annotated[Sequence[str], "'Name: value' or 'HOST Name: value', sent for images at URLs"] = (),
    columns: Annotated[Sequence[str], "your names for columns, as ours=yours"] = (),
) -> Validations:
    """Measure how far judges agree with people. `compare` then shows the result, and allows for it."""
    tables, models = _several(judged), _several(judge) or ([] if _several(judged) or items is None else ["default"])
    if not tables and not models:
        raise InputError("give --judged, a table of a judge's labels, or --judge with --items")
    if models and items is None:
        raise InputError("--judge needs --items, the catalogue for it to read")
    if (control is None) != (treatment is None):
        raise InputError("give both --control and --treatment, or neither")
    options.one_of(use, "--use", "score", "label")
    k, seed = options.whole(k, "--k", 1, 10_000), options.whole(seed, "--seed", 0)
    page = None if out is None else _page(Path(out).expanduser())

    texts = None if queries is None else read_queries(queries, columns=columns)
    ratings, used_scale = read_labels_and_scale(human, scale, columns=columns)
    people = HumanLabels(as_grades(ratings, used_scale, texts), used_scale, name_of(human))
    described = {}
    if log is not None:
        searched = by_id(read_log(log, columns=columns), texts, every_id=True)
        classes = Cuts.parse(cuts).classify(searched["count"].to_numpy())
        described["the log"] = searched.drop("count").with_columns(popularity=pl.Series(CLASSES).gather(classes))
    if segments is not None:
        described["the segments"] = by_id(read_segments(segments, columns=columns), texts, every_id=True)
    arms = None
    if control is not None and treatment is not None:
        lists, rng = (read_arm(arm, columns=columns) for arm in (control, treatment)), np.random.default_rng(seed)
        experiment, _ = build_experiment(*lists, k=k, traffic=None, segments=None, texts=texts, absent="bound", rng=rng)
        arms = Arms(experiment, people)
    scorer = Scorer(people, arms, people.dimensions(described), texts, use, seed)

    specs = [choose_judge(name, guideline=guideline, image_size=image_size, precision=precision) for name in models]
    said = []
    for table, name in zip(tables, _names(tables), strict=True):
        labels, own_scale = read_labels_and_scale(table, judged_scale or used_scale, columns=columns)
        said.append(judge_labels.of_table(as_grades(labels, own_scale, texts), name, people))
    if items is not None:
        said += [judge_labels.of_judge(spec, people, items, texts, columns, headers) for spec in specs]
    judges, scores = zip(*map(scorer.judge, said), strict=True)
    for own, found in zip(said, judges, strict=True):
        if own.fingerprint:
            _remember(own.fingerprint, found, people.name)

    result = Validations(
        human=people.name,
        scale=str(used_scale),
        levels=people.level_values,
        pairs=people.pairs.height,
        queries=int(people.query.max()) + 1,
        k=k if arms else None,
        raters=people.raters(),
        judges=list(judges),
        notes=_notes(scorer, judges),
        seed=seed,
        out=str(page) if page else None,
        per_query=_per_query(arms, judges, scores) if arms else None,
    )
    if page:
        write_page(result, page, items, columns, headers, with_json=page != Path(out or "").expanduser())
    return result


def _several(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [] if given is None else [given]


def _page(out: Path) -> Path:
    if out.suffix.lower() in (".html", ".htm") and not out.is_dir():
        return out
    if out.is_file() or (out.suffix.lower() in (".json", ".csv", ".md", ".pdf") and not out.exists()):
        raise InputError(f"--out takes a name that ends in .html, or a folder, not {out}. --json prints the figures")
    return out / "validation.html"


def _names(tables: list[Source]) -> list[str]:
    names = [PurePath(name_of(table)).name if is_file(table) else "table" for table in tables]
    return [
        name if names.count(name) == 1 else name_of(table) if is_file(table) else f"{name} {number}"
        for number, (name, table) in enumerate(zip(names, tables, strict=True), 1)
    ]


def _remember(fingerprint: str, found: JudgeAgreement, labels: str) -> None:
    """Too few labels replace nothing, and a run without arms keeps the slope of one that had them."""
    if "qwk" not in found.intervals:
        return
    slope, fit, statement = found.slope if "slope" in found.intervals else None, found.fit_to_gate, found.statement
    if slope is None and (earlier := find_validation(fingerprint)):
        slope = earlier.slope
        if earlier.fit_to_gate and found.intervals["qwk"][0] >= MIN_QWK:
            fit, statement = True, earlier.statement
    today = date.today().isoformat()
    keep_validation(fingerprint, Cached(found.qwk, slope, found.pairs, fit, statement, labels, today))


def _notes(scorer: Scorer, judges: Sequence[JudgeAgreement]) -> list[str]:
    notes = [
        f"There are no figures by {column.name}, which has over {MAX_SEGMENTS} values."
        for column in scorer.dimensions
        if column.n_unique() > MAX_SEGMENTS
    ]
    if scorer.arms and (lacking := int(np.isnan(scorer.arms.human[:, -1]).sum())):
        notes.append(
            f"{lacking:,} of the arms' {len(scorer.arms.human):,} queries are left out of the paired figures: an arm "
            f"lacks them, or people did not label all that moved in their top {scorer.arms.experiment.k}. "
            "A lower --k may keep more."
        )
    if len({judge.pairs for judge in judges}) > 1:
        notes.append("The judges were not all measured on the same pairs, so small differences say little.")
    return notes


def _per_query(arms: Arms, judges: Sequence[JudgeAgreement], scores: Sequence[Floats]) -> pl.DataFrame:
    human = pl.DataFrame(arms.human, [f"human_{name}" for name in SCORES], orient="row")
    return pl.concat(
        arms.experiment.names.with_columns(*human, *pl.DataFrame(own, SCORES, orient="row"), judge=pl.lit(judge.name))
        for judge, own in zip(judges, scores, strict=True)
    ).fill_nan(None)
