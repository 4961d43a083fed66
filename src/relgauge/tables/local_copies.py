"""Copies of downloaded, unpacked and piped tables, so that every format reads as it does from disk."""

import atexit
import errno
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import timedelta
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from relgauge.common.errors import InputError, ServiceUnavailable

PATIENCE_SECONDS = 180.0  # for one piece of an object, and for a host that is down
PIECE_BYTES = 16 << 20
_OUTAGE = re.compile(r"status code: (408|429|5\d\d)|error sending request|timed out|body error", re.IGNORECASE)

# By URL and version: a source is both read and hashed, and in a notebook it may change between two commands.
_copies: dict[tuple[str, str], Path] = {}


def scratch_folder() -> Path:
    """A new folder that lasts as long as the process."""
    folder = tempfile.mkdtemp(prefix="relgauge-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def copied(file: IO[bytes], name: str) -> Path:
    path = scratch_folder() / name
    _write(path, iter(lambda: file.read(1 << 20), b""))
    return path


def _write(path: Path, chunks: Iterable[Any]) -> None:
    try:
        with path.open("wb") as file:
            file.writelines(chunks)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
            raise InputError(
                f"{tempfile.gettempdir()} has no room for a copy of {path.name} ({error.strerror}). "
                "Set TMPDIR to a folder that has"
            ) from None
        raise


def download(url: str, name: str) -> Path:
    """An object's copy, or a folder of all that are under a prefix or match a pattern."""
    scheme = urlsplit(url).scheme.lower()
    if scheme == "file":
        return Path(unquote(urlsplit(url).path))
    return _from_web(url, name) if scheme in ("http", "https") else _from_bucket(url, name)


def _from_web(url: str, name: str) -> Path:
    import httpx

    from relgauge.common.http import RequestFailed, RetryPolicy, TransientError, transient_error

    file = PurePosixPath(urlsplit(url).path).name.strip(".") or "table"

    def attempt() -> Path:
        try:
            with httpx.stream("GET", url, follow_redirects=True, timeout=60) as response:
                if not response.is_success:
                    cause = f"HTTP {response.status_code}"
                    raise transient_error(response, cause) or InputError(f"{name} could not be fetched: {cause}")
                return _copy(url, response.headers.get("etag"), {file: file}, lambda _: response.iter_bytes()) / file
        except (httpx.NetworkError, httpx.TimeoutException, httpx.RemoteProtocolError) as error:
            raise TransientError(str(error)) from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise InputError(f"{name} could not be fetched: {error}") from None

    try:
        return RetryPolicy(name, patience=PATIENCE_SECONDS).call(attempt)
    except RequestFailed as error:
        raise ServiceUnavailable(f"{name} could not be fetched: {error}") from None


def _from_bucket(url: str, name: str) -> Path:
    from obstore.exceptions import BaseError
    from obstore.store import from_url

    scheme, _, rest = url.partition("://")
    bucket, _, wanted = rest.rstrip("/").partition("/")
    try:
        store = from_url(f"{scheme}://{bucket}", retry_config={"retry_timeout": timedelta(seconds=PATIENCE_SECONDS)})
        parent, objects = _objects(store, wanted)
        if not objects:
            raise InputError(f"{name}: no such object")
        entries = {str(PurePosixPath(entry["path"]).relative_to(parent)): entry for entry in objects}
        folder = _copy(url, repr(objects), entries, lambda entry: _pieces(store, entry))
    except (BaseError, ValueError, FileNotFoundError, PermissionError) as error:
        cause = str(error).partition("\n")[0]
        about_credentials = re.search(r"(?i)\b40[13]\b|credential|/token\b|privileges", cause)
        if not about_credentials and _OUTAGE.search(cause):
            raise ServiceUnavailable(f"{name} could not be fetched ({cause})") from None
        advice = ". Credentials come from the environment" if about_credentials else ""
        raise InputError(f"{name} could not be fetched ({cause}){advice}") from None
    return folder / PurePosixPath(wanted).name if objects[0]["path"] == wanted else folder


def _pieces(store: Any, entry: Any) -> Iterator[Any]:
    """A request for each piece, since the library limits the time of a request, and a large object may take hours."""
    if entry["size"] <= PIECE_BYTES:
        yield from store.get(entry["path"])
        return
    same_version = {"if_match": entry["e_tag"]} if entry["e_tag"] else {}
    for start in range(0, entry["size"], PIECE_BYTES):
        piece = (start, min(start + PIECE_BYTES, entry["size"]))
        yield from store.get(entry["path"], options={"range": piece, **same_version})


def _objects(store: Any, wanted: str) -> tuple[str, list[Any]]:
    """The objects that a key, a prefix or a pattern names, and the folder that holds them."""
    parent = wanted.partition("*")[0].rpartition("/")[0]
    if "*" not in wanted:
        try:
            if wanted:
                return parent, [store.head(wanted)]
        except FileNotFoundError:
            parent = wanted
    found = (entry for page in store.list(parent or None) for entry in page if entry["size"])
    return parent, [entry for entry in found if "*" not in wanted or fnmatch(entry["path"], wanted)]


def _copy(url: str, version: str | None, keys: Mapping[str, Any], fetch: Callable[[Any], Iterable[Any]]) -> Path:
    if version and (url, version) in _copies:
        return _copies[url, version]
    folder = scratch_folder()
    for relative, key in keys.items():
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        _write(folder / relative, fetch(key))
    return _copies.setdefault((url, version), folder) if version else folder
