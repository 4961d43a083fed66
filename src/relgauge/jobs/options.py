"""How options are declared, and those that several commands share.

An option is `Annotated[type, help]`, with its `--help` group as an optional third member. A job gives the default:
`seed: opt.Seed = 0`. Its own options can join a group: `budget: Annotated[int | None, "...", Group.COST] = None`.
"""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin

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
type ShortLists = Annotated[bool, "an arm's lists really are shorter than another's", Group.MEASURE]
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


@dataclass(frozen=True)
class Option:
    """One parameter of a job, as the command line and relgauge.toml see it."""

    parameter: inspect.Parameter
    types: list[Any]  # the members of its union, without None
    help: str
    group: Group | None = None

    @property
    def name(self) -> str:
        return self.parameter.name

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"

    @property
    def keyword(self) -> bool:
        return self.parameter.kind is self.parameter.KEYWORD_ONLY

    @property
    def variadic(self) -> bool:
        return self.parameter.kind is self.parameter.VAR_POSITIONAL

    @property
    def required(self) -> bool:
        return self.parameter.default is self.parameter.empty and not self.variadic

    @property
    def choices(self) -> tuple[str, ...] | None:
        return get_args(self.types[0]) if get_origin(self.types[0]) is Literal else None

    @property
    def takes_many(self) -> bool:
        return self._has(Sequence)

    @property
    def takes_path(self) -> bool:
        return self._has(Path, os.PathLike)

    @property
    def expected(self) -> str:
        if self.choices:
            return " or ".join(f'"{choice}"' for choice in self.choices)
        plain = {bool: "true or false", int: "a whole number", float: "a number"}
        return plain.get(self.types[0], "text in quotes, or a list of such" if self.takes_many else "text in quotes")

    def accepts(self, value: Any) -> bool:
        """Whether a value from a TOML file has this option's type."""
        if self.choices:
            return value in self.choices
        if isinstance(value, list):
            return self._has(Sequence, list) and all(isinstance(member, str) for member in value)
        also = {str: [Sequence], int: [float], dict: [Mapping]}
        return self._has(type(value), *also.get(type(value), []))

    def _has(self, *types: Any) -> bool:
        return any((get_origin(member) or member) in types for member in self.types)


def options_of(job: Callable[..., Any]) -> list[Option]:
    found = []
    for parameter in inspect.signature(job).parameters.values():
        kind, purpose, *group = get_args(_unaliased(parameter.annotation))
        found.append(Option(parameter, _members(kind), purpose, *group))
    return found


def _unaliased(kind: Any) -> Any:
    return _unaliased(kind.__value__) if isinstance(kind, TypeAliasType) else kind


def _members(kind: Any) -> list[Any]:
    if get_origin(kind := _unaliased(kind)) is Union:
        return [member for part in get_args(kind) for member in _members(part)]
    return [] if kind is NoneType else [kind]
