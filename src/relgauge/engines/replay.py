"""Sending the requests: side by side, at a bounded rate, and again when the engine stumbles."""

import logging
import multiprocessing
import ssl
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from pathlib import Path

import httpx

from relgauge.common.errors import InputError
from relgauge.common.text import tell
from relgauge.engines.engine import Engine
from relgauge.engines.hits import Failure, Hit, reason
from relgauge.engines.template import Row
from relgauge.tables.formats.json_files import parse_json

MAX_ANSWER_BYTES = 50_000_000
FIRST_PAUSE = 0.25  # seconds, doubling with each try
_LONGEST_PAUSE = 4.0
_FLAKY_TRIES = 4
_BUSY = (429, 502, 503)


@dataclass(frozen=True)
class Pace:
    concurrency: int
    rate: float  # requests a second
    timeout: float  # for one request
    patience: float  # for an engine that is down or overloaded


class Replay:
    def __init__(self, engine: Engine, pace: Pace, *, with_fields: bool) -> None:
        self._engine, self._pace, self._with_fields = engine, pace, with_fields
        trust = engine.verify
        self._client = httpx.Client(
            verify=ssl.create_default_context(cafile=Path(trust).expanduser()) if isinstance(trust, str) else trust,
            timeout=pace.timeout,
            limits=httpx.Limits(max_connections=pace.concurrency, max_keepalive_connections=pace.concurrency),
        )
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._next_turn = self._last_answer = self._last_notice = float("-inf")
        self._reached = False

    def answers(self, rows: Sequence[Row]) -> Generator[tuple[Row, list[Hit] | Failure]]:
        """Each row with its outcome, as they arrive."""
        # This pool's threads are daemons, so Ctrl-C does not wait for the requests in flight.
        with _unlogged(), self._client, ThreadPool(self._pace.concurrency) as pool:
            outcomes = pool.imap_unordered(lambda row: (row, self._outcome(row)), rows)
            try:
                while True:
                    # Under the signal handler that Polars installs, Ctrl-C cannot end a wait that has no limit.
                    with suppress(multiprocessing.TimeoutError):
                        yield outcomes.next(timeout=1)
            except StopIteration:
                return
            finally:
                self._stopped.set()

    def _outcome(self, row: Row) -> list[Hit] | Failure:
        tries = flaky = 0
        failing_since = None
        while self._await_turn():
            try:
                hits = self._ask(row)
                self._last_answer = time.monotonic()
                return hits
            except Failure as raised:
                cause = " ".join(self._engine.secrets.out_of_message(raised.cause).split())[:300]
                failure = Failure(cause, raised.kind)
            now = time.monotonic()
            tries, flaky, failing_since = tries + 1, flaky + (failure.kind == "flaky"), failing_since or now
            if failure.kind in ("final", "fatal"):
                return failure
            # An engine that was never reached is more likely a wrong address than a restart.
            if now - failing_since >= self._pace.patience or (not self._reached and tries == _FLAKY_TRIES):
                return failure if self._last_answer > failing_since else Failure(cause, "fatal")
            if flaky == _FLAKY_TRIES:
                return failure
            if tries == _FLAKY_TRIES and now > self._last_notice + self._pace.patience:
                self._last_notice = now
                tell(f"{self._engine.host}: {cause}. Trying again for up to {self._pace.patience:g} s.")
            self._stopped.wait(min(FIRST_PAUSE * 2 ** min(tries - 1, 10), _LONGEST_PAUSE))
        return Failure("stopped", "fatal")

    def _await_turn(self) -> bool:
        while True:
            with self._lock:
                wait = self._next_turn - time.monotonic()
                if wait <= 0:
                    self._next_turn = time.monotonic() + 1 / self._pace.rate
                    return not self._stopped.is_set()
            if self._stopped.wait(wait):
                return False

    def _ask(self, row: Row) -> list[Hit]:
        try:
            response = self._client.send(self._engine.request(row), stream=True)
            self._reached = True
            body = self._body(response)
            if not response.is_success:
                raise self._refusal(response, body)
            hits = self._engine.reader.hits(
                parse_json(body, "the answer"), self._engine.k, with_fields=self._with_fields
            )
        except (httpx.ConnectTimeout, httpx.NetworkError, httpx.RemoteProtocolError) as error:
            raise Failure(f"no connection ({error})", "busy") from None
        except httpx.TimeoutException:
            self._reached = True
            raise Failure(f"no answer in {self._pace.timeout:g} s", "flaky") from None
        except (httpx.HTTPError, InputError) as error:
            raise Failure(str(error), "final") from None
        clean = self._engine.secrets.out_of_item
        return [Hit(hit.item_id, {name: clean(text) for name, text in hit.fields.items()}) for hit in hits]

    def _body(self, response: httpx.Response) -> str:
        body, deadline = bytearray(), time.monotonic() + self._pace.timeout
        try:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_ANSWER_BYTES:
                    raise Failure(f"the answer is larger than the limit of {MAX_ANSWER_BYTES:,} bytes", "final")
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("")
        finally:
            response.close()
        return body.decode(response.encoding or "utf-8", "replace").removeprefix("\ufeff")

    def _refusal(self, response: httpx.Response, body: str) -> Failure:
        status = response.status_code
        with suppress(InputError):
            body = reason(parse_json(body, "the answer"))
        if response.is_redirect:
            body = "a redirect, which is not followed. Put the final address in the engine's file"
        with suppress(ValueError), self._lock:  # every worker waits, not only the one that was told to
            asked = min(float(response.headers.get("retry-after", "")), self._pace.patience)
            self._next_turn = max(self._next_turn, time.monotonic() + asked)
        cause = f"HTTP {status}: {body or response.reason_phrase}"
        if status in _BUSY:
            return Failure(cause, "busy")
        if status == 408 or response.is_server_error:
            return Failure(cause, "flaky")
        return Failure(cause, "fatal" if status == 401 else "final")  # wrong passwords in a row can lock an account


@contextmanager
def _unlogged() -> Iterator[None]:
    """httpx logs each URL, and with it any key among the parameters."""
    logger = logging.getLogger("httpx")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled
