"""Runs the vision tower on worker threads, once for each distinct picture."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future

from PIL.Image import Image
from torch import Tensor

from relgauge.common.background import ahead
from relgauge.judges.vlm.batch_limits import BatchLimits
from relgauge.judges.vlm.families import Family

CACHE_BYTES = 256 * 2**20


class ImageFeatureCache:
    """An LRU cache of image features, for an item that recurs under another query and for items that share a photo."""

    def __init__(self, family: Family, limits: BatchLimits) -> None:
        self._family, self._limits = family, limits
        self._cached: OrderedDict[bytes, Tensor] = OrderedDict()
        self._cached_bytes = 0
        self._started: dict[bytes, tuple[Future[list[Tensor]], int]] = {}

    def start(self, images: Sequence[Image], pool: Executor) -> list[Callable[[], Tensor]]:
        """For each picture, a function that waits for its features. Call these before `finish`."""
        self._started = {}
        keys, batch = [], {}
        for image, key in zip(images, ahead(_content_key, images, threads=4, distance=8), strict=True):
            keys.append(key)
            if key not in self._cached and key not in self._started:
                batch[key] = image
            if batch and (len(batch) == self._limits.pictures or len(keys) == len(images)):
                future = pool.submit(self._family.features, list(batch.values()))
                self._started |= {key: (future, place) for place, key in enumerate(batch)}
                batch = {}
        return [self._waiter(key) for key in keys]

    def finish(self) -> None:
        for key, (future, place) in self._started.items():
            self._cached[key] = future.result()[place]
            self._cached_bytes += self._cached[key].nbytes
        self._started = {}
        while self._cached_bytes > CACHE_BYTES:
            self._cached_bytes -= self._cached.popitem(last=False)[1].nbytes

    def clear(self) -> None:
        self._cached.clear()
        self._cached_bytes = 0

    def _waiter(self, key: bytes) -> Callable[[], Tensor]:
        if key in self._cached:
            self._cached.move_to_end(key)
            return lambda: self._cached[key]
        future, place = self._started[key]
        return lambda: future.result()[place]


def _content_key(image: Image) -> bytes:
    return hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest()
