"""A judge behind an OpenAI-compatible server: vLLM, SGLang, llama-server, Ollama or a hosted API."""

import base64
import io
import math
import os
import re
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import asdict
from typing import Any

import httpx
import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from relgauge.errors import InputError
from relgauge.judges.background import ahead
from relgauge.judges.fetching import Unreachable, passing_failure
from relgauge.judges.protocol import Case, JudgeSpec
from relgauge.judges.vlm.spec import DEFAULT_IMAGE_SIZE, IMAGE_SIZES
from relgauge.judges.vlm.wording import Wording
from relgauge.options import whole
from relgauge.result import tell
from relgauge.tables.shapes import listed

KEY = "RELGAUGE_API_KEY"  # our own name, so that one provider's key is never sent to another by accident
PROMPT_VERSION = 1
REQUESTS_AT_ONCE = 16
SILENCE_SECONDS = 120.0
PAUSES = (0.5, 2.0, 6.0, 15.0, 30.0)
_ITEM_CHARACTERS, _LEAST_FIELD_CHARACTERS = 2400, 200
_LEAST_GRADE_SHARE = 0.5  # of the first token's probability; below it the model meant to say something else
_CONTROL_TOKEN = re.compile(r"(?<=[<\[])(?=[|/_A-Za-z\uff5c][^\s<>\[\]]*[>\]])")


class _NoGrade(Exception):
    """This pair gets no label, and the others go on."""


def server_spec(address: str, guideline: str | None, image_size: int | None) -> JudgeSpec:
    """`address` is the API's root. A fragment names the model, where the server has several: URL#MODEL."""
    server = _Server(address)
    model = server.model or server.only_model()
    wording = Wording() if guideline is None else Wording(guideline)
    side = whole(DEFAULT_IMAGE_SIZE if image_size is None else image_size, "--image-size", IMAGE_SIZES[0], 2048)
    identity = {"kind": "server", "prompt": PROMPT_VERSION, "url": server.name, "model": model, "image_size": side}
    judge = ServerJudge(server, model, wording, side)
    return JudgeSpec(f"{server.name}#{model}", identity | asdict(wording), lambda: judge, side)


class _Server:
    def __init__(self, address: str) -> None:
        try:
            url = httpx.URL(address)
        except httpx.InvalidURL as error:
            raise InputError(f"--judge is not a valid URL ({error})") from None
        if url.userinfo:
            raise InputError(f"the judge's URL holds a password, which results would keep. Put the key in {KEY}")
        self._key, self._query, self.model = os.environ.get(KEY, "").strip(), url.params, url.fragment
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{KEY} holds a character that no key has: set it again")
        root = url.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        self.name = str(url.copy_with(path=root, query=None, fragment=None))
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self._client = httpx.Client(headers=headers, timeout=httpx.Timeout(SILENCE_SECONDS, connect=10))

    def only_model(self) -> str:
        try:
            models = [str(model["id"]) for model in self.ask("models")["data"]]
        except (Unreachable, _NoGrade, KeyError, TypeError) as error:
            raise InputError(f"{self.name} does not list its models ({error}). Check it, or add #MODEL") from None
        if len(models) != 1:
            raise InputError(f"{self.name} serves {listed(models) or 'no model'}: name one as {self.name}#MODEL")
        return models[0]

    def ask(self, path: str, body: dict[str, Any] | None = None) -> Any:
        for attempt, pause in enumerate(PAUSES):
            try:
                return self._attempt(path, body)
            except Unreachable as failure:
                if attempt and isinstance(failure.__cause__, httpx.ConnectError | httpx.TimeoutException):
                    raise  # only a server that answers is worth the longer waits
                time.sleep(max(pause, failure.pause))
        return self._attempt(path, body)

    def _attempt(self, path: str, body: dict[str, Any] | None) -> Any:
        try:
            method = "POST" if body else "GET"
            response = self._client.request(method, f"{self.name}/{path}", params=self._query, json=body)
        except httpx.HTTPError as error:
            raise Unreachable(f"it cannot be reached: {type(error).__name__}") from error
        if response.is_success:
            with suppress(ValueError):
                return response.json()
            raise _NoGrade("its answer is not JSON")
        said = " ".join((response.text.replace(self._key, "***") if self._key else response.text).split())[:200]
        why = f"it answered {response.status_code}: {said}"
        if failure := passing_failure(response, why):
            raise failure
        if response.status_code in (400, 413, 422):  # such as a prompt that is too long
            raise _NoGrade(why)
        way_on = f"Set {KEY} to its key" if response.status_code in (401, 403) else "Check the URL and the model's name"
        raise InputError(f"the judge {self.name} refuses, as {why}. {way_on}")


