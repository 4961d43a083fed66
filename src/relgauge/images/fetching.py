"""Downloads images, with time-outs, retries and a size limit. A header is sent only to the hosts it is meant for."""

import re
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NamedTuple

from relgauge.common.errors import InputError
from relgauge.common.http import RequestFailed, RetryPolicy, TransientError, transient_error

if TYPE_CHECKING:
    import httpx

MAX_BYTES = 50_000_000
TOO_MANY_BYTES = f"the image is over {MAX_BYTES // 10**6} MB"
CONNECTIONS = 32
READ_TIMEOUT = 15.0  # seconds, like the next two
DOWNLOAD_TIMEOUT = 60.0
_OUTAGE_SECONDS = 30.0
_MAX_REDIRECTS = 8
_HEADER = re.compile(r"(?:([\w.*-]+) +)?([A-Za-z0-9_-]+): *([\x20-\x7e]*)")
_PUBLIC_HEADERS = ("user-agent", "accept", "accept-language", "referer")


class ImageProblem(Exception):
    """An image cannot be used. The message has no URL, because URLs may be signed and equal messages are counted."""


class ImageGone(ImageProblem):
    """The server says that the image is gone for good."""


class ImageForbidden(ImageProblem):
    """The server answered 403: either it wants credentials, or it is S3's way to say that the image is gone."""


class Unreachable(ImageProblem):
    """The host failed to answer after several tries. A later run may succeed."""

    SUFFIX = " (an outage, perhaps)"  # identifies this error in a table of labels, which keeps only the message

    def __str__(self) -> str:
        return super().__str__() + self.SUFFIX


class Download(NamedTuple):
    data: bytes | None  # None if the image has not changed
    stamp: str | None  # the conditional request header that asks whether it has changed


@dataclass
class _Host:
    policy: RetryPolicy = field(default_factory=lambda: RetryPolicy(patience=_OUTAGE_SECONDS))
    failures: int = 0  # downloads in a row that used up their tries
    last_failure: str = ""
    failed_at: float = 0.0

    def is_down(self) -> bool:
        """A circuit breaker: without it, every image on a dead host would wait for all its time-outs."""
        return self.failures >= CONNECTIONS and time.monotonic() < self.failed_at + _OUTAGE_SECONDS


def is_url(reference: str) -> bool:
    return reference[:8].lower().startswith(("http://", "https://"))


