"""Sending the requests: concurrently, at a bounded rate, and again after a transient failure."""

import logging
import multiprocessing
import ssl
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing.pool import ThreadPool
from pathlib import Path

import httpx

from relgauge.common.errors import InputError
from relgauge.common.http import RequestFailed, RetryPolicy, ServiceDown, TransientError, transient_error
from relgauge.engines.engine import Engine
from relgauge.engines.failures import SearchError, error_message
from relgauge.engines.hits import Hit
from relgauge.engines.template import Row
from relgauge.tables.formats.json_files import parse_json

MAX_ANSWER_BYTES = 50_000_000


@dataclass(frozen=True)
class RequestLimits:
    concurrency: int
    rate: float  # requests a second
    timeout: float  # for one request
    patience: float  # for an engine that is down or overloaded


@dataclass(frozen=True)
class Failure:
    cause: str
    transient: bool  # the same request may work later
    affects_all: bool = False  # other searches would fail too


class _Unauthorized(SearchError):
    """No further request is sent, since wrong passwords in a row can lock an account."""


class Replay:
    def __init__(self, engine: Engine, limits: RequestLimits, *, with_fields: bool) -> None:
        self._engine, self._limits, self._with_fields = engine, limits, with_fields
        trust = engine.verify
        self._client = httpx.Client(
            verify=ssl.create_default_context(cafile=Path(trust).expanduser()) if isinstance(trust, str) else trust,
            timeout=limits.timeout,
            limits=httpx.Limits(max_connections=limits.concurrency, max_keepalive_connections=limits.concurrency),
        )
        self._retries = RetryPolicy(engine.host, patience=limits.patience, rate=limits.rate)
        self._stopped = threading.Event()

    def answers(self, rows: Sequence[Row]) -> Generator[tuple[Row, list[Hit] | Failure]]:
        """Each row with its outcome, as they arrive."""
        # This pool's threads are daemons, so Ctrl-C does not wait for the requests in flight.
        with _unlogged(), self._client, ThreadPool(self._limits.concurrency) as pool:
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
        try:
            return self._retries.call(lambda: self._attempt(row), stopped=self._stopped)
        except RequestFailed as error:
            return Failure(str(error), transient=True, affects_all=isinstance(error, ServiceDown))
        except (SearchError, InputError, httpx.HTTPError) as error:
            return Failure(self._cause(error), transient=False, affects_all=isinstance(error, _Unauthorized))

    def _attempt(self, row: Row) -> list[Hit]:
        try:
            hits = self._engine.reader.hits(self._answer(row), self._engine.k, with_fields=self._with_fields)
        except TransientError as error:
            error.args = (self._cause(error),)  # the retry policy prints it
            raise
        clean = self._engine.secrets.out_of_item
        return [replace(hit, fields={name: clean(text) for name, text in hit.fields.items()}) for hit in hits]

    def _cause(self, error: Exception) -> str:
        return " ".join(self._engine.secrets.out_of_message(str(error)).split())[:300]

    def _answer(self, row: Row) -> object:
        try:
            response = self._client.send(self._engine.request(row), stream=True)
            body = self._body(response)
        except (httpx.ConnectTimeout, httpx.NetworkError, httpx.RemoteProtocolError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise SearchError(f"{error}. Give the path of your CA file as `verify`") from None
            raise TransientError(f"no connection ({error})", busy=True, reached=False) from None
        except httpx.TimeoutException:
            raise TransientError(f"no answer in {self._limits.timeout:g} s") from None
        if response.is_success:
            return parse_json(body, "the answer")
        with suppress(InputError):
            body = error_message(parse_json(body, "the answer"))
        if response.is_redirect:
            body = "a redirect, which is not followed. Put the final address in the engine's file"
        cause = f"HTTP {response.status_code}: {body or response.reason_phrase}"
        raise transient_error(response, cause) or (_Unauthorized if response.status_code == 401 else SearchError)(cause)

    def _body(self, response: httpx.Response) -> str:
        body, deadline = bytearray(), time.monotonic() + self._limits.timeout
        try:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_ANSWER_BYTES:
                    raise SearchError(f"the answer is larger than the limit of {MAX_ANSWER_BYTES:,} bytes")
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("")
        finally:
            response.close()
        return body.decode(response.encoding or "utf-8", "replace").removeprefix("\ufeff")


@contextmanager
def _unlogged() -> Iterator[None]:
    """httpx logs each URL, and with it any key among the parameters."""
    logger = logging.getLogger("httpx")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled
