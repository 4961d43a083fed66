"""Tables on object storage or the web, copied here so that every format reads as it does from disk."""

from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from relgauge.common.errors import InputError
from relgauge.tables.scratch import scratch_folder

# By URL and version: a source is both read and hashed, and in a notebook it may change between two commands.
_copies: dict[tuple[str, str], Path] = {}


def download(url: str, name: str) -> Path:
    """An object's copy, or a folder of all that are under a prefix or match a pattern."""
    scheme = urlsplit(url).scheme.lower()
    if scheme == "file":
        return Path(unquote(urlsplit(url).path))
    return _from_web(url, name) if scheme in ("http", "https") else _from_bucket(url, name)


def _from_web(url: str, name: str) -> Path:
    import httpx

    file = PurePosixPath(urlsplit(url).path).name or "table"
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=60) as response:
            if not response.is_success:
                raise InputError(f"{name} could not be fetched: HTTP {response.status_code}")
            return _copy(url, response.headers.get("etag"), {file: file}, lambda _: response.iter_bytes()) / file
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise InputError(f"{name} could not be fetched: {error}") from None


def _from_bucket(url: str, name: str) -> Path:
    from obstore.exceptions import BaseError
    from obstore.store import from_url

    scheme, _, rest = url.partition("://")
    bucket, _, wanted = rest.rstrip("/").partition("/")
    try:
        store = from_url(f"{scheme}://{bucket}")
        parent, objects = _objects(store, wanted)
        if not objects:
            raise InputError(f"{name}: no such object")
        keys = {str(PurePosixPath(entry["path"]).relative_to(parent)): entry["path"] for entry in objects}
        folder = _copy(url, repr(objects), keys, store.get)
    except (BaseError, ValueError, FileNotFoundError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name} could not be fetched ({cause}). Credentials come from the environment") from None
    return folder / PurePosixPath(wanted).name if objects[0]["path"] == wanted else folder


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


def _copy(url: str, version: str | None, keys: Mapping[str, str], fetch: Callable[[str], Iterable[Any]]) -> Path:
    if version and (url, version) in _copies:
        return _copies[url, version]
    folder = scratch_folder()
    for relative, key in keys.items():
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        with (folder / relative).open("wb") as file:
            file.writelines(fetch(key))
    return _copies.setdefault((url, version), folder) if version else folder