class Fetcher:
    """Safe to call from many threads. A header is "Name: value", or "HOST Name: value" with `*` as a wildcard."""

    def __init__(self, headers: Sequence[str] = (), *, retry: bool = True) -> None:
        self._retry = retry
        self._headers = []
        for number, header in enumerate([headers] if isinstance(headers, str) else headers, 1):
            if not (match := _HEADER.fullmatch(header.strip())):
                raise InputError(f"header {number} is not of the form 'Name: value' or 'HOST Name: value'")
            hosts, name, value = match.groups()
            self._headers.append((hosts or ("*" if name.lower() in _PUBLIC_HEADERS else None), name, value))
        self._expected_hosts: set[str] = set()
        self._hosts: dict[bytes, _Host] = {}
        self._lock = threading.Lock()
        self._client: httpx.Client | None = None

    def close(self) -> None:
        if self._client:
            self._client.close()

    def expect(self, urls: Iterable[str]) -> None:
        """Before any request, refuse a header that may be a secret if these URLs would send it to several hosts."""
        private = [name for hosts, name, _ in self._headers if hosts is None]
        if not private:
            return
        import httpx

        for url in urls:
            try:
                self._expected_hosts.add(httpx.URL(url).host)
            except (httpx.InvalidURL, UnicodeError):
                continue  # reported when it is fetched
        if len(hosts := sorted(self._expected_hosts - {""})) > 1:
            raise InputError(
                f"the images are on {len(hosts)} hosts ({', '.join(hosts[:3])}), and the header {private[0]} may be "
                f"a secret. Name the host that may see it: '{hosts[0]} {private[0]}: ...', with * as a wildcard"
            )

    def get(self, url: str, stamp: str | None = None) -> Download:
        import httpx

        try:
            address = httpx.URL(url)
            host = self._hosts.setdefault(address.netloc, _Host())
            if host.is_down():
                raise Unreachable(host.last_failure)
            download = host.policy.call(lambda: self._attempt(address, stamp), retry=self._retry)
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError):
            raise ImageProblem("the image's address is not a valid URL") from None
        except RequestFailed as failure:
            host.failures, host.last_failure, host.failed_at = host.failures + 1, str(failure), time.monotonic()
            raise Unreachable(str(failure)) from None
        host.failures = 0
        return download

    def _attempt(self, address: "httpx.URL", stamp: str | None) -> Download:
        import httpx

        try:
            return self._follow_redirects(address, stamp)
        except httpx.UnsupportedProtocol:
            raise
        except (httpx.ConnectError, httpx.ProxyError, httpx.TimeoutException) as error:
            if "CERTIFICATE" in str(error):
                raise ImageProblem(f"the certificate of {address.host} is not trusted: set SSL_CERT_FILE") from None
            raise TransientError(f"the image's host {address.host} cannot be reached") from None
        except httpx.HTTPError:
            raise TransientError("the image's download broke off") from None

    def _follow_redirects(self, first: "httpx.URL", stamp: str | None) -> Download:
        # httpx would pass every header but Authorization on to another host.
        address = first
        for _ in range(_MAX_REDIRECTS):
            headers = self._headers_for(address, first) | dict([stamp.partition(": ")[::2]] if stamp else [])
            with self._connect().stream("GET", address, headers=headers) as response:
                if not response.has_redirect_location:
                    download = _read(response, stamp)
                    # An ETag or date holds for one URL only, and the redirect may lead elsewhere next time.
                    return download if address == first else Download(download.data, None)
                address, stamp = address.join(response.headers["location"]), None
        raise ImageProblem("the image's address redirects without end")

    def _headers_for(self, address: "httpx.URL", first: "httpx.URL") -> dict[str, str]:
        if (first.scheme, address.scheme) == ("https", "http"):
            return {}
        same = address.netloc == first.netloc
        return {
            name: value
            for hosts, name, value in self._headers
            if (fnmatchcase(address.host, hosts.lower()) if hosts else same)
        }

    def _connect(self) -> "httpx.Client":
        import httpx

        with self._lock:
            self._client = self._client or httpx.Client(
                timeout=READ_TIMEOUT,
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=CONNECTIONS),
                headers={"User-Agent": "relgauge", "Accept": "image/*", "Accept-Encoding": "identity"},
            )
            return self._client


def _read(response: "httpx.Response", stamp: str | None) -> Download:
    status = response.status_code
    if status == 304 and stamp:
        return Download(None, stamp)
    why = f"the image's server answered {status}"
    if status in (404, 410):
        raise ImageGone(why)
    if error := transient_error(response, why):
        error.busy = False  # retry an image a few times, but do not wait out an outage for it
        raise error
    if status in (401, 403):
        raise (ImageForbidden if status == 403 else ImageProblem)(f"{why}: it may want --headers")
    if status != 200:
        raise ImageProblem(why)
    length = response.headers.get("content-length", "")
    if length.isdecimal() and int(length) > MAX_BYTES:
        raise ImageProblem(TOO_MANY_BYTES)
    data, deadline = bytearray(), time.monotonic() + DOWNLOAD_TIMEOUT
    for piece in response.iter_bytes():
        data += piece
        if len(data) > MAX_BYTES:
            raise ImageProblem(TOO_MANY_BYTES)
        if time.monotonic() > deadline:
            raise ImageProblem(f"the image took over {DOWNLOAD_TIMEOUT:g} seconds to download")
    return Download(bytes(data), _stamp(response.headers))


def _stamp(headers: "httpx.Headers") -> str | None:
    if (tag := headers.get("etag")) and tag.isascii():
        return f"If-None-Match: {tag}"
    try:
        age = parsedate_to_datetime(headers["date"]) - parsedate_to_datetime(headers["last-modified"])
    except (KeyError, TypeError, ValueError):
        return None
    # Last-Modified has whole seconds, so it could miss a second edit of a file that just changed.
    return f"If-Modified-Since: {headers['last-modified']}" if age.total_seconds() > 2 else None
