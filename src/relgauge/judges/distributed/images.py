"""Downloads and hashes images on Ray's workers, so that the driver does not limit a cluster."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from itertools import batched
from typing import TYPE_CHECKING

from relgauge.images.fetching import ImageGone, ImageProblem, is_url
from relgauge.images.loader import Checked, Images, file_stamp
from relgauge.images.versions import ImageVersion

if TYPE_CHECKING:
    from relgauge.judges.distributed.pool import RayPool

MIN_NEW_IMAGES = 32  # fewer are not worth starting Ray for, since every label may be stored
_IMAGES_PER_CALL = 128


class RayImages(Images):
    """The driver checks an image itself if a worker fails to, since it may have files or reach hosts that they lack."""

    decodes_on_workers = True

    def __init__(self, headers: Sequence[str], pool: Callable[[], "RayPool"]) -> None:
        super().__init__(headers)
        self._pool = pool

    def versions(self, known: Mapping[str, ImageVersion | None]) -> Generator[Checked, None, None]:
        rest = dict(known)
        # A file that was seen before needs only a look at its dates.
        slow = [(name, last) for name, last in known.items() if is_url(name) or not (last or name.startswith("data:"))]
        if sum(last is None for _, last in slow) >= MIN_NEW_IMAGES:
            calls = map(dict, batched(slow, _IMAGES_PER_CALL))
            for _, checked in self._pool().map("image_versions", calls, lambda some: (some,)):
                for reference, outcome in checked:
                    if _holds_on_driver(reference, outcome):
                        del rest[reference]
                        yield reference, outcome
        yield from super().versions(rest)


def _holds_on_driver(reference: str, outcome: ImageVersion | ImageProblem) -> bool:
    """Another machine may have another file at a path. The same size, dates and inode mean the same file."""
    if is_url(reference):
        return isinstance(outcome, ImageVersion | ImageGone)
    with suppress(ImageProblem):
        return isinstance(outcome, ImageVersion) and bool(outcome.stamp) and outcome.stamp == file_stamp(reference)
    return False
