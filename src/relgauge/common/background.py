"""Work on threads, a bounded distance ahead of its reader."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")


def ahead(
    work: Callable[[Task], Outcome], tasks: Iterable[Task], *, threads: int, distance: int
) -> Generator[Outcome, None, None]:
    """`map`, in order. At most `distance` outcomes wait in memory, and closing it drops the work not yet begun."""
    pool = ThreadPoolExecutor(threads)
    begun: deque[Future[Outcome]] = deque()
    try:
        for task in tasks:
            begun.append(pool.submit(work, task))
            if len(begun) > distance:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
