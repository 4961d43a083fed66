"""Tables on object storage or the web, copied here once a process so that every format reads as it does from disk."""

from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from relgauge.errors import InputError


def download(url: str, name: str, folder: Path) -> Path:
    """Copy an object, or all that are under a prefix or match a pattern, into `folder`."""
    scheme = urlsplit(url).scheme.lower()
    if scheme == "file":
        return Path(unquote(urlsplit(url).path))
    return _from_web(url, name, folder) if scheme in ("http", "https") else _from_bucket(url, name, folder)


def _from_web(url: str, name: str, folder: Path) -> Path:
    import httpx

    path = folder / (PurePosixPath(urlsplit(url).path).name or "table")
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=60) as response, path.open("wb") as file:
            if not response.is_success:
                raise InputError(f"{name} could not be fetched: HTTP {response.status_code}")
            file.writelines(response.iter_bytes())
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise InputError(f"{name} could not be fetched: {error}") from None
    return path


def _from_bucket(url: str, name: str, folder: Path) -> Path:
    from obstore.exceptions import BaseError
    from obstore.store import from_url

    scheme, _, rest = url.partition("://")
    bucket, _, wanted = rest.rstrip("/").partition("/")
    parent = wanted.partition("*")[0].rpartition("/")[0] if "*" in wanted else wanted
    try:
        store = from_url(f"{scheme}://{bucket}")
        try:
            keys = [] if "*" in wanted or not wanted else [store.head(wanted)["path"]]
        except FileNotFoundError:
            keys = []
        if keys:
            targets = {wanted: folder / PurePosixPath(wanted).name}
        else:
            listed = [entry["path"] for page in store.list(parent or None) for entry in page if entry["size"]]
            matching = [key for key in listed if "*" not in wanted or fnmatch(key, wanted)]
            targets = {key: folder / PurePosixPath(key).relative_to(parent) for key in matching}
        if not targets:
            raise InputError(f"{name}: no such object")
        for key, path in targets.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                file.writelines(store.get(key))
    except (BaseError, ValueError, FileNotFoundError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name} could not be fetched ({cause}). Credentials come from the environment") from None
    return targets[wanted] if keys else folder
