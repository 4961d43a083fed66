"""A judge behind an OpenAI-compatible server: vLLM, SGLang, llama-server, Ollama or a hosted API."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from multiprocessing.pool import ThreadPool
from queue import Empty, SimpleQueue
from threading import Event, Lock
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from relgauge.common.errors import InputError, ServiceUnavailable
from relgauge.common.http import RequestFailed, ServiceDown
from relgauge.common.text import tell
from relgauge.judges.batches import Batch, Graded
from relgauge.judges.protocol import REASON_QUESTION, Case
from relgauge.judges.server.chat import ChatClient, Messages, Purpose
from relgauge.judges.server.endpoint import Endpoint
from relgauge.judges.server.profile import ServerProfile
from relgauge.judges.server.prompt import Parts, ServerPrompt, rough_tokens, text_part
from relgauge.judges.server.reply import Reply
from relgauge.judges.usage import TokenUsage

_FAILURES_IN_A_ROW = 16
_LABELS_TO_MEASURE = 200
_TRIVIAL = Case({"title": ["Plain red square"]}, None, ["red square"])


class _ItemQueries(NamedTuple):
    """Queries of one item, sent one after another: all but the first find the item in the server's prefix cache."""

    opening: Parts
    item: str
    queries: Sequence[str]
    rows: NDArray[np.integer]
    picture: Image.Image | None


