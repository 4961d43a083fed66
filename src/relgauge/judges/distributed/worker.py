"""The Ray actor. It downloads and decodes images and runs the judge, and keeps nothing that a restart would lose."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import ray
from numpy.typing import NDArray
from PIL.Image import Image

from relgauge.common import caches
from relgauge.images.decoding import decode
from relgauge.images.fetching import CONNECTIONS, ImageProblem
from relgauge.images.loader import Checked, ImageReference, Images
from relgauge.images.versions import ImageVersion
from relgauge.judges.protocol import Case, Judge
from relgauge.models.devices import describe_device, use_device


class GradedShard(NamedTuple):
    probabilities: NDArray[np.float32]
    unreadable: dict[int, str]  # by row: why its image cannot be decoded
    seconds: float
    restarted: bool  # this is the first answer since Ray restarted the worker


class Worker:
    """Ray calls it on two threads, so that one shard's images are prepared while another shard is graded."""

    def __init__(self, load: Callable[[], Judge], headers: Sequence[str], device: str) -> None:
        self._load, self._images = load, Images(headers)
        self._lifetime = ExitStack()
        self._lifetime.enter_context(use_device(device))
        self._judge_thread = ThreadPoolExecutor(1)  # a judge need not be thread-safe
        self._image_threads = ThreadPoolExecutor(CONNECTIONS)
        self._restarted = ray.get_runtime_context().was_current_actor_reconstructed
        caches.trim_if_due(caches.limit_bytes(), 0)  # workers are killed, so they cannot do it as they end

    @cached_property
    def _judge(self) -> Judge:
        return self._load()

    def load(self, precision: str | None) -> tuple[int, int | None, str | None]:
        """The judge's batch limits, and a description of the device if the judge has a precision."""
        judge = self._judge_thread.submit(lambda: self._judge).result()
        return judge.batch_pairs, getattr(judge, "batch_pictures", None), precision and describe_device(precision)

    def explain(self, case: Case) -> tuple[str, Image | None]:
        return self._judge_thread.submit(lambda: self._judge.explain(case)).result()

    def image_versions(self, known: dict[str, ImageVersion | None]) -> list[Checked]:
        return list(self._images.versions(known))

    def grade(self, batches: list[Sequence[Case]], sent: dict[str, bytes | ImageProblem]) -> GradedShard | None:
        """None if this machine cannot read an image. The driver then calls again with `sent`: each digest's bytes."""
        started = time.monotonic()
        references = list(image_references(batches))
        try:
            pictures = dict(
                zip(references, self._image_threads.map(lambda r: self._decode(r, sent), references), strict=True)
            )
        except ImageProblem:
            return None
        decoding_seconds = time.monotonic() - started
        graded = self._judge_thread.submit(self._grade, batches, pictures).result()
        return graded._replace(seconds=graded.seconds + decoding_seconds)

    def _decode(self, image: ImageReference, sent: dict[str, bytes | ImageProblem]) -> Image | ImageProblem:
        data = sent[image.digest] if sent else self._images.read(image.reference, image.digest)
        try:
            return data if isinstance(data, ImageProblem) else decode(data, image.size)
        except ImageProblem as problem:
            return problem

    def _grade(self, batches: list[Sequence[Case]], pictures: dict[Any, Any]) -> GradedShard:
        judge, started = self._judge, time.monotonic()
        problems: list[str | None] = []  # for each row
        parts = [np.empty((0, 5), np.float32)]
        for batch in batches:
            readable = []
            for case in batch:
                if isinstance(picture := pictures.get(case.image), ImageProblem):
                    problems += [str(picture)] * len(case.queries)
                else:
                    problems += [None] * len(case.queries)
                    readable.append(replace(case, image=picture))
            if readable:
                parts.append(judge.grade(readable))
        probabilities = np.full((len(problems), 5), np.nan, np.float32)
        probabilities[[problem is None for problem in problems]] = np.concatenate(parts)
        unreadable = {row: problem for row, problem in enumerate(problems) if problem}
        restarted, self._restarted = self._restarted, False
        return GradedShard(probabilities, unreadable, time.monotonic() - started, restarted)


def image_references(batches: Sequence[Sequence[Case]]) -> set[ImageReference]:
    images: Iterator[object] = (case.image for batch in batches for case in batch)
    return {image for image in images if isinstance(image, ImageReference)}
