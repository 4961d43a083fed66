"""A call of a command, written out as a line that a user can paste into a shell."""

import inspect
import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

_MAY_BE_SECRET = ("headers", "request_fields")
_CREDENTIALS = re.compile(r"(?<=://)[^/]*@|(?<=[?&])(?!api-version=)[^&#]*")


@dataclass(frozen=True)
class CommandLine:
    command: str
    arguments: tuple[Any, ...]
    options: Mapping[str, Any]

    @classmethod
    def of(cls, job: Callable[..., Any], given: Mapping[str, Any]) -> Self:
        """`given` holds the job's arguments by name. Those at their defaults are left out."""
        arguments, options = [], {}
        for name, parameter in inspect.signature(job).parameters.items():
            value = given[name]
            if parameter.kind is parameter.VAR_POSITIONAL:
                arguments += value
            elif parameter.kind is not parameter.KEYWORD_ONLY:
                arguments += [] if value is None else [value]
            elif type(value) is not type(parameter.default) or value != parameter.default:
                options[name] = value
        return cls(job.__name__, tuple(arguments), {n: v for n, v in options.items() if n not in _MAY_BE_SECRET})

    def with_options(self, **changes: Any) -> Self:
        """None removes an option."""
        return replace(self, options={**self.options, **changes})

    def another(self, command: str, *arguments: Any, keep: tuple[str, ...] = (), **options: Any) -> "CommandLine":
        """Another command, with those of this one's options that `keep` names."""
        return CommandLine(command, arguments, {name: self.options.get(name) for name in keep} | options)

    def __str__(self) -> str:
        words = ["relgauge", self.command, *(_word(value, f"arm-{n}") for n, value in enumerate(self.arguments, 1))]
        for name, value in self.options.items():
            flag, values = f"--{name.replace('_', '-')}", value if isinstance(value, list | tuple) else [value]
            if value is True:
                words.append(flag)
            elif value is not None and value is not False and len(values):
                texts = [_word(each, name) for each in values]
                words += [f"{flag}={texts[0]}"] if texts[0].startswith("-") else [flag, *texts]
        return " ".join(words)


def _word(value: Any, name: str) -> str:
    """A table or a judge that was passed from Python has no name, so a placeholder stands for it."""
    if not isinstance(value, str | int | float | os.PathLike):
        return name.upper()
    text = str(value)
    return shlex.quote(_CREDENTIALS.sub("", text) if "://" in text else text)
