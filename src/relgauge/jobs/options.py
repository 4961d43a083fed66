"""The options that several commands share, each declared once.

An option is `Annotated[type, help]`, with its `--help` group as an optional third member. A job gives the default:
`seed: opt.Seed = 0`. Its own options can join a group: `budget: Annotated[int | None, "...", Group.COST] = None`.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from relgauge.tables.source import Source


class Group(StrEnum):
    """The headings of `--help`, in order. Options with no group come first."""

    LABELS = "where labels come from"
    JUDGE = "the judge's settings"
    COST = "how much to label"
    TRAFFIC = "queries, traffic and segments"
    MEASURE = "what is measured"
    VERDICT = "the verdict"
    INPUT = "reading your files"
    OUTPUT = "output"


def several(value: Any) -> list[Any]:
    """The values of an option that takes one or many, as a list: from Python, one need not be in a list."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


_ITEMS = "the catalogue: item_id, image and text columns"
Items: TypeAlias = Annotated[Source | None, _ITEMS, Group.LABELS]
RequiredItems: TypeAlias = Annotated[Source, _ITEMS, Group.LABELS]
Judge: TypeAlias = Annotated[
    str | Path | None, "the judge: default, a hub model id, a trained judge's folder or a server's URL", Group.LABELS
]
Labels: TypeAlias = Annotated[
    Source | Sequence[Source] | None, "tables of labels that you have: query, item_id, label", Group.LABELS
]
Judged: TypeAlias = Annotated[Source | None, "a table of a model's labels, in place of --judge", Group.LABELS]
Scale: TypeAlias = Annotated[
    str | None, "the lowest and highest label, such as 0-3 (default: the file's, or 1-5)", Group.LABELS
]
JudgedScale: TypeAlias = Annotated[
    str | None, "the scale of --judged, if it differs from --scale and `label` did not write the table", Group.LABELS
]
Use: TypeAlias = Annotated[
    Literal["score", "label"] | None, "use a judge's expected score (the default) or its whole label", Group.LABELS
]

Guideline: TypeAlias = Annotated[
    str | Path | None, "a text file that tells a generative judge what the grades mean", Group.JUDGE
]
ImageSize: TypeAlias = Annotated[int | None, "the size, in pixels a side, at which a VLM sees images", Group.JUDGE]
Precision: TypeAlias = Annotated[
    str | None, "int8, float8, float16, bfloat16 or float32 (default: the best for this machine)", Group.JUDGE
]
Device: TypeAlias = Annotated[
    str | None, "where models run: cpu, cuda, cuda:N or mps (default: the fastest that works)", Group.JUDGE
]
Ray: TypeAlias = Annotated[
    str | int | None,
    "judge in parallel with Ray: local (one worker per GPU), a number of workers, auto or a cluster's address",
    Group.JUDGE,
]
RequestFields: TypeAlias = Annotated[
    Sequence[str] | Mapping[str, Any], "extra fields for each request to a server judge, as name=JSON", Group.JUDGE
]
Reasons: TypeAlias = Annotated[bool, "have a generative judge give a one-sentence reason for each grade", Group.JUDGE]

DryRun: TypeAlias = Annotated[
    bool, "label nothing: show the new labels, tokens, time and cost that the run needs, and one prompt", Group.COST
]
Price: TypeAlias = Annotated[
    str | float | None, "a server's price per million input tokens, or input,output such as 0.15,0.6", Group.COST
]

Queries: TypeAlias = Annotated[Source | None, "id and text, for files that name queries by id", Group.TRAFFIC]
Sample: TypeAlias = Annotated[Source | None, "the weighted sample that the arms were collected for", Group.TRAFFIC]
Log: TypeAlias = Annotated[Source | None, "a query log, to weight the queries by their traffic", Group.TRAFFIC]
Cuts: TypeAlias = Annotated[
    str,
    "where the log's head and torso end: shares of all searches, or the least count of each, such as 1000,50",
    Group.TRAFFIC,
]
Segments: TypeAlias = Annotated[Source | None, "query, then one column for each kind of segment", Group.TRAFFIC]
Absent: TypeAlias = Annotated[
    Literal["bound", "empty", "skip"],
    "how to count a query that an arm lacks: widen the interval, as a search with no results, or not at all",
    Group.TRAFFIC,
]

K: TypeAlias = Annotated[
    int | None, "how many results of each list count (default: 25, or the longest list if shorter)", Group.MEASURE
]
Metrics: TypeAlias = Annotated[Sequence[str], "metrics to report, such as nDCG@10 P@5 RR@10 AP", Group.MEASURE]
Relevant: TypeAlias = Annotated[
    float | None, "the lowest label that counts as relevant (default: any above the scale's middle)", Group.MEASURE
]
Unlabelled: TypeAlias = Annotated[
    Literal["bound", "lowest"],
    "how to count a pair with no label: widen the interval, or as the lowest grade",
    Group.MEASURE,
]
Seed: TypeAlias = Annotated[int, "the seed of every random choice", Group.MEASURE]

Validation: TypeAlias = Annotated[
    str | Path | None, "the JSON file from `validate --out`: how far the judge agrees with your raters", Group.VERDICT
]
JudgeError: TypeAlias = Annotated[
    float | None,
    "the systematic error to allow for in the labels, in grades; 0 takes them as exact (default: by their source)",
    Group.VERDICT,
]
Gate: TypeAlias = Annotated[
    bool, "exit with 3 unless the verdict is improved or no_harm and no segment is harmed", Group.VERDICT
]
FailOn: TypeAlias = Annotated[
    Literal["harmed"] | None, "exit with 3 only on evidence of harm, overall or in a segment", Group.VERDICT
]

Arms: TypeAlias = Annotated[
    Sequence[str], "in one table of all arms, the names of those to use, the control's first", Group.INPUT
]
Columns: TypeAlias = Annotated[Sequence[str], "your names for columns, as ours=yours", Group.INPUT]
Headers: TypeAlias = Annotated[
    Sequence[str], "'Name: value' or 'HOST Name: value', sent when fetching images from URLs", Group.INPUT
]
