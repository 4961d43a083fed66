"""A progress bar that appears after one second, so that a quick job does not even import tqdm."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_DELAY = ContextVar("seconds before a progress bar", default=1.0)
_QUIET_DELAY = 30.0


@contextmanager
def quiet_progress(quiet: bool = True) -> Iterator[None]:
    """Inside the block, only a very slow step gets a bar. It is for a caller that shows its own progress."""
    token = _DELAY.set(_QUIET_DELAY if quiet else _DELAY.get())
    try:
        yield
    finally:
        _DELAY.reset(token)


class Progress:
    def __init__(self, description: str, total: int, unit: str) -> None:
        self._settings = {"desc": description, "total": total, "unit": unit}
        self._done, self._total = 0, total
        self._shown_from = time.monotonic() + _DELAY.get()
        self._bar: Any = None

    def advance(self, steps: int) -> None:
        self._done += steps
        if self._bar is not None:
            self._bar.update(steps)
        elif time.monotonic() > self._shown_from and self._done < self._total:
            from tqdm import tqdm

            pause = 0.2 if sys.stderr.isatty() else 15  # a log file keeps every redraw
            self._bar = tqdm(initial=self._done, mininterval=pause, maxinterval=60, smoothing=0.05, **self._settings)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
