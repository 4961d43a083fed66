"""Pictures to features, in the background, each distinct picture once."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future

from PIL.Image import Image
from torch import Tensor

from relgauge.judges.vlm.batch_limits import BatchLimits
from relgauge.judges.vlm.families import Family

KEPT_BYTES = 256 * 2**20


class Pictures:
    """Keeps the latest features, for an item that comes back under another query and for items that share a photo."""

    def __init__(self, family: Family, room: BatchLimits) -> None:
        self._family, self._room = family, room
        self._kept: OrderedDict[bytes, Tensor] = OrderedDict()
        self._kept_bytes = 0
        self._started: dict[bytes, tuple[Future[list[Tensor]], int]] = {}

    def start(self, images: Sequence[Image], pool: Executor) -> list[Callable[[], Tensor]]:
        """For each picture, a function that waits for its features. They hold until `finish`."""
        keys = [hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest() for image in images]
        new = list({key: image for key, image in zip(keys, images, strict=True) if key not in self._kept}.items())
        self._started = {}
        for first in range(0, len(new), self._room.pictures):
            batch = dict(new[first : first + self._room.pictures])
            future = pool.submit(self._family.features, list(batch.values()))
            self._started |= {key: (future, place) for place, key in enumerate(batch)}
        return [self._waiter(key) for key in keys]

    def finish(self) -> None:
        for key, (future, place) in self._started.items():
            self._kept[key] = future.result()[place]
            self._kept_bytes += self._kept[key].nbytes
        self._started = {}
        while self._kept_bytes > KEPT_BYTES:
            self._kept_bytes -= self._kept.popitem(last=False)[1].nbytes

    def forget(self) -> None:
        self._kept.clear()
        self._kept_bytes = 0

    def _waiter(self, key: bytes) -> Callable[[], Tensor]:
        if key in self._kept:
            self._kept.move_to_end(key)
            return lambda: self._kept[key]
        future, place = self._started[key]
        return lambda: future.result()[place]
