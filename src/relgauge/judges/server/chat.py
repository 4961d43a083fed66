"""Chat completions from any provider. They accept different fields, so a refused request is adapted and retried."""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from relgauge.common.errors import InputError
from relgauge.common.http import RequestFailed
from relgauge.judges.server.endpoint import Endpoint, Refused
from relgauge.judges.server.reply import Reply
from relgauge.judges.usage import TokenUsage

Messages = list[dict[str, Any]]
Purpose = Literal["grade", "reason"]
# A reply that is cut off before its answer is asked again with the next limit. The last leaves room to think.
TOKEN_LIMITS = (1, 16, 256, 4096)
_REASON_LIMIT = 256
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
_LIMIT_WORDS = (*_LIMIT_FIELDS, "max_output_tokens", "output limit")


def parse_request_fields(given: str | Sequence[str] | Mapping[str, Any]) -> dict[str, Any]:
    """From --request-fields: each is name=VALUE, where a value that is not JSON is taken as text."""
    fields: dict[str, Any] = dict(given) if isinstance(given, Mapping) else {}
    for entry in [] if isinstance(given, Mapping) else [given] if isinstance(given, str) else given:
        name, equals, fields[name] = entry.partition("=")
        if not (equals and name.replace("-", "_").isidentifier()):
            raise InputError("--request-fields takes name=value, such as reasoning_effort=low or seed=1")
        with suppress(ValueError):
            fields[name] = json.loads(fields[name])
            continue
        if fields[name].startswith(("{", "[")):
            raise InputError(f"--request-fields: the value of {name} is not valid JSON. Quote it for your shell")
    if reserved := sorted(fields.keys() & {"model", "messages", "stream"}):
        raise InputError(f"--request-fields cannot set {reserved[0]}: relgauge does. Name the model as URL#MODEL")
    try:
        return json.loads(json.dumps(fields, allow_nan=False))
    except (TypeError, ValueError):
        raise InputError("--request-fields takes only values that JSON can hold") from None


@dataclass(frozen=True)
class Settings:
    """The fields of a request that some provider refuses."""

    limit: int = TOKEN_LIMITS[0]
    limit_field: str | None = "max_tokens"
    top_logprobs: int = 20  # 0 asks for no logprobs
    greedy: bool = True

    def fields(self) -> dict[str, Any]:
        return {
            **({self.limit_field: self.limit} if self.limit_field else {}),
            **({"temperature": 0} if self.greedy else {}),
            **({"logprobs": True, "top_logprobs": self.top_logprobs} if self.top_logprobs else {}),
        }

    def for_reasons(self) -> "Settings":
        return replace(self, limit=max(self.limit, _REASON_LIMIT), top_logprobs=0)

    def longer(self) -> "Settings | None":
        higher = [limit for limit in TOKEN_LIMITS if limit > self.limit]
        return replace(self, limit=higher[0]) if higher and self.limit_field else None

    def after_refusal(self, message: str) -> "Settings | None":
        """What to try next, if the server's message names one of these fields."""
        message = message.lower()
        if self.limit_field == "max_tokens" and "max_completion_tokens" in message:
            return replace(self, limit_field="max_completion_tokens")
        if self.top_logprobs and ("logprob" in message or "log prob" in message):
            return replace(self, top_logprobs=5 if self.top_logprobs > 5 else 0)
        if self.greedy and "temperature" in message:
            return replace(self, greedy=False)
        if self.limit_field and any(word in message for word in _LIMIT_WORDS):
            return self.longer() or replace(self, limit_field=None)
        return None

    def simplified(self) -> "Settings | None":
        """What to try next after a refusal that names no field."""
        return self.after_refusal("logprobs temperature") or self.longer()


class ChatClient:
    """Safe to call from many threads. Changed settings are kept for later requests only once they have worked."""

    def __init__(self, endpoint: Endpoint, model: str, request_fields: Mapping[str, Any]) -> None:
        self._endpoint, self._model, self._request_fields = endpoint, model, request_fields
        self._lock = threading.Lock()
        self.usage = TokenUsage()
        self.settings = {"grade": Settings(limit_field=None) if request_fields.keys() & _LIMIT_FIELDS else Settings()}

    def complete(
        self,
        messages: Messages,
        purpose: Purpose,
        is_answer: Callable[[Reply], object],
        stopped: threading.Event,
        *,
        retry: bool = True,
    ) -> Reply:
        """The first reply that `is_answer` accepts, or else the last one."""
        settings = first = self.settings.get(purpose) or self.settings["grade"].for_reasons()
        while True:
            try:
                reply = self._request(messages, settings, stopped, retry)
            except Refused as refusal:
                # Once the server has answered, a refusal that names no field is about that one pair.
                guess = None if self.usage.requests or refusal.status == 403 else settings.simplified()
                adapted = settings.after_refusal(refusal.message) or guess
                if not adapted and refusal.status == 403:
                    raise InputError(self._endpoint.forbidden(refusal)) from None
                if not adapted:
                    raise
                settings = adapted
                continue
            if is_answer(reply):
                if settings != first:
                    self.settings[purpose] = settings
                return reply
            if not (reply.cut_off and (longer := settings.longer())):
                return reply
            settings = longer

    def _request(self, messages: Messages, settings: Settings, stopped: threading.Event, retry: bool) -> Reply:
        fields = {"model": self._model, "messages": messages, **settings.fields(), **self._request_fields}
        if not fields.get("logprobs"):
            fields.pop("top_logprobs", None)
        body = {name: value for name, value in fields.items() if value is not None}
        slow = settings.limit == TOKEN_LIMITS[-1] or not settings.limit_field
        answer = self._endpoint.ask("chat/completions", body, stopped, retry=retry, slow=slow)
        try:
            reply = Reply.read(answer, self._model)
            reply.probabilities()  # malformed logprobs fail here, and not in the caller
        except (LookupError, TypeError, AttributeError):
            raise RequestFailed("its answer is not a chat completion") from None
        with self._lock:
            used = replace(self.usage, requests=self.usage.requests + 1)
            if reply.input_tokens is not None:
                used = replace(used, input_tokens=(used.input_tokens or 0) + reply.input_tokens)
                used = replace(used, output_tokens=(used.output_tokens or 0) + reply.output_tokens)
            self.usage = used
        return reply
