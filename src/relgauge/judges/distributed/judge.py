"""The judge that the driver sees under `--ray`: it passes its batches to the pool's workers.

The driver sends references to images, never pixels, and stores each shard's labels as soon as they return.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from relgauge.common.errors import InputError
from relgauge.common.text import tell
from relgauge.images.fetching import ImageProblem
from relgauge.images.loader import ImageReference, Images
from relgauge.judges.batches import Batch, Graded
from relgauge.judges.distributed.pool import RayPool
from relgauge.judges.distributed.worker import image_references
from relgauge.judges.protocol import Case

_SHARD_SECONDS = 0.5  # long enough to hide the cost of a Ray call, which is about a millisecond on the driver
_MAX_SHARD_PAIRS = 256
_MAX_BATCHES_PER_ITEM = 16
_REFUSALS_BEFORE_SENDING_ALL = 16

Shard = list[Batch]


class RayJudge:
    """Uses the same batches as a single process would, so that it gives the same labels."""

    def __init__(self, pool: RayPool, images: Images, precision: str | None) -> None:
        self._pool, self._images = pool, images
        self.batch_pairs, self.batch_pictures, device = pool.first_answer("load", precision)
        self.unreadable: dict[int, str] = {}  # by row of the last `grade_all`: why its image cannot be decoded
        self._shard_pairs = 1
        tell(f"Ray workers: {len(pool)}. {device or ''}".strip())

    def at_usual_speed(self) -> bool:
        return False

    def grade(self, cases: Sequence[Case]) -> NDArray[np.float32]:
        [(_, probabilities)] = self.grade_all([Batch(np.arange(sum(len(case.queries) for case in cases)), cases)])
        return probabilities

    def explain(self, case: Case) -> tuple[str, Image | None]:
        image: Any = case.image
        try:
            picture = self._images.picture(*image) if isinstance(image, ImageReference) else image
        except ImageProblem as problem:
            raise InputError(f"the item cannot be judged: {problem}") from None
        return self._pool.first_answer("explain", replace(case, image=picture))

    def grade_all(self, batches: Iterable[Batch]) -> Iterator[Graded]:
        """Each shard's rows and their probabilities, in the order in which they finish."""
        self.unreadable = {}
        refused: list[Shard] = []  # shards whose images a worker cannot read, such as files on the driver's disk
        yield from self._grade(self._shards(batches), refused, lambda: len(refused) >= _REFUSALS_BEFORE_SENDING_ALL)
        yield from self._grade(refused, [], lambda: True)

    def _grade(self, shards: Iterable[Shard], refused: list[Shard], send_bytes: Callable[[], bool]) -> Iterator[Graded]:
        def arguments(shard: Shard) -> tuple:
            return [batch.cases for batch in shard], self._read_images(shard) if send_bytes() else {}

        for shard, graded in self._pool.map("grade", shards, arguments):
            if graded is None:
                refused.append(shard)
                continue
            if graded.restarted:
                tell("A Ray worker was lost. Ray has restarted it, and its work is being repeated.")
            rows = np.concatenate([batch.rows for batch in shard])
            self.unreadable |= {int(rows[row]): problem for row, problem in graded.unreadable.items()}
            self._shard_pairs = int(min(_MAX_SHARD_PAIRS, len(rows) * _SHARD_SECONDS / (graded.seconds + 1e-6)))
            yield rows, graded.probabilities

    def _read_images(self, shard: Shard) -> dict[str, bytes | ImageProblem]:
        contents: dict[str, bytes | ImageProblem] = {}
        for image in image_references([batch.cases for batch in shard]):
            try:
                contents[image.digest] = self._images.read(image.reference, image.digest)
            except ImageProblem as problem:
                contents[image.digest] = problem
        return contents

    def _shards(self, batches: Iterable[Batch]) -> Iterator[Shard]:
        """Whole batches. Those that continue an item stay together, so that one worker encodes its picture once."""
        shard: Shard = []
        pairs = 0
        for batch in batches:
            if shard and pairs >= self._shard_pairs:
                continues_item = batch.cases[0].fields is shard[-1].cases[-1].fields
                if not continues_item or len(shard) >= _MAX_BATCHES_PER_ITEM:
                    yield shard
                    shard, pairs = [], 0
            shard.append(batch)
            pairs += len(batch.rows)
        if shard:
            yield shard
