"""The options that several commands share. A job gives the default, as in `seed: opt.Seed = 0`.

A job's own options can join a group of `--help`: `budget: Annotated[int | None, "...", opt.Group.COST] = None`.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from relgauge.common.signatures import Group
from relgauge.tables.source import Source


def several(value: Any) -> list[Any]:
    """The values of an option that takes one or many, as a list: from Python, one need not be in a list."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


_ITEMS = "the catalogue: item_id, image and text columns"
type Items = Annotated[Source | None, _ITEMS, Group.LABELS]
type RequiredItems = Annotated[Source, _ITEMS, Group.LABELS]
type Judge = Annotated[
    str | Path | None, "the judge: default, a hub model id, a trained judge's folder or a server's URL", Group.LABELS
]
type Labels = Annotated[
    Source | Sequence[Source] | None, "tables of labels that you have: query, item_id, label", Group.LABELS
]
type Judged = Annotated[Source | None, "a table of a model's labels, in place of --judge", Group.LABELS]
type Scale = Annotated[
    str | None, "the lowest and highest label, such as 0-3 (default: the file's, or 1-5)", Group.LABELS
]
type JudgedScale = Annotated[
    str | None, "the scale of --judged, if it differs from --scale and `label` did not write the table", Group.LABELS
]
type Use = Annotated[
    Literal["score", "label"] | None, "use a judge's expected score (the default) or its whole label", Group.LABELS
]

type Guideline = Annotated[
    str | Path | None, "a text file that tells a generative judge what the grades mean", Group.JUDGE
]
type ImageSize = Annotated[int | None, "the size, in pixels a side, at which a VLM sees images", Group.JUDGE]
type Precision = Annotated[
    str | None, "int8, float8, float16, bfloat16 or float32 (default: the best for this machine)", Group.JUDGE
]
type Device = Annotated[str | None, "where models run: cpu, cuda or mps (default: the fastest that works)", Group.JUDGE]
type Ray = Annotated[
    str | int | None,
    "judge in parallel with Ray: local (one worker per GPU), a number of workers, auto or a cluster's address",
    Group.JUDGE,
]
type RequestFields = Annotated[
    Sequence[str] | Mapping[str, Any], "extra fields for each request to a server judge, as name=JSON", Group.JUDGE
]
type Reasons = Annotated[bool, "have a generative judge give a one-sentence reason for each grade", Group.JUDGE]

type DryRun = Annotated[
    bool, "label nothing: show the new labels, tokens, time and cost that the run needs, and one prompt", Group.COST
]
type Price = Annotated[
    str | float | None, "a server's price per million input tokens, or input,output such as 0.15,0.6", Group.COST
]

type Queries = Annotated[Source | None, "id and text, for files that name queries by id", Group.TRAFFIC]
type Sample = Annotated[Source | None, "the weighted sample that the arms were collected for", Group.TRAFFIC]
type Log = Annotated[Source | None, "a query log, to weight the queries by their traffic", Group.TRAFFIC]
type Cuts = Annotated[
    str,
    "where the log's head and torso end: shares of all searches, or the least count of each, such as 1000,50",
    Group.TRAFFIC,
]
type Segments = Annotated[Source | None, "query, then one column for each kind of segment", Group.TRAFFIC]
type Absent = Annotated[
    Literal["bound", "empty", "skip"],
    "how to count a query that an arm lacks: widen the interval, as a search with no results, or not at all",
    Group.TRAFFIC,
]

type K = Annotated[
    int | None, "how many results of each list count (default: 25, or the longest list if shorter)", Group.MEASURE
]
type ShortLists = Annotated[bool, "accept an arm whose lists are shorter than another's", Group.MEASURE]
type Ties = Annotated[
    Literal["file", "trec_eval"],
    "the order of results with equal scores: the file's, or trec_eval's (by item id, descending)",
    Group.MEASURE,
]
type Metrics = Annotated[Sequence[str], "metrics to report, such as nDCG@10 P@5 RR@10 AP", Group.MEASURE]
type Relevant = Annotated[
    float | None, "the lowest label that counts as relevant (default: any above the scale's middle)", Group.MEASURE
]
type Unlabelled = Annotated[
    Literal["bound", "lowest"],
    "how to count a pair with no label: widen the interval, or as the lowest grade",
    Group.MEASURE,
]
type Seed = Annotated[int, "the seed of every random choice", Group.MEASURE]

type Validation = Annotated[
    str | Path | None, "the JSON file from `validate --out`: how far the judge agrees with your raters", Group.VERDICT
]
type JudgeError = Annotated[
    float | None,
    "the systematic error to allow for in the labels, in grades; 0 takes them as exact (default: by their source)",
    Group.VERDICT,
]
type Gate = Annotated[
    bool, "exit with 3 unless the verdict is improved or no_harm and no segment is harmed", Group.VERDICT
]
type FailOn = Annotated[
    Literal["harmed"] | None, "exit with 3 only on evidence of harm, overall or in a segment", Group.VERDICT
]

type Arms = Annotated[
    Sequence[str], "in one table of all arms, the names of those to use, the control's first", Group.INPUT
]
type Columns = Annotated[Sequence[str], "your names for columns, as ours=yours", Group.INPUT]
type Headers = Annotated[
    Sequence[str], "'Name: value' or 'HOST Name: value', sent when fetching images from URLs", Group.INPUT
]
