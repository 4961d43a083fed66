"""The base class of what every command returns."""

import dataclasses
import html
import json
from functools import singledispatch
from typing import Any

from relgauge.common.options import FROM_CONFIG
from relgauge.common.text import printable


@dataclasses.dataclass(frozen=True, repr=False)
class Result:
    """The fields are the keys that `--json` prints, except those with `repr=False`, such as tables.

    A simple result overrides `summary`. For the others, the report package registers its renderers with `as_text`,
    `as_markdown` and `as_html`, so that no result type has to import it.
    """

    config: dict[str, Any] | None = dataclasses.field(default_factory=FROM_CONFIG.get, kw_only=True)
    """The options that came from relgauge.toml. The JSON has this key only if there were any."""

    def summary(self) -> str:
        return as_text(self)

    def markdown(self) -> str:
        return as_markdown(self)

    def to_dict(self) -> dict[str, Any]:
        return _plain(self)

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def __repr__(self) -> str:
        return printable(self.summary())

    def _repr_html_(self) -> str:
        return as_html(self)


@singledispatch
def as_text(result: Result) -> str:
    return result.to_json()


@singledispatch
def as_markdown(result: Result) -> str:
    """The summary as an indented code block, in which nothing is markup."""
    return "\n".join(f"    {line}" for line in repr(result).splitlines())


@singledispatch
def as_html(result: Result) -> str:
    """For a notebook: the summary, then the first and last rows of each table that the result holds."""
    hidden = (getattr(result, field.name) for field in dataclasses.fields(result) if not field.repr)
    tables = "".join(table._repr_html_() for table in hidden if hasattr(table, "_repr_html_"))
    return f'<div class="tex2jax_ignore mathjax_ignore"><pre>{html.escape(repr(result))}</pre>{tables}</div>'


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        shown = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.repr}
        return {name: _plain(member) for name, member in shown.items() if member or name != "config"}
    if isinstance(value, list | tuple):
        return [_plain(member) for member in value]
    if isinstance(value, dict):
        return {key: _plain(member) for key, member in value.items()}
    return value
