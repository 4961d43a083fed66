"""Downloads images on Ray's workers, so that the driver does not limit a cluster."""

from collections.abc import Callable, Generator, Mapping, Sequence
from itertools import batched
from typing import TYPE_CHECKING

from relgauge.images.fetching import ImageGone, is_url
from relgauge.images.loader import Checked, Images
from relgauge.images.versions import ImageVersion

if TYPE_CHECKING:
    from relgauge.judges.distributed.pool import RayPool

MIN_NEW_URLS = 32  # fewer are not worth starting Ray for
_URLS_PER_CALL = 128


class RayImages(Images):
    """Local files are hashed here, since another machine may have other files at a path."""

    decodes_on_workers = True

    def __init__(self, headers: Sequence[str], pool: Callable[[], "RayPool"]) -> None:
        super().__init__(headers)
        self._pool = pool

    def versions(self, known: Mapping[str, ImageVersion | None]) -> Generator[Checked, None, None]:
        rest = dict(known)
        urls = [(reference, last) for reference, last in known.items() if is_url(reference)]
        # A run whose labels are all stored has no new URL, and so never starts Ray.
        if sum(last is None for _, last in urls) >= MIN_NEW_URLS:
            calls = map(dict, batched(urls, _URLS_PER_CALL))
            for _, checked in self._pool().map("image_versions", calls, lambda some: (some,)):
                for url, outcome in checked:
                    # The driver tries any other failure itself, because it may reach hosts that the workers cannot.
                    if isinstance(outcome, ImageVersion | ImageGone):
                        del rest[url]
                        yield url, outcome
        yield from super().versions(rest)
