"""A judge behind an OpenAI-compatible server: vLLM, SGLang, llama-server, Ollama or a hosted API."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import chain
from multiprocessing.pool import ThreadPool
from queue import Empty, SimpleQueue
from threading import Event, Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from relgauge.common.errors import InputError, ServiceUnavailable
from relgauge.common.http import RequestFailed, ServiceDown
from relgauge.common.options import whole
from relgauge.common.text import tell
from relgauge.judges.batches import Batch, Graded
from relgauge.judges.protocol import Case, JudgeSpec
from relgauge.judges.server.endpoint import Endpoint
from relgauge.judges.server.prompt import Parts, ServerPrompt, text_part
from relgauge.judges.vlm.spec import DEFAULT_IMAGE_SIZE, IMAGE_SIZES, PROMPT_VERSION
from relgauge.judges.vlm.wording import Wording
from relgauge.tables.shapes import listed

REQUESTS = "RELGAUGE_REQUESTS"
READING = 1  # raise it when the rough tokenizer, the JPEG or the reading of a reply changes
_ANSWERS = Wording().answers
_MISSES_IN_A_ROW = 16
_TRIVIAL = Case({"title": ["Plain red square"]}, None, ["red square"])


class _Reply(NamedTuple):
    model: str
    text: str
    options: dict[str, float]  # the probabilities of what could have stood first; empty if the server gives none


class _Lane(NamedTuple):
    """Queries of one item, sent one after another: all but the first find the item in the server's prefix cache."""

    opening: Parts
    item: str
    queries: Sequence[str]
    rows: NDArray[np.integer]


def server_spec(address: str, guideline: str | None, image_size: int | None) -> JudgeSpec:
    """`address` is the API's root. A fragment names the model, where the server has several: URL#MODEL."""
    asked = os.environ.get(REQUESTS, "").strip() or "16"
    at_once = whole(int(asked) if asked.isdecimal() else asked, REQUESTS, 1, 512)
    side = DEFAULT_IMAGE_SIZE if image_size is None else image_size
    side = whole(side, "--image-size", IMAGE_SIZES[0], IMAGE_SIZES[-1])
    wording, endpoint = Wording() if guideline is None else Wording(guideline), Endpoint(address)
    try:
        judge = ServerJudge(endpoint, ServerPrompt(wording, side), at_once)
    except RequestFailed as failure:
        raise _unusable(endpoint, failure) from None
    identity = {
        "kind": "server",
        "prompt": [PROMPT_VERSION, READING],
        "url": endpoint.name,
        "model": judge.served,
        "image_size": side,
        **asdict(wording),
    }
    return JudgeSpec(f"{endpoint.name}#{judge.served}", identity, lambda: judge, side)


