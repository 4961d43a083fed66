"""Text for the terminal: messages, notices about the inputs, paragraphs and tables."""

import re
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

Fields = Mapping[str, Sequence[str]]
"""An item's text: column name to its values (one for a plain column, several for a list). Empty ones are left out."""

WIDTH = 100
_NOTICES: ContextVar[list[str] | None] = ContextVar("notices", default=None)
# Escape codes and bidirectional overrides in users' text would otherwise rewrite the screen.
_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def tell(message: str) -> None:
    """Print a message to standard error, so that standard output holds only the result."""
    bars = getattr(sys.modules.get("tqdm"), "tqdm", None)  # A progress bar may be showing, and this writes above it.
    (bars.write if bars else print)(printable(message), file=sys.stderr)
    sys.stderr.flush()


def notice(message: str) -> None:
    """Say how an input was interpreted. It is printed now, and kept for the result if the job collects notices."""
    kept = _NOTICES.get()
    if kept is None or message not in kept:
        tell(message)
        if kept is not None:
            kept.append(message)


@contextmanager
def collected_notices() -> Iterator[list[str]]:
    """The list of the distinct notices that are given inside the block, after those of an enclosing one."""
    notices = list(_NOTICES.get() or ())
    token = _NOTICES.set(notices)
    try:
        yield notices
    finally:
        _NOTICES.reset(token)


def paragraph(text: str, bullet: str = "") -> str:
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_on_hyphens=False,
        break_long_words=False,
    )


def table(rows: Sequence[Sequence[str]], *, left: int = 1) -> str:
    """A plain-text table. The first `left` columns are left-aligned, and the others right-aligned."""
    cells = [[printable(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligned = (
        [
            cell.ljust(width) if place < left else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        for row in cells
    )
    return "\n".join(("  " + "  ".join(row)).rstrip() for row in aligned)
