"""Ray workers that each hold the judge. They keep nothing: a shard is stored by the driver as soon as it is graded."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import ray
from numpy.typing import NDArray
from PIL.Image import Image
from ray.exceptions import RayError, RayTaskError

from relgauge.common.errors import InputError
from relgauge.common.text import tell
from relgauge.judges.batches import Batch, Graded
from relgauge.judges.distributed.cluster import Share
from relgauge.judges.protocol import Case, Judge

_SHARDS_A_WORKER = 2  # the second travels while the first is graded
_MOST_BATCHES = 16  # in a shard, however many queries its item has
_TRIES = 4
_QUIET_SECONDS = 60


class _Worker:
    def load(self, load: Callable[[], Judge]) -> tuple[int, int | None]:
        self._judge = load()
        return self._judge.batch_pairs, getattr(self._judge, "batch_pictures", None)

    def grade(self, batches: list[Sequence[Case]]) -> NDArray[np.float32]:
        return np.concatenate([self._judge.grade(batch) for batch in batches])

    def explain(self, case: Case) -> tuple[str, Image | None]:
        return self._judge.explain(case)


@dataclass
class _Shard:
    batches: list[Batch]
    losses: int = 0


class RayPool:
    """A judge. Its batches are those of one process, so its labels are too."""

    def __init__(self, load: Callable[[], Judge], shares: list[Share]) -> None:
        self._load, self._shares = load, shares
        self._workers: list[Any] = []
        self._loading: dict[Any, Any] = {}  # a worker by the answer that it owes
        self._grading: dict[Any, tuple[Any, _Shard]] = {}
        self._free: deque[Any] = deque()  # a worker once for each shard that it has room for
        self._lost: deque[_Shard] = deque()
        self._failed_loads = 0
        self.batch_pairs, self.batch_pictures = 0, None

    def __enter__(self) -> Self:
        try:
            for share in self._shares:
                self._hire(share)
            while not self._free:
                self._collect()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            ray.kill(worker)

    def at_usual_speed(self) -> bool:
        return False

    def grade(self, cases: Sequence[Case]) -> NDArray[np.float32]:
        [(_, chances)] = self.grade_all([Batch(np.arange(0), cases)])
        return chances

    def explain(self, case: Case) -> tuple[str, Image | None]:
        return ray.get(self._free[0].explain.remote(case))

    def grade_all(self, batches: Iterable[Batch]) -> Iterator[Graded]:
        """Each shard's rows and their probabilities, in the order in which they are finished."""
        fresh = _shards(batches)
        while True:
            if shard := self._lost.popleft() if self._lost else next(fresh, None):
                while not self._free:
                    yield from self._collect()
                worker = self._free.popleft()
                self._grading[worker.grade.remote([batch.cases for batch in shard.batches])] = worker, shard
            elif self._grading:
                yield from self._collect()
            else:
                return

    def _hire(self, share: Share) -> None:
        worker: Any = ray.remote(_Worker).options(**share).remote()
        self._workers.append(worker)
        self._loading[worker.load.remote(self._load)] = worker

    def _collect(self) -> list[Graded]:
        """Wait for one answer. A worker is given shards only once it has loaded, so one with no node delays nothing."""
        waited = 0
        while not (done := ray.wait([*self._grading, *self._loading], timeout=1)[0]):
            if (waited := waited + 1) == _QUIET_SECONDS and not self._grading:
                tell("Waiting for a Ray worker to get its CPUs and GPU and load the judge. `ray status` shows which.")
        shard = None
        if done[0] in self._grading:
            worker, shard = self._grading.pop(done[0])
        else:
            worker = self._loading.pop(done[0])
        try:
            answer = ray.get(done[0])
        except RayTaskError as error:
            if isinstance(error.cause, InputError):
                raise InputError(f"a Ray worker cannot use the judge: {error.cause}") from None
            raise
        except RayError as error:
            self._recover(worker, shard, error)
            return []
        if shard is None:
            self.batch_pairs, self.batch_pictures = answer
            self._free.appendleft(worker)
            self._free.extend([worker] * (_SHARDS_A_WORKER - 1))
            return []
        if worker in self._workers:
            self._free.append(worker)
        return [(np.concatenate([batch.rows for batch in shard.batches]), answer)]

    def _recover(self, worker: Any, shard: _Shard | None, error: RayError) -> None:
        if shard:
            shard.losses += 1
            self._lost.append(shard)
        else:
            self._failed_loads += 1
        if self._failed_loads >= _TRIES * len(self._shares) or (shard and shard.losses == _TRIES):
            raise InputError(
                "Ray's workers keep dying, perhaps for lack of memory: use fewer, then run again. Finished labels "
                f"are kept. Ray says: {' '.join(str(error).split())[:400]}"
            )
        if worker in self._workers:
            tell("A Ray worker was lost. Its shards go to the others, and a new one starts.")
            self._workers.remove(worker)
            self._free = deque(each for each in self._free if each is not worker)
            ray.kill(worker)
            self._hire(self._shares[0])


def _shards(batches: Iterable[Batch]) -> Iterator[_Shard]:
    """A batch, with those that go on with its last item: one worker then reads that item's picture once."""
    shard: list[Batch] = []
    for batch in batches:
        if shard and (batch.cases[0].fields is not shard[-1].cases[-1].fields or len(shard) == _MOST_BATCHES):
            yield _Shard(shard)
            shard = []
        shard.append(batch)
    if shard:
        yield _Shard(shard)
