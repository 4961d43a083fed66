"""A job's options, read from its function's signature.

An option is `Annotated[type, help]`, with its `--help` group as an optional third member.
"""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from types import NoneType
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin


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
        also: dict[type, list[Any]] = {str: [Sequence], int: [float], dict: [Mapping]}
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