class ServerJudge:
    batch_pairs = 4 * REQUESTS_AT_ONCE

    def __init__(self, server: _Server, model: str, wording: Wording, side: int) -> None:
        self._server, self._model, self._wording, self._side = server, model, wording, side
        self._told: set[str] = set()

    def grade(self, cases: Sequence[Case]) -> NDArray[np.float32]:
        items = [self._item(case) for case in cases]
        pairs = [(item, *query) for item, case in zip(items, cases, strict=True) for query in enumerate(case.queries)]
        # Every item's first query goes first, so that its others find the guideline and the item in the prefix cache.
        order = sorted(range(len(pairs)), key=lambda row: pairs[row][1] > 0)
        chances, silent = np.full((len(pairs), 5), np.nan, np.float32), 0

        def ask(row: int) -> list[float] | Exception:
            try:
                return self._ask(pairs[row][0], pairs[row][2])
            except (Unreachable, _NoGrade) as failure:
                return failure

        with closing(ahead(ask, order, threads=REQUESTS_AT_ONCE, distance=len(order))) as answers:
            for done, (row, answer) in enumerate(zip(order, answers, strict=True), 1):
                if not isinstance(answer, Exception):
                    chances[row] = answer
                    continue
                silent += isinstance(answer, Unreachable)
                if silent == done == REQUESTS_AT_ONCE:
                    raise InputError(f"the judge {self._server.name} is down, as {answer}. Run again to resume")
                if (kind := str(answer).partition(":")[0]) not in self._told:
                    self._told.add(kind)
                    tell(f"The judge gave a pair no grade, as {answer}")
        return chances

    def explain(self, case: Case) -> tuple[str, Image | None]:
        parts = [*self._item(case), self._question(case.queries[0])]
        return "".join(part.get("text", "[image]\n") for part in parts), case.image and self._shrunk(case.image)

    def _item(self, case: Case) -> list[dict[str, Any]]:
        parts: list[dict[str, Any]] = [{"type": "text", "text": f"{self._wording.guideline.strip()}\n"}]
        if case.image:
            self._shrunk(case.image).save(jpeg := io.BytesIO(), "JPEG", quality=90)
            url = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
            parts.append({"type": "image_url", "image_url": {"url": url}})
        if case.fields:
            room = max(_ITEM_CHARACTERS // len(case.fields), _LEAST_FIELD_CHARACTERS)
            lines = (_line(f"{name}: {'; '.join(values)}"[:room]) for name, values in case.fields.items())
            parts.append({"type": "text", "text": "".join(lines)})
        return parts

    def _question(self, query: str) -> dict[str, Any]:
        return {"type": "text", "text": _line(f"Query: {query}") + self._wording.question}

    def _shrunk(self, picture: Image) -> Image:
        (copy := picture.copy()).thumbnail((self._side, self._side))
        return copy

    def _ask(self, item: list[dict[str, Any]], query: str) -> list[float]:
        messages = [{"role": "user", "content": [*item, self._question(query)]}]
        settings = {"max_tokens": 1, "temperature": 0, "logprobs": True, "top_logprobs": 20}
        reply = self._server.ask("chat/completions", {"model": self._model, "messages": messages, **settings})
        try:
            choice = reply["choices"][0]
            first = ((choice.get("logprobs") or {}).get("content") or [{}])[0]
            # A server that gives no probabilities still gives its answer.
            options = first.get("top_logprobs") or [{"token": choice["message"]["content"], "logprob": 0}]
            odds = [
                sum(math.exp(option["logprob"]) for option in options if option["token"].strip() == answer)
                for answer in self._wording.answers
            ]
        except (LookupError, TypeError, AttributeError, OverflowError):
            raise _NoGrade("its answer is not a chat completion") from None
        if not sum(odds) >= _LEAST_GRADE_SHARE:
            raise _NoGrade(f"its answer is not a grade: {options[0]['token'][:40]!r}")
        return [chance / sum(odds) for chance in odds]


def _line(text: str) -> str:
    """Users' text stays text: it has no line break of its own, and `<image>` becomes `< image>`."""
    return _CONTROL_TOKEN.sub(" ", " ".join(text.split())) + "\n"
