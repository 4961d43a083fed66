"""A progress bar that appears after one second, so that a quick job does not even import tqdm."""

import sys
import time
from typing import Any

_QUIET_SECONDS = 1.0


class Progress:
    def __init__(self, description: str, total: int, unit: str) -> None:
        self._settings = {"desc": description, "total": total, "unit": unit}
        self._done = 0
        self._started = time.monotonic()
        self._bar: Any = None

    def advance(self, steps: int) -> None:
        self._done += steps
        if self._bar is not None:
            self._bar.update(steps)
        elif time.monotonic() > self._started + _QUIET_SECONDS:
            from tqdm import tqdm

            pause = 0.2 if sys.stderr.isatty() else 15  # a log file keeps every redraw
            self._bar = tqdm(initial=self._done, mininterval=pause, maxinterval=60, smoothing=0.05, **self._settings)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
