"""The cache folders in the home folder, whose files can be made again, and the limit on their size."""

import math
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from relgauge.common.errors import InputError
from relgauge.common.files import home

LIMIT = "RELGAUGE_CACHE_GB"
FEATURES_SHARE = 0.1  # the feature cache's share of the size limit; the folders share the rest
FOLDERS = {"images": "images-v1", "shown": "shown", "collect": "collect", "model notes": "models-v1"}
_IN_USE_SECONDS = 86_400  # a file used this recently may still be needed by a running job or an unfinished `collect`
_TRIM_SECONDS = 3600
_LAST_TRIM = "trimmed"
# RELGAUGE_HOME may hold a user's own files, even in folders of these names. Only names that are hashes are ours.
_CACHE_FILE_NAME = re.compile(r"(\.[0-9a-f]{8}\.)?([0-9a-f]{64}|[0-9a-f]{32}\.jsonl|[0-9a-f]{12}\.png)")


class CachedFile(NamedTuple):
    used: float
    size: int
    path: str


def limit_bytes() -> float:
    asked = os.environ.get(LIMIT, "").strip() or "10"
    with suppress(ValueError):
        if 0 <= float(asked) < math.inf:
            return float(asked) * 1e9
    raise InputError(f"{LIMIT} takes a number of gigabytes, such as 10, not {asked!r}")


def cached(kind: str) -> list[CachedFile]:
    files = []
    for folder, _, names in os.walk(home() / FOLDERS[kind]):
        for name in filter(_CACHE_FILE_NAME.fullmatch, names):
            with suppress(FileNotFoundError):  # another run is trimming too
                status = os.stat(path := f"{folder}/{name}")  # noqa: PTH116 (there may be a million)
                files.append(CachedFile(status.st_mtime, status.st_size, path))
    return files


def trim_if_due(limit: float, bytes_added: int) -> None:
    """Delete the least recently used files, down to the limit. Listing all files is slow, so most runs skip it."""
    mark = home() / FOLDERS["model notes"] / _LAST_TRIM
    if bytes_added <= limit / 100 and mark.exists() and mark.stat().st_mtime > time.time() - _TRIM_SECONDS:
        return
    mark.parent.mkdir(exist_ok=True)
    mark.touch()
    files = sorted(file for kind in FOLDERS for file in cached(kind))
    excess = sum(file.size for file in files) - limit * (1 - FEATURES_SHARE)
    for file in files:
        if excess <= 0 or _may_be_in_use(file):
            break
        Path(file.path).unlink(missing_ok=True)
        excess -= file.size


def empty() -> None:
    for kind in FOLDERS:
        for file in cached(kind):
            is_unfinished = kind == "collect" or Path(file.path).name.startswith(".")
            if not (is_unfinished and _may_be_in_use(file)):
                Path(file.path).unlink(missing_ok=True)


def _may_be_in_use(file: CachedFile) -> bool:
    return file.used > time.time() - _IN_USE_SECONDS
