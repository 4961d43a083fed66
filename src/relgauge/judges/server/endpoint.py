"""HTTP requests to an OpenAI-compatible server: its address, its key, and what each failure means."""

import os
import threading
import weakref
from functools import partial
from typing import Any

import httpx

from relgauge.common.errors import InputError, ServiceUnavailable
from relgauge.common.http import RequestFailed, RetryPolicy, TransientError, retry_after, transient_error
from relgauge.common.numbers import duration

KEY = "RELGAUGE_API_KEY"  # our own name, so that one provider's key is never sent to another by accident
TIMEOUT_SECONDS = 180.0  # for one request, which may wait in the server's queue
PATIENCE_SECONDS = 120.0  # for a server that answers no request
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


class Endpoint:
    """Safe to call from many threads. `name` holds no secret, and nor does any message."""

    def __init__(self, address: str) -> None:
        try:
            url = httpx.URL(address)
        except (httpx.InvalidURL, UnicodeError):
            raise InputError("--judge is not a valid URL: write it like http://localhost:8000/v1") from None
        if url.userinfo or "@" in url.path:
            raise InputError(f"the judge's URL holds a password, which results would keep. Put the key in {KEY}")
        key, self.model = os.environ.get(KEY, "").strip(), url.fragment
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{KEY} holds a character that no key has: set it again")
        self._secrets = [secret for secret in (key, *url.params.values()) if len(secret) > 3]
        root = url.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        self.name = str(url.copy_with(path=root, query=None, fragment=None))
        self._has_key = bool(key)
        self._new_client = partial(
            httpx.Client,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            params=url.params,
            verify=httpx.create_ssl_context(),
            timeout=httpx.Timeout(TIMEOUT_SECONDS, connect=5),
            trust_env=url.host not in _THIS_MACHINE,  # no proxy can reach it
        )
        self._idle: list[httpx.Client] = []
        weakref.finalize(self, _close, self._idle)
        self._retries = RetryPolicy(f"The judge {self.name}", patience=PATIENCE_SECONDS)

    def ask(self, path: str, body: Any, stopped: threading.Event, *, retry: bool = True) -> Any:
        """The answer's JSON. `RequestFailed` concerns this request, and `InputError` means that none can succeed."""
        response = self._retries.call(partial(self._attempt, path, body), stopped=stopped, retry=retry)
        try:
            return response.json()
        except ValueError:
            raise RequestFailed("its answer is not JSON") from None

    def _attempt(self, path: str, body: Any) -> httpx.Response:
        try:
            response = self._send(path, body)
        except (httpx.ReadTimeout, httpx.WriteTimeout):
            raise TransientError(f"it gave no answer in {duration(TIMEOUT_SECONDS)}") from None
        except httpx.HTTPError as error:
            cause = f"it cannot be reached ({self._redacted(str(error) or 'timed out')})"
            raise TransientError(cause, busy=True, reached=False) from None
        if not response.is_success:
            raise self._refusal(response)
        return response

    def _send(self, path: str, body: Any) -> httpx.Response:
        """Each request in flight has its own client: a shared one's time grows with the square of its connections."""
        try:
            client = self._idle.pop()
        except IndexError:
            client = self._new_client()
        try:
            return client.request("POST" if body else "GET", f"{self.name}/{path}", json=body)
        finally:
            self._idle.append(client)

    def _refusal(self, response: httpx.Response) -> Exception:
        status = response.status_code
        if status in (401, 403):  # the body may quote a part of the key
            wrong = f"refuses the key in {KEY}" if self._has_key else f"wants a key in {KEY}"
            return InputError(f"the judge {self.name} {wrong} (HTTP {status})")
        why = f"it answered {status}: {self._redacted(response.text) or response.reason_phrase}"
        if status in (400, 413, 422):  # such as a prompt that is too long
            return RequestFailed(why)
        if not (error := transient_error(response, why)):
            return InputError(f"the judge {self.name} refuses, as {why}. Check the URL and the model's name")
        if (wait := retry_after(response)) > PATIENCE_SECONDS:
            return ServiceUnavailable(
                f"the judge {self.name} asks for a wait of {duration(wait)}, as {why}. Run again then"
            )
        return error

    def _redacted(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return " ".join(text.split())[:200]


def _close(clients: list[httpx.Client]) -> None:
    for client in clients:
        client.close()
