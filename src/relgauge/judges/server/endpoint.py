"""Talking to an OpenAI-compatible server: its address, its key, and what to do when it stumbles."""

import os
import random
import threading
import time
import weakref
from functools import partial
from typing import Any

import httpx

from relgauge.common.errors import InputError
from relgauge.common.numbers import duration
from relgauge.common.text import tell
from relgauge.images.fetching import retry_after

KEY = "RELGAUGE_API_KEY"  # our own name, so that one provider's key is never sent to another by accident
SILENCE_SECONDS = 180.0  # for one request, which may wait in the server's queue
PATIENCE_SECONDS = 120.0  # for a server that answers no request
FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 15.0
_FEW_TRIES = 4
_BUSY = (429, 502, 503)
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


class NoAnswer(Exception):
    """One request has failed for good. Others may not."""


class Down(NoAnswer):
    """Nor has any other been answered for a long time."""


class _Stumble(Exception):
    def __init__(self, why: str, *, busy: bool) -> None:
        super().__init__(why)
        self.busy = busy  # the server's state and not this request's fault, so it is worth many tries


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
            timeout=httpx.Timeout(SILENCE_SECONDS, connect=5),
            trust_env=url.host not in _THIS_MACHINE,  # no proxy can reach it
        )
        self._idle: list[httpx.Client] = []
        weakref.finalize(self, _close, self._idle)
        self._reached = False
        self._last_answer = self._last_notice = self._held_until = float("-inf")

    def ask(self, path: str, body: Any, stopped: threading.Event, *, patient: bool = True) -> Any:
        """The answer's JSON. `InputError` means that no request can succeed."""
        began, tries, faults, pause = time.monotonic(), 0, 0, 0.0
        while not stopped.wait(max(pause, self._held_until - time.monotonic())):
            try:
                return self._attempt(path, body)
            except _Stumble as stumble:
                why, tries, faults = str(stumble), tries + 1, faults + (not stumble.busy)
            now = time.monotonic()
            # A server that was never reached is likelier a wrong address than a restart.
            lost = not self._reached and tries == _FEW_TRIES
            if lost or not patient or now - max(began, self._last_answer) >= PATIENCE_SECONDS:
                raise Down(why)
            if faults == _FEW_TRIES:
                raise NoAnswer(why)
            if now - max(began, self._last_answer) > _LONGEST_PAUSE and now > self._last_notice + PATIENCE_SECONDS:
                self._last_notice = now
                tell(f"Waiting up to {duration(PATIENCE_SECONDS)} for the judge {self.name}, as {why}")
            pause = min(FIRST_PAUSE * 2 ** min(tries - 1, 10), _LONGEST_PAUSE) * random.uniform(0.5, 1)
        raise NoAnswer("the run was stopped")

    def _attempt(self, path: str, body: Any) -> Any:
        try:
            response = self._send(path, body)
        except (httpx.ReadTimeout, httpx.WriteTimeout):
            raise _Stumble(f"it gave no answer in {duration(SILENCE_SECONDS)}", busy=False) from None
        except httpx.HTTPError as error:
            raise _Stumble(f"it cannot be reached ({self._shown(str(error) or 'timed out')})", busy=True) from None
        self._reached = True
        if not response.is_success:
            raise self._refusal(response)
        self._last_answer = time.monotonic()
        try:
            return response.json()
        except ValueError:
            raise NoAnswer("its answer is not JSON") from None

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
        why = f"it answered {status}: {self._shown(response.text) or response.reason_phrase}"
        if status in (400, 413, 422):  # such as a prompt that is too long
            return NoAnswer(why)
        if status not in (408, 429) and status < 500:
            return InputError(f"the judge {self.name} refuses, as {why}. Check the URL and the model's name")
        if (asked := retry_after(response)) > PATIENCE_SECONDS:
            return InputError(f"the judge {self.name} asks for a wait of {duration(asked)}, as {why}. Run again then")
        self._held_until = max(self._held_until, time.monotonic() + asked)  # every thread waits, not this one alone
        return _Stumble(why, busy=status in _BUSY)

    def _shown(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return " ".join(text.split())[:200]


def _close(clients: list[httpx.Client]) -> None:
    for client in clients:
        client.close()
