"""A threaded `map` that prefetches a bounded number of results."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def ahead[Task, Outcome](
    work: Callable[[Task], Outcome], tasks: Iterable[Task], *, threads: int, distance: int
) -> Generator[Outcome, None, None]:
    """An ordered `map` on threads that prefetches at most `distance` results. Closing it cancels pending tasks."""
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Outcome]] = deque()
    try:
        for task in tasks:
            pending.append(pool.submit(work, task))
            if len(pending) > distance:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
