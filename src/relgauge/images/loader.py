"""Reads items' images from paths and URLs: finds each one's current version, caches downloads, and decodes them."""

import base64
import hashlib
import os
import stat
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from relgauge.common import caches
from relgauge.common.background import ahead
from relgauge.common.files import home, replacing
from relgauge.images.fetching import CONNECTIONS, MAX_BYTES, TOO_MANY_BYTES, Fetcher, ImageProblem, is_url
from relgauge.images.versions import ImageVersion

if TYPE_CHECKING:
    from PIL.Image import Image

DECODING = 1  # part of every label's key: increase it when the pixels from `decoding.decode` change
_FRESH_FILE_NANOSECONDS = 3 * 10**9
_CHANGED = "the image changed during the run"

Checked = tuple[str, ImageVersion | ImageProblem]  # an image's reference, and its current version or its problem


class ImageReference(NamedTuple):
    """The arguments of `Images.picture`. It stands in for a picture that another process will decode."""

    reference: str
    digest: str
    size: int


class Images:
    """Safe to call from many threads. An image that cannot be used raises `ImageProblem`."""

    decodes_on_workers = False  # whether a judge is given an `ImageReference` in place of each picture

    def __init__(self, headers: Sequence[str] = (), *, retry: bool = True) -> None:
        self.fetcher = Fetcher(headers, retry=retry)
        self._cache = home() / caches.FOLDERS["images"]
        self._limit, self._bytes_added = caches.limit_bytes(), 0

    def close(self) -> None:
        self.fetcher.close()
        caches.trim_if_due(self._limit, self._bytes_added)

    def version(self, reference: str, last: ImageVersion | None = None) -> ImageVersion:
        """The image's current version. Its bytes are read again only if the stamp of `last` says they have changed."""
        if reference.startswith("data:"):
            return ImageVersion(_digest(_data_url_bytes(reference)), None)
        if not is_url(reference):
            if "://" in reference:
                raise ImageProblem("the image is on object storage: give an http(s) address, or a local copy")
            stamp = file_stamp(reference)
            if last and stamp and last.stamp == stamp:
                return last
            return ImageVersion(_digest(_read(Path(reference))), stamp)
        data, stamp = self.fetcher.get(reference, last.stamp if last else None)
        if data is None and last:
            with suppress(FileNotFoundError):
                os.utime(self._cache_file(last.digest))
            return last
        version = ImageVersion(_digest(data or b""), stamp)
        with replacing(self._cache_file(version.digest)) as draft:
            draft.write_bytes(data or b"")
        self._bytes_added += len(data or b"")
        return version

    def versions(self, known: Mapping[str, ImageVersion | None]) -> Generator[Checked, None, None]:
        """The `version` of each image, given its last known one, in any order. Downloads run in parallel."""

        def attempt(reference: str) -> Checked:
            try:
                return reference, self.version(reference, known[reference])
            except ImageProblem as problem:
                return reference, problem.with_traceback(None)

        if any(map(is_url, known)):
            return ahead(attempt, known, threads=CONNECTIONS, distance=2000)
        return (attempt(reference) for reference in known)

    def is_cached(self, version: ImageVersion) -> bool:
        return self._cache_file(version.digest).exists()

    def picture(self, reference: str, digest: str, size: int) -> "Image":
        """Decode exactly the bytes with this digest, so that no label is stored under another image's key."""
        from relgauge.images.decoding import decode

        return decode(self.read(reference, digest), size)

    def read(self, reference: str, digest: str) -> bytes:
        """The bytes with this digest. An unchanged image that has left the cache is downloaded again only now."""
        if reference.startswith("data:"):
            return _data_url_bytes(reference)
        if is_url(reference) and not self._cache_file(digest).exists() and self.version(reference).digest != digest:
            raise ImageProblem(_CHANGED)
        data = _read(self._cache_file(digest) if is_url(reference) else Path(reference))
        if _digest(data) != digest:
            self._cache_file(digest).unlink(missing_ok=True)
            raise ImageProblem(_CHANGED)
        return data

    def load(self, reference: str, size: int) -> "Image":
        """Decode the current version of the image."""
        return self.picture(reference, self.version(reference).digest, size)

    def _cache_file(self, digest: str) -> Path:
        return self._cache / digest[:2] / digest


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _data_url_bytes(reference: str) -> bytes:
    try:
        return base64.b64decode(reference.partition(";base64,")[2])
    except ValueError:
        raise ImageProblem("the image's data: URL is not base64") from None


def file_stamp(path: str) -> str | None:
    """A string that changes whenever the file does. None if it was modified too recently to rely on its times."""
    try:
        status = os.stat(path)  # noqa: PTH116 (there may be a million)
    except (OSError, ValueError) as error:
        raise _unreadable(error) from None
    if not stat.S_ISREG(status.st_mode):
        raise ImageProblem("the image's path is not a file")
    if status.st_size > MAX_BYTES:
        raise ImageProblem(TOO_MANY_BYTES)
    # File times are coarse, so a second edit of a fresh file could keep them.
    if time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns) < _FRESH_FILE_NANOSECONDS:
        return None
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise _unreadable(error) from None


def _unreadable(error: Exception) -> ImageProblem:
    return ImageProblem(f"the image's file cannot be read ({getattr(error, 'strerror', None) or error})")
