"""A pool of Ray workers. Ray's `ActorPool` hands out the calls, and Ray restarts a worker that dies."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util import ActorPool

from relgauge.common.errors import InputError
from relgauge.common.text import tell
from relgauge.judges.distributed.cluster import Resources
from relgauge.judges.distributed.worker import Worker
from relgauge.judges.protocol import Judge

RETRIES = 3
STALLED_SECONDS = 30.0
_CALLS_PER_WORKER = 2


class _NumberingWorker(Worker):
    def call(self, number: int, method: str, *arguments: Any) -> tuple[int, Any]:
        """Return the call's number with its result, since `ActorPool` does not say which call a result is for."""
        return number, getattr(self, method)(*arguments)


class RayPool:
    def __init__(
        self, resources: list[Resources], load: Callable[[], Judge], headers: Sequence[str], device: str
    ) -> None:
        options: dict[str, Any] = {
            "max_restarts": -1,
            "max_task_retries": RETRIES,
            "max_concurrency": _CALLS_PER_WORKER,
        }
        actor: Any = ray.remote(**options)(_NumberingWorker)
        self._workers = [actor.options(**share).remote(load, headers, device) for share in resources]
        self._pool = ActorPool(self._workers * _CALLS_PER_WORKER)
        self._numbers = count()

    def __len__(self) -> int:
        return len(self._workers)

    def close(self) -> None:
        for worker in self._workers:
            ray.kill(worker)

    def first_answer(self, method: str, *arguments: Any) -> Any:
        """Call every worker, and wait only for the fastest."""
        calls = [worker.call.remote(0, method, *arguments) for worker in self._workers]
        for seconds in count(1):  # short waits, so that Ctrl-C is noticed
            if finished := ray.wait(calls, timeout=1)[0]:
                break
            if seconds == 2 * STALLED_SECONDS:
                tell("Waiting for a Ray worker to get its CPUs and GPU and load the judge. `ray status` shows which.")
        with _as_input_errors():
            return ray.get(finished[0])[1]

    def map[Task](
        self, method: str, tasks: Iterable[Task], arguments: Callable[[Task], tuple]
    ) -> Iterator[tuple[Task, Any]]:
        """Each task with the answer to `Worker.method(*arguments(task))`, in the order in which they finish.

        Unlike `ActorPool.map_unordered`, it takes a task only when a worker has room for it.
        """
        unanswered: dict[int, Task] = {}
        idle_seconds = 0

        def submit(number: int) -> None:
            values = arguments(unanswered[number])
            self._pool.submit(lambda worker, _: worker.call.remote(number, method, *values), None)

        for task in tasks:
            unanswered[number := next(self._numbers)] = task
            submit(number)
            while not self._pool.has_free():
                yield from self._collect(unanswered)
        while unanswered:
            answers = self._collect(unanswered)
            yield from answers
            idle_seconds = 0 if answers else idle_seconds + 1
            if idle_seconds >= STALLED_SECONDS:
                # A worker that lost its node cannot restart until another joins, so the others repeat its calls.
                idle_seconds = 0
                for number in unanswered:
                    if self._pool.has_free():
                        submit(number)

    def _collect[Task](self, unanswered: dict[int, Task]) -> list[tuple[Task, Any]]:
        """Wait up to a second for one answer. A second answer to a repeated call is dropped."""
        try:
            with _as_input_errors():
                number, answer = self._pool.get_next_unordered(timeout=1)
        except TimeoutError as error:
            if isinstance(error, RayError):  # raised by the judge, not by Ray
                raise
            return []
        return [(unanswered.pop(number), answer)] if number in unanswered else []


@contextmanager
def _as_input_errors() -> Iterator[None]:
    try:
        yield
    except RayTaskError as error:
        if isinstance(error.cause, InputError):
            raise type(error.cause)(f"a Ray worker cannot use the judge: {error.cause}") from None
        raise
    except RayError as error:
        said = " ".join(str(error).split())
        said = said if len(said) < 500 else f"{said[:250]} ... {said[-250:]}"  # a traceback ends with its cause
        raise InputError(
            "Ray's workers keep dying. Check that every node has this relgauge and enough memory, then run again: "
            f"finished labels are kept. Ray says: {said}"
        ) from None