class ServerJudge:
    def __init__(self, endpoint: Endpoint, prompt: ServerPrompt, at_once: int) -> None:
        self._endpoint, self._prompt, self._at_once = endpoint, prompt, at_once
        self.batch_pairs = 8 * at_once
        self._stopped, self._checking = Event(), Lock()
        self._failure: InputError | None = None
        self._misses, self._reply_tokens = 0, 1
        self._told: set[str] = set()
        self._model = endpoint.model or self._only_model()
        # A server may ignore the name that it is given, or take it for an alias. Its reply says what really answers.
        self.served = self._complete([text_part("Answer with the digit 5.")]).model

    def grade(self, cases: Sequence[Case]) -> NDArray[np.float32]:
        chances = np.empty((sum(len(case.queries) for case in cases), 5), np.float32)
        for rows, graded in self.grade_all([Batch(np.arange(len(chances)), cases)]):
            chances[rows] = graded
        return chances

    def grade_all(self, batches: Iterable[Batch]) -> Iterator[Graded]:
        """As they finish, so that a stalled request holds up no other. A failure is raised after the last label."""
        self._stopped, self._failure, self._misses = Event(), None, 0
        lanes = chain.from_iterable(map(self._lanes, batches))
        finished: SimpleQueue[Graded | BaseException] = SimpleQueue()
        begun = 0
        # This pool's threads are daemons, so Ctrl-C does not wait for the requests in flight.
        with ThreadPool(self._at_once) as pool:
            try:
                while True:
                    while begun < 2 * self._at_once and not self._stopped.is_set() and (lane := next(lanes, None)):
                        pool.apply_async(self._drive, [lane], callback=finished.put, error_callback=finished.put)
                        begun += 1
                    if not begun:
                        break
                    with suppress(Empty):  # under Polars' signal handler, Ctrl-C cannot end a wait with no limit
                        if isinstance(outcome := finished.get(timeout=0.5), BaseException):
                            raise outcome
                        begun -= 1
                        yield outcome
            except BaseException:
                self._stopped.set()
                raise
        if self._failure:
            raise self._failure

    def explain(self, case: Case) -> tuple[str, Image.Image | None]:
        picture, question = "[image]" if case.image else "", self._prompt.query(case.queries[0]) or ""
        text = self._prompt.guideline + picture + self._prompt.item(case.fields) + question
        return text, case.image and self._prompt.shrunk(case.image)

    def _only_model(self) -> str:
        try:
            models = [str(model["id"]) for model in self._endpoint.ask("models", None, self._stopped)["data"]]
        except (LookupError, TypeError):
            models = []
        if len(models) != 1:
            name = self._endpoint.name
            raise InputError(f"{name} lists {listed(models) or 'no model'}: name one as {name}#MODEL")
        return models[0]

    def _lanes(self, batch: Batch) -> Iterator[_Lane]:
        """An item takes several lanes only where one would leave the other threads idle."""
        longest, rest = math.ceil(len(batch.rows) / self._at_once), batch.rows
        for case in batch.cases:
            opening, item = self._prompt.opening(case), self._prompt.item(case.fields)
            for start in range(0, len(case.queries), longest):
                queries = case.queries[start : start + longest]
                yield _Lane(opening, item, queries, rest[: len(queries)])
                rest = rest[len(queries) :]

    def _drive(self, lane: _Lane) -> Graded:
        chances = np.full((len(lane.rows), 5), np.nan, np.float32)
        try:
            for row, query in zip(chances, lane.queries, strict=True):
                try:
                    row[:], self._misses = self._chances(lane.opening, lane.item, query), 0
                except RequestFailed as miss:
                    self._note(miss, with_picture=len(lane.opening) > 1)
        except InputError as failure:
            self._failure = self._failure or failure
            self._stopped.set()
        return lane.rows, chances

    def _note(self, miss: RequestFailed, *, with_picture: bool) -> None:
        """A trivial pair tells a broken server, which must stop the run, from pairs that it cannot grade."""
        with self._checking:
            if self._stopped.is_set():
                return
            self._misses += 1
            if isinstance(miss, ServiceDown) or self._misses >= _MISSES_IN_A_ROW:
                red = Image.new("RGB", (64, 64), "red") if with_picture else None
                opening, item = self._prompt.opening(Case({}, red, [])), self._prompt.item(_TRIVIAL.fields)
                try:
                    self._chances(opening, item, _TRIVIAL.queries[0], retry=not isinstance(miss, ServiceDown))
                except RequestFailed as failure:
                    self._failure = self._failure or _unusable(self._endpoint, failure)
                    self._stopped.set()
                    return
                self._misses = 0
            if (kind := str(miss).partition(":")[0]) not in self._told:
                self._told.add(kind)
                tell(f"The judge gave a pair no grade, as {miss}")

    def _chances(self, opening: Parts, item: str, query: str, *, retry: bool = True) -> list[float]:
        if (question := self._prompt.query(query)) is None:
            raise RequestFailed("its query is too long")
        content, tokens = [*opening, text_part(item + question)], self._reply_tokens
        reply = self._complete(content, tokens, retry=retry)
        if not reply.text and tokens == 1:  # some models write a space first, as a token of its own
            self._reply_tokens = 2
            reply = self._complete(content, 2, retry=retry)
        if reply.model != self.served:
            raise InputError(
                f"the judge {self._endpoint.name} was {self.served!r} and is now {reply.model!r}. "
                "One run takes one model: run again"
            )
        if reply.text not in _ANSWERS:
            raise RequestFailed(f"its answer is not a grade: {reply.text[:40]!r}")
        # A server that gives no probabilities still gives its answer.
        options = reply.options if reply.options.get(reply.text) else {reply.text: 1.0}
        odds = [options.get(answer, 0.0) for answer in _ANSWERS]
        return [chance / sum(odds) for chance in odds]

    def _complete(self, content: Parts, tokens: int = 1, *, retry: bool = True) -> _Reply:
        body = {"model": self._model, "messages": [{"role": "user", "content": content}]}
        settings = {"max_tokens": tokens, "temperature": 0, "logprobs": True, "top_logprobs": 20}
        answer = self._endpoint.ask("chat/completions", body | settings, self._stopped, retry=retry)
        try:
            return _read(answer, self._model)
        except (LookupError, TypeError, AttributeError, OverflowError):
            raise RequestFailed("its answer is not a chat completion") from None


def _read(answer: Any, asked_model: str) -> _Reply:
    choice = answer["choices"][0]
    tokens = (choice.get("logprobs") or {}).get("content") or []
    first: dict[str, Any] = next((token for token in tokens if token["token"].strip()), {})
    options: dict[str, float] = {}
    for option in first.get("top_logprobs") or []:
        if (word := option["token"].strip()) in _ANSWERS and option["logprob"] is not None:  # JSON has no -infinity
            options[word] = options.get(word, 0.0) + math.exp(option["logprob"])
    text = (choice["message"]["content"] or "").strip()
    # A second token may have been asked for, and "4." is the grade that one token would have given.
    text = text if text[1:2].isalnum() else text[:1]
    return _Reply(str(answer.get("model") or asked_model), text, options)


def _unusable(endpoint: Endpoint, failure: RequestFailed) -> InputError:
    if isinstance(failure, ServiceDown):
        return ServiceUnavailable(
            f"the judge {endpoint.name} is down, as {failure}. Check the server and its URL, then run again: "
            "stored labels are kept"
        )
    return InputError(
        f"the judge {endpoint.name} fails on a trivial request, as {failure}. It must be an OpenAI-compatible "
        "server whose model reads images, if the items have them, and answers with a digit at once"
    )