class ServerJudge:
    def __init__(
        self, endpoint: Endpoint, chat: ChatClient, prompt: ServerPrompt, concurrency: int, profile_key: str
    ) -> None:
        self._endpoint, self._chat, self._prompt, self._profile_key = endpoint, chat, prompt, profile_key
        self.concurrency, self.batch_pairs = concurrency, 8 * concurrency
        self.profile = ServerProfile.load(profile_key) or ServerProfile(endpoint.model)
        self._stopped, self._checking = Event(), Lock()
        self._failure: InputError | None = None
        self._failures_in_a_row = 0
        self._told: set[str] = set()
        self._measured: list[tuple[int, int, int]] = []  # for some labels: our rough input count, input, output

    def identify(self) -> None:
        """Learn the model's name from one small request. A server may ignore the name that we ask for, or alias it."""
        messages = [{"role": "user", "content": [text_part("Answer with the digit 5.")]}]
        try:
            reply = self._chat.complete(messages, "grade", lambda _: True, self._stopped)
        except RequestFailed as failure:
            raise unusable(self._endpoint, failure) from None
        known = self.profile if self.profile.model == reply.model else ServerProfile(reply.model)
        self.profile = replace(known, false_logprobs=self._chat.settings["grade"].greedy and reply.has_false_logprobs())
        self.profile.save(self._profile_key)

    def usage(self) -> TokenUsage:
        return self._chat.usage

    def grade(self, cases: Sequence[Case]) -> NDArray[np.float32]:
        probabilities = np.empty((sum(len(case.queries) for case in cases), 5), np.float32)
        for rows, graded in self.grade_all([Batch(np.arange(len(probabilities)), cases)]):
            probabilities[rows] = graded
        return probabilities

    def grade_all(self, batches: Iterable[Batch]) -> Iterator[Graded]:
        yield from self._concurrently(self._grade_item, batches)
        if self._measured:
            rough, input_tokens, output_tokens = np.mean(self._measured, axis=0).tolist()
            self.profile = replace(self.profile, input_factor=input_tokens / rough, output_tokens=output_tokens)
            self.profile.save(self._profile_key)

    def reasons(self, cases: Sequence[Case], grades: Sequence[int]) -> list[str | None]:
        reasons: list[str | None] = [None] * len(grades)

        def explain_item(task: _ItemQueries) -> None:
            for row, query in zip(task.rows, task.queries, strict=True):
                with self._noting_failure(task, "reason"):
                    grade = {"role": "assistant", "content": str(grades[row])}
                    messages = [*self._messages(task, query), grade, {"role": "user", "content": REASON_QUESTION}]
                    reasons[row] = self._complete(messages, "reason", lambda reply: reply.text).text

        for _ in self._concurrently(explain_item, [Batch(np.arange(len(grades)), cases)]):
            pass
        return reasons

    def explain(self, case: Case) -> tuple[str, Image.Image | None]:
        picture, question = "[image]" if case.image else "", self._prompt.query(case.queries[0]) or ""
        text = self._prompt.guideline + picture + self._prompt.item(case.fields) + question
        return text, case.image and self._prompt.shrunk(case.image)

    def _concurrently[T](self, work: Callable[[_ItemQueries], T], batches: Iterable[Batch]) -> Iterator[T]:
        """Results as they finish, so that a stalled request holds up no other. A failure is raised after the last."""
        self._stopped, self._failure, self._failures_in_a_row = Event(), None, 0
        tasks = chain.from_iterable(map(self._by_item, batches))
        finished: SimpleQueue[T | BaseException] = SimpleQueue()
        pending = 0
        # This pool's threads are daemons, so Ctrl-C does not wait for the requests in flight.
        with ThreadPool(self.concurrency) as pool:
            try:
                while True:
                    while pending < 2 * self.concurrency and not self._stopped.is_set() and (task := next(tasks, None)):
                        pool.apply_async(work, [task], callback=finished.put, error_callback=finished.put)
                        pending += 1
                    if not pending:
                        break
                    with suppress(Empty):  # under Polars' signal handler, Ctrl-C cannot end a wait with no limit
                        if isinstance(outcome := finished.get(timeout=0.5), BaseException):
                            raise outcome
                        pending -= 1
                        yield outcome
            except BaseException:
                self._stopped.set()
                raise
        if self._failure:
            raise self._failure

    def _by_item(self, batch: Batch) -> Iterator[_ItemQueries]:
        """An item's queries are split into several tasks only where one task would leave the other threads idle."""
        longest, rows = math.ceil(len(batch.rows) / self.concurrency), batch.rows
        for case in batch.cases:
            opening, item = self._prompt.opening(case), self._prompt.item(case.fields)
            for start in range(0, len(case.queries), longest):
                queries = case.queries[start : start + longest]
                yield _ItemQueries(opening, item, queries, rows[: len(queries)], case.image)
                rows = rows[len(queries) :]

    def _grade_item(self, task: _ItemQueries) -> Graded:
        probabilities = np.full((len(task.rows), 5), np.nan, np.float32)
        for row, query in zip(probabilities, task.queries, strict=True):
            with self._noting_failure(task, "grade"):
                row[:] = self._grade(task, query)
        return task.rows, probabilities

    def _messages(self, task: _ItemQueries, query: str) -> Messages:
        if (question := self._prompt.query(query)) is None:
            raise RequestFailed("its query is too long")
        return [{"role": "user", "content": [*task.opening, text_part(task.item + question)]}]

    def _grade(self, task: _ItemQueries, query: str, *, retry: bool = True) -> list[float]:
        reply = self._complete(self._messages(task, query), "grade", Reply.grade, retry=retry)
        if (probabilities := reply.probabilities()) is None:
            if reply.cut_off and not reply.text:
                raise RequestFailed("it used up its token limit before it answered")
            raise RequestFailed(f"its answer is not a grade: {reply.text[:40]!r}")
        if reply.input_tokens and len(self._measured) < _LABELS_TO_MEASURE:
            text = f"{self._prompt.guideline}{task.item}{self._prompt.query(query)}"
            rough = rough_tokens(text, task.picture and self._prompt.shrunk(task.picture))
            self._measured.append((rough, reply.input_tokens, reply.output_tokens))
        return probabilities

    def _complete(
        self, messages: Messages, purpose: Purpose, is_answer: Callable[[Reply], object], *, retry: bool = True
    ) -> Reply:
        reply = self._chat.complete(messages, purpose, is_answer, self._stopped, retry=retry)
        if reply.model != self.profile.model:
            raise InputError(
                f"the judge {self._endpoint.name} was {self.profile.model!r} and is now {reply.model!r}. "
                "A run must use a single model: run it again"
            )
        return reply

    @contextmanager
    def _noting_failure(self, task: _ItemQueries, wanted: str) -> Iterator[None]:
        """A failed request leaves its pair without an answer. A broken server stops every thread."""
        try:
            try:
                yield
                self._failures_in_a_row = 0
            except RequestFailed as failure:
                self._check_server(failure, task, wanted)
        except InputError as error:
            self._failure = self._failure or error
            self._stopped.set()

    def _check_server(self, failure: RequestFailed, task: _ItemQueries, wanted: str) -> None:
        """After many failures, grade a trivial pair: that tells a broken server from pairs that it cannot grade."""
        with self._checking:
            if self._stopped.is_set():
                return
            self._failures_in_a_row += 1
            down = isinstance(failure, ServiceDown)
            if down or self._failures_in_a_row >= _FAILURES_IN_A_ROW:
                case = replace(_TRIVIAL, image=task.picture and Image.new("RGB", (64, 64), "red"))
                [trivial] = self._by_item(Batch(np.arange(1), [case]))
                try:
                    self._grade(trivial, case.queries[0], retry=not down)
                except RequestFailed as second:
                    self._stopped.set()  # before the lock is released, so that no other thread repeats the check
                    raise unusable(self._endpoint, second) from None
                self._failures_in_a_row = 0
            if (kind := str(failure).partition(":")[0]) not in self._told:
                self._told.add(kind)
                tell(f"The judge gave a pair no {wanted}, as {failure}")


def unusable(endpoint: Endpoint, failure: RequestFailed) -> InputError:
    if isinstance(failure, ServiceDown):
        return ServiceUnavailable(
            f"the judge {endpoint.name} is down, as {failure}. Check the server and its URL, then run again: "
            "stored labels are kept"
        )
    return InputError(
        f"the judge {endpoint.name} fails on a trivial request, as {failure}. It must be an OpenAI-compatible "
        "server whose model answers with a digit, and reads images if the items have them"
    )
