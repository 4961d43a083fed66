"""What every command returns, and how text reaches the terminal."""

import dataclasses
import html
import json
import re
import sys
from typing import Any

# Escape codes and bidirectional overrides in users' text would otherwise rewrite the screen.
_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def tell(message: str) -> None:
    """Progress goes to standard error, so that standard output holds the result alone."""
    print(printable(message), file=sys.stderr, flush=True)


@dataclasses.dataclass(frozen=True, repr=False)
class Result:
    """A result's fields are the keys that `--json` prints, but for those with `repr=False`, such as tables."""

    def summary(self) -> str:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        return _plain(self)

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def __repr__(self) -> str:
        return printable(self.summary())

    def _repr_html_(self) -> str:
        """For a notebook: the summary, then the ends of each table that the result holds."""
        hidden = (getattr(self, field.name) for field in dataclasses.fields(self) if not field.repr)
        tables = "".join(table._repr_html_() for table in hidden if hasattr(table, "_repr_html_"))
        return f'<div class="tex2jax_ignore mathjax_ignore"><pre>{html.escape(repr(self))}</pre>{tables}</div>'


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value) if field.repr}
    if isinstance(value, list | tuple):
        return [_plain(member) for member in value]
    if isinstance(value, dict):
        return {key: _plain(member) for key, member in value.items()}
    return value
