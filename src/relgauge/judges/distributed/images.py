"""Downloads images on Ray's workers, so that the driver does not limit a cluster."""

from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING

from relgauge.images.fetching import ImageGone, ImageProblem, is_url
from relgauge.images.loader import Images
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

    def versions(
        self, references: Sequence[str], last: Sequence[ImageVersion | None]
    ) -> Generator[ImageVersion | ImageProblem, None, None]:
        urls = [row for row, reference in enumerate(references) if is_url(reference)]
        found: dict[int, ImageVersion | ImageProblem] = {}
        # A run whose labels are all stored has no new URL, and so never starts Ray.
        if sum(last[row] is None for row in urls) >= MIN_NEW_URLS:
            chunks = (urls[start : start + _URLS_PER_CALL] for start in range(0, len(urls), _URLS_PER_CALL))
            answers = self._pool().map(
                "image_versions", chunks, lambda rows: ([references[r] for r in rows], [last[r] for r in rows])
            )
            for rows, outcomes in answers:
                found.update(pair for pair in zip(rows, outcomes, strict=True) if _is_final(pair[1]))
        rest = [row for row in range(len(references)) if row not in found]
        here = super().versions([references[row] for row in rest], [last[row] for row in rest])
        try:
            yield from (found[row] if row in found else next(here) for row in range(len(references)))
        finally:
            here.close()


def _is_final(outcome: ImageVersion | ImageProblem) -> bool:
    """The driver tries any other failure itself, because it may reach hosts that the workers cannot."""
    return isinstance(outcome, ImageVersion | ImageGone)
