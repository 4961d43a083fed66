"""HTTP requests to an OpenAI-compatible server: its address, its key, and what each failure means."""

import os
import re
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
THINKING_TIMEOUT_SECONDS = 900.0
PATIENCE_SECONDS = 120.0  # for a server that answers no request
_AZURE_DEPLOYMENT = re.compile(r".*/openai/deployments/([^/]+)")
_AZURE_HOSTS = (".openai.azure.com", ".services.ai.azure.com")
_AZURE_API_VERSION = "2024-10-21"
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


class Refused(RequestFailed):
    """The server rejects the request as it stands: one of its fields, or a prompt that is too long."""

    def __init__(self, cause: str, status: int, message: str) -> None:
        super().__init__(cause)
        self.status, self.message = status, message  # `message` is the whole body, which is not for showing


class Endpoint:
    """Safe to call from many threads. `name` holds no secret, and nor does any error's text."""

    def __init__(self, address: str) -> None:
        try:
            url = httpx.URL(address)
        except (httpx.InvalidURL, UnicodeError):
            raise InputError("--judge is not a valid URL: write it like http://localhost:8000/v1") from None
        if url.userinfo or "@" in url.path:
            raise InputError(f"the judge's URL holds a password, which results would keep. Put the key in {KEY}")
        self._key = os.environ.get(KEY, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{KEY} holds a character that is not printable ASCII: set it again")
        self._secrets = [secret for secret in (self._key, *url.params.values()) if len(secret) > 3]
        default_root = "/openai/v1" if url.host.endswith(_AZURE_HOSTS) else "/v1"
        root = url.path.rstrip("/").removesuffix("/chat/completions") or default_root
        self.name = str(url.copy_with(path=root, query=None, fragment=None))
        deployment = _AZURE_DEPLOYMENT.fullmatch(root)
        self.model = url.fragment or (deployment[1] if deployment else "")
        self._new_client = partial(
            httpx.Client,
            params=httpx.QueryParams({"api-version": _AZURE_API_VERSION} if deployment else {}).merge(url.params),
            verify=httpx.create_ssl_context(),
            trust_env=url.host not in _THIS_MACHINE,  # ignore proxy settings for loopback addresses
        )
        self._auth = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self._authenticated = False
        self._idle: list[httpx.Client] = []
        weakref.finalize(self, _close, self._idle)
        self._retries = RetryPolicy(f"The judge {self.name}", patience=PATIENCE_SECONDS)

    def ask(self, path: str, body: Any, stopped: threading.Event, *, retry: bool = True, slow: bool = False) -> Any:
        """The answer's JSON. `RequestFailed` concerns this request, and `InputError` means that none can succeed."""
        attempt = partial(self._attempt, path, body, THINKING_TIMEOUT_SECONDS if slow else TIMEOUT_SECONDS)
        response = self._retries.call(attempt, stopped=stopped, retry=retry)
        try:
            return response.json()
        except ValueError:
            raise RequestFailed("its answer is not JSON") from None

    def forbidden(self, refusal: Refused) -> str:
        """A 403 can mean the key, the region, a quota or a model that the account lacks. Only the server knows."""
        return f"the judge {self.name} denies access, as {refusal}. Check the key in {KEY}, and what it may use"

    def _attempt(self, path: str, body: Any, timeout: float) -> httpx.Response:
        try:
            response = self._send(path, body, self._auth, timeout)
            if response.status_code == 401 and self._key and not self._authenticated:
                azure = {"api-key": self._key}  # Azure OpenAI accepts only Entra ID tokens as bearer tokens
                if (second := self._send(path, body, azure, timeout)).status_code != 401:
                    response, self._auth = second, azure
        except (httpx.ReadTimeout, httpx.WriteTimeout):
            raise TransientError(f"it gave no answer in {duration(timeout)}") from None
        except httpx.HTTPError as error:
            cause = f"it cannot be reached ({self._redacted(str(error) or 'timed out')})"
            raise TransientError(cause, busy=True, reached=False) from None
        if not response.is_success:
            raise self._failure(response)
        self._authenticated |= bool(body)  # some servers list their models to anyone
        return response

    def _send(self, path: str, body: Any, headers: dict[str, str], timeout: float) -> httpx.Response:
        """Each request in flight has its own client, since a shared connection pool takes quadratic time."""
        try:
            client = self._idle.pop()
        except IndexError:
            client = self._new_client()
        try:
            method, limits = "POST" if body else "GET", httpx.Timeout(timeout, connect=5)
            return client.request(method, f"{self.name}/{path}", json=body, headers=headers, timeout=limits)
        finally:
            self._idle.append(client)

    def _failure(self, response: httpx.Response) -> Exception:
        status = response.status_code
        if status == 401:
            wrong = f"refuses the key in {KEY}" if self._key else f"wants a key in {KEY}"
            return InputError(f"the judge {self.name} {wrong} (HTTP 401)")
        why = f"it answered {status}: {self._redacted(_error_message(response))}"
        if status in (400, 403, 413, 422):  # OpenAI refuses logprobs with 403
            return Refused(why, status, response.text)
        if status == 429 and "insufficient_quota" in response.text:
            return InputError(f"the account of the judge {self.name} is out of credit, as {why}")
        if not (error := transient_error(response, why)):
            return InputError(f"the judge {self.name} refuses, as {why}. Check the URL and the model's name")
        if (wait := retry_after(response)) > PATIENCE_SECONDS:
            return ServiceUnavailable(
                f"the judge {self.name} asks for a wait of {duration(wait)}, as {why}. Run again then"
            )
        return error

    def _redacted(self, text: str) -> str:
        """Servers also quote a key in part, so any word that shares six characters with it is hidden."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        pieces = {self._key[start : start + 6] for start in range(len(self._key) - 5)}
        words = text[:1000].split()
        return " ".join("***" if any(piece in word for piece in pieces) else word for word in words)[:300]


def _error_message(response: httpx.Response) -> str:
    """Most servers nest the message under `error`. SGLang's body is flat, and Gemini's is a list."""
    try:
        body = response.json()
        body = body[0] if isinstance(body, list) else body
        error = body.get("error", body)
        return error if isinstance(error, str) else str(error["message"])
    except (ValueError, LookupError, TypeError, AttributeError):
        return response.text or response.reason_phrase


def _close(clients: list[httpx.Client]) -> None:
    for client in clients:
        client.close()
