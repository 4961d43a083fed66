"""Finds the current version of each image that a run needs, once, and records it in the store."""

from collections.abc import Iterable
from contextlib import closing
from itertools import islice
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np
import polars as pl

from relgauge.common.progress import Progress
from relgauge.common.text import tell
from relgauge.images.fetching import ImageForbidden, ImageGone, ImageProblem, Unreachable, is_url
from relgauge.images.loader import Images
from relgauge.images.versions import ImageVersion, ImageVersions
from relgauge.tables.hashing import hashed

_AT_ONCE = 20_000
_SAVE_EVERY = 200  # image versions between saves, so that a killed run keeps its downloads
_HOST_PROBES = 16


class ImageStatus(NamedTuple):
    digest: str | None
    problem: str | None = None  # why there is no digest
    gone: bool = False  # the image was deleted, so its item may be judged on its text


class ImageChecker:
    """An image is fetched only when it is asked for, or when a sample is needed to interpret one that was."""

    def __init__(self, images: Images, store: ImageVersions) -> None:
        self.images, self._store = images, store
        self._outcomes: dict[str, str | ImageProblem] = {}  # a digest, or why there is none
        self._shuffled = pl.Series(dtype=pl.String)
        self._host_works: dict[str, bool] = {}
        self._has_reported_stale = False

    def expect(self, references: pl.Series) -> None:
        """Name all the run's images, in a fixed order. Samples are drawn from these, whichever are asked for first."""
        self.images.fetcher.expect(filter(is_url, references))
        self._shuffled = references.gather(np.random.default_rng(0).permutation(len(references)))

    def sample(self, size: int) -> list[str]:
        return self._shuffled.head(size).to_list()

    def check(self, references: list[str]) -> list[ImageStatus]:
        self._fetch(references)
        return [self._status(reference) for reference in references]

    def _status(self, reference: str) -> ImageStatus:
        outcome = self._outcomes[reference]
        if isinstance(outcome, str):
            return ImageStatus(outcome)
        # S3 answers 403, not 404, for a missing object when the caller may not list the bucket.
        is_forbidden_alone = isinstance(outcome, ImageForbidden) and self._serves_other_images(reference)
        return ImageStatus(None, str(outcome), gone=isinstance(outcome, ImageGone) or is_forbidden_alone)

    def _serves_other_images(self, url: str) -> bool:
        host = _host(url)
        if host not in self._host_works:
            probes = list(islice((other for other in self._shuffled if _host(other) == host), _HOST_PROBES))
            self._host_works[host] = self._any_loads(probes[:2]) or self._any_loads(probes)
        return self._host_works[host]

    def _any_loads(self, references: list[str]) -> bool:
        self._fetch(references)
        return any(isinstance(self._outcomes[reference], str) for reference in references)

    def _fetch(self, references: Iterable[str]) -> None:
        unchecked = [reference for reference in references if reference not in self._outcomes]
        with closing(Progress("Checking images", len(unchecked), "image")) as progress:
            for start in range(0, len(unchecked), _AT_ONCE):
                self._fetch_chunk(unchecked[start : start + _AT_ONCE], progress)

    def _fetch_chunk(self, references: list[str], progress: Progress) -> None:
        keys = dict(zip(references, hashed(pl.Series(references)), strict=True))
        stored = self._store.image_versions(list(keys.values()))
        changed: dict[bytes, ImageVersion] = {}
        stale = 0
        with closing(self.images.versions({reference: stored.get(key) for reference, key in keys.items()})) as checked:
            for reference, outcome in checked:
                key = keys[reference]
                if isinstance(outcome, Unreachable) and key in stored and self.images.is_cached(stored[key]):
                    outcome, stale = stored[key], stale + 1
                self._outcomes[reference] = outcome.digest if isinstance(outcome, ImageVersion) else outcome
                if isinstance(outcome, ImageVersion) and outcome != stored.get(key):
                    changed[key] = outcome
                if len(changed) >= _SAVE_EVERY:
                    self._store.put_image_versions(changed)
                    changed = {}
                progress.advance(1)
        self._store.put_image_versions(changed)
        if stale and not self._has_reported_stale:
            self._has_reported_stale = True
            tell(f"{stale:,} images could not be checked for changes, so their last downloads are used.")


def _host(reference: str) -> str:
    try:
        return urlsplit(reference).netloc.lower()
    except ValueError:
        return ""
