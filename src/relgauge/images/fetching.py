"""Images over HTTP: time-outs, retries, a size cap, and headers that reach only the hosts they are meant for."""

import re
import threading
import time
from collections.abc import Iterable, Sequence
from email.utils import parsedate_to_datetime
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NamedTuple

from relgauge.common.errors import InputError

if TYPE_CHECKING:
    import httpx

MAX_BYTES = 50_000_000
TOO_MANY_BYTES = f"the image is over {MAX_BYTES // 10**6} MB"
CONNECTIONS = 32
SILENCE_SECONDS = 15.0
WHOLE_SECONDS = 60.0
PAUSES = (0.3, 1.2, 3.0)
_LONGEST_PAUSE = 30.0
_REDIRECTS = 8
_FAILURES_IN_A_ROW = 2 * CONNECTIONS
_REST_SECONDS = 30.0
_HEADER = re.compile(r"(?:([\w.*-]+) +)?([A-Za-z0-9_-]+): *([\x20-\x7e]*)")
_PUBLIC_HEADERS = ("user-agent", "accept", "accept-language", "referer")


class ImageProblem(Exception):
    """Why an image cannot be had. It holds no address, which may be signed, so that like problems can be counted."""


class ImageGone(ImageProblem):
    """The server says that the image is gone for good."""


class Unreachable(ImageProblem):
    """A failure that may pass."""

    def __init__(self, why: str, *, pause: float = 0.0) -> None:
        super().__init__(why)
        self.pause = pause


class Download(NamedTuple):
    data: bytes | None  # None when the stamp still holds
    stamp: str | None  # the request header that asks whether it has changed


def is_url(reference: str) -> bool:
    return reference[:8].lower().startswith(("http://", "https://"))


class Fetcher:
    """Safe to call from many threads. A header is "Name: value", or "HOST Name: value" with `*` as a wildcard."""

    def __init__(self, headers: Sequence[str] = ()) -> None:
        self._headers = []
        for number, header in enumerate([headers] if isinstance(headers, str) else headers, 1):
            if not (match := _HEADER.fullmatch(header.strip())):
                raise InputError(f"header {number} is not of the form 'Name: value' or 'HOST Name: value'")
            hosts, name, value = match.groups()
            self._headers.append((hosts or ("*" if name.lower() in _PUBLIC_HEADERS else None), name, value))
        self._hosts: set[str] = set()
        self._silences: dict[bytes, tuple[int, float]] = {}
        self._lock = threading.Lock()
        self._client: httpx.Client | None = None

    def close(self) -> None:
        if self._client:
            self._client.close()

    def expect(self, urls: Iterable[str]) -> None:
        """Refuse, before any request, to hand one host's credentials to another."""
        private = [name for hosts, name, _ in self._headers if hosts is None]
        if not private:
            return
        import httpx

        for url in urls:
            try:
                self._hosts.add(httpx.URL(url).host)
            except (httpx.InvalidURL, UnicodeError):
                continue  # reported when it is fetched
        if len(hosts := sorted(self._hosts - {""})) > 1:
            raise InputError(
                f"the images are on {len(hosts)} hosts ({', '.join(hosts[:3])}), and the header {private[0]} may be "
                f"a secret. Name the host that may see it: '{hosts[0]} {private[0]}: ...', with * as a wildcard"
            )

    def get(self, url: str, stamp: str | None = None) -> Download:
        import httpx

        try:
            address = httpx.URL(url)
            for pause in PAUSES:
                try:
                    return self._attempt(address, stamp)
                except Unreachable as failure:
                    if self._is_resting(address):
                        raise
                    time.sleep(max(pause, failure.pause))
            return self._attempt(address, stamp)
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError):
            raise ImageProblem("the image's address is not a valid URL") from None

    def _is_resting(self, address: "httpx.URL") -> bool:
        # Without this, a dead network would cost every image its full time-outs.
        failures, last = self._silences.get(address.netloc, (0, 0.0))
        return failures >= _FAILURES_IN_A_ROW and time.monotonic() < last + _REST_SECONDS

    def _attempt(self, address: "httpx.URL", stamp: str | None) -> Download:
        import httpx

        silence = Unreachable(f"the image's host {address.host} cannot be reached")
        if self._is_resting(address):
            raise silence
        try:
            download = self._follow(address, stamp)
        except httpx.UnsupportedProtocol:
            raise
        except (httpx.ConnectError, httpx.ProxyError, httpx.TimeoutException) as error:
            with self._lock:
                self._silences[address.netloc] = (self._silences.get(address.netloc, (0, 0.0))[0] + 1, time.monotonic())
            if "CERTIFICATE" in str(error):
                raise ImageProblem(f"the certificate of {address.host} is not trusted: set SSL_CERT_FILE") from None
            raise silence from None
        except httpx.HTTPError:
            raise Unreachable("the image's download broke off") from None
        self._silences.pop(address.netloc, None)
        return download

    def _follow(self, first: "httpx.URL", stamp: str | None) -> Download:
        # httpx would pass every header but Authorization on to another host.
        address = first
        for _ in range(_REDIRECTS):
            headers = self._headers_for(address, first) | dict([stamp.partition(": ")[::2]] if stamp else [])
            with self._connect().stream("GET", address, headers=headers) as response:
                if not response.has_redirect_location:
                    download = _read(response, stamp)
                    # A stamp describes one address, and a redirect may lead to another next time.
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
                timeout=SILENCE_SECONDS,
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=CONNECTIONS),
                headers={"User-Agent": "relgauge", "Accept": "image/*", "Accept-Encoding": "identity"},
            )
            return self._client


def retry_after(response: "httpx.Response") -> float:
    """The seconds that a server asks for, as a number or as a date."""
    asked = response.headers.get("retry-after", "")
    try:
        return float(asked) if asked[:1].isdecimal() else parsedate_to_datetime(asked).timestamp() - time.time()
    except ValueError:
        return 0.0


def _read(response: "httpx.Response", stamp: str | None) -> Download:
    status = response.status_code
    if status == 304 and stamp:
        return Download(None, stamp)
    why = f"the image's server answered {status}"
    if status in (404, 410):
        raise ImageGone(why)
    if status in (408, 429) or status >= 500:
        raise Unreachable(why, pause=min(retry_after(response), _LONGEST_PAUSE))
    if status != 200:
        raise ImageProblem(why + (": it may want --headers" if status in (401, 403) else ""))
    length = response.headers.get("content-length", "")
    if length.isdecimal() and int(length) > MAX_BYTES:
        raise ImageProblem(TOO_MANY_BYTES)
    data, deadline = bytearray(), time.monotonic() + WHOLE_SECONDS
    for piece in response.iter_bytes():
        data += piece
        if len(data) > MAX_BYTES:
            raise ImageProblem(TOO_MANY_BYTES)
        if time.monotonic() > deadline:
            raise ImageProblem(f"the image took over {WHOLE_SECONDS:g} seconds to download")
    return Download(bytes(data), _stamp(response.headers))


def _stamp(headers: "httpx.Headers") -> str | None:
    if (tag := headers.get("etag")) and tag.isascii():
        return f"If-None-Match: {tag}"
    try:
        age = parsedate_to_datetime(headers["date"]) - parsedate_to_datetime(headers["last-modified"])
    except (KeyError, TypeError, ValueError):
        return None
    # Dates count whole seconds, so a second edit of a fresh file could keep its date.
    return f"If-Modified-Since: {headers['last-modified']}" if age.total_seconds() > 2 else None
