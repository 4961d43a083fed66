"""The one retry policy for HTTP services: search engines, model servers and image hosts."""

import math
import threading
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING

import tenacity

from relgauge.common.numbers import duration
from relgauge.common.text import tell

if TYPE_CHECKING:
    import httpx

FIRST_PAUSE = 0.25  # seconds; it doubles with each try
LONGEST_PAUSE = 8.0
FEW_TRIES = 4
_SECONDS_BEFORE_NOTICE = 5.0


class TransientError(Exception):
    """One attempt failed, and another may succeed. The message is shown to users, so it must hold no secret.

    `busy` means that the whole service is down or overloaded, which is worth many tries. Otherwise this request may
    itself be the cause (a read time-out, a 500), and it gets only a few. `reached` is false if no connection was made.
    """

    def __init__(self, cause: str, *, busy: bool = False, reached: bool = True) -> None:
        super().__init__(cause)
        self.busy, self.reached = busy, reached
        self.rate_limited, self.retry_after = False, 0.0


class RequestFailed(Exception):
    """One request has used up its tries. Other requests may still succeed."""


class ServiceDown(RequestFailed):
    """The service was never reached, or has answered no request for the whole of the policy's patience."""


def transient_error(response: "httpx.Response", cause: str) -> TransientError | None:
    """The error to raise if the response's status is worth a retry (408, 429 and 5xx), or else None."""
    status = response.status_code
    if status not in (408, 429) and status < 500:
        return None
    error = TransientError(cause, busy=status in (429, 502, 503, 529))
    error.rate_limited, error.retry_after = status == 429, retry_after(response)
    return error


def retry_after(response: "httpx.Response") -> float:
    """The seconds that the Retry-After header asks for, as a number or as a date. 0 if there is none."""
    asked = response.headers.get("retry-after", "")
    try:
        return float(asked) if asked[:1].isdecimal() else parsedate_to_datetime(asked).timestamp() - time.time()
    except ValueError:
        return 0.0


class RetryPolicy:
    """Retries the requests to one service, with exponential back-off. All threads that call the service share one.

    `patience` is how many seconds an outage may last. `rate` caps the attempts a second. A Retry-After header holds
    back every thread, for at most `patience`. If `name` is given, a long wait is announced on standard error.
    """

    def __init__(self, name: str | None = None, *, patience: float, rate: float = math.inf) -> None:
        self._name, self._patience, self._interval = name, patience, 1 / rate
        self._lock = threading.Lock()
        self._next_turn = self._last_answer = self._last_notice = -math.inf
        self._reached = False

    def call[T](self, attempt: Callable[[], T], *, stopped: threading.Event | None = None, retry: bool = True) -> T:
        """Call `attempt` until it raises no `TransientError`. Any other exception passes through at once.

        Raises `RequestFailed` or `ServiceDown` with the last cause. Setting `stopped` ends any wait.
        """
        stop, errors = stopped or threading.Event(), list[TransientError]()
        began = time.monotonic()

        def attempt_in_turn() -> T:
            nonlocal began
            self._await_turn(stop)
            began = began if errors else time.monotonic()
            try:
                answer = attempt()
            except TransientError as error:
                errors.append(error)
                with self._lock:
                    self._reached |= error.reached
                    self._next_turn = max(self._next_turn, time.monotonic() + min(error.retry_after, self._patience))
                raise
            except Exception:
                self._reached = True
                raise
            self._reached, self._last_answer = True, time.monotonic()
            return answer

        def give_up(_: tenacity.RetryCallState) -> None:
            raise (ServiceDown if not retry or self._is_down(began, errors) else RequestFailed)(str(errors[-1]))

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            stop=lambda _: not retry or self._is_down(began, errors) or self._is_out_of_tries(began, errors),
            wait=tenacity.wait_exponential(FIRST_PAUSE, LONGEST_PAUSE) + tenacity.wait_random(0, FIRST_PAUSE),
            sleep=tenacity.sleep_using_event(stop),
            before_sleep=lambda _: self._announce_wait(began, errors[-1]),
            retry_error_callback=give_up,
        )(attempt_in_turn)

    def _is_down(self, began: float, errors: list[TransientError]) -> bool:
        # A service that was never reached is more likely a wrong address than a restart.
        never_reached = not self._reached and len(errors) >= FEW_TRIES
        return never_reached or time.monotonic() - max(began, self._last_answer) >= self._patience

    def _is_out_of_tries(self, began: float, errors: list[TransientError]) -> bool:
        if errors[-1].rate_limited:  # keep retrying a 429 for as long as other requests succeed
            return False
        if errors[-1].busy:
            return time.monotonic() - began >= self._patience
        return sum(not error.busy for error in errors) >= FEW_TRIES

    def _await_turn(self, stopped: threading.Event) -> None:
        while not stopped.is_set():
            with self._lock:
                if (wait := self._next_turn - time.monotonic()) <= 0:
                    self._next_turn = time.monotonic() + self._interval
                    return
            stopped.wait(wait)
        raise RequestFailed("the run was stopped")

    def _announce_wait(self, began: float, error: TransientError) -> None:
        now = time.monotonic()
        silent = max(now, self._next_turn) - max(began, self._last_answer) > _SECONDS_BEFORE_NOTICE
        if self._name and silent and now > self._last_notice + self._patience:
            self._last_notice = now
            tell(f"{self._name}: {error}. Trying again for up to {duration(self._patience)}.")
