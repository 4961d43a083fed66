"""The labelling page's web server. The page itself holds nothing of the run: all of that comes by POST."""

import ipaddress
import json
import re
import secrets
import socket
import socketserver
from contextlib import suppress
from dataclasses import asdict, dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from typing import Any

from relgauge.common.errors import InputError
from relgauge.report.html import render
from relgauge.web.assignments import AssignmentQueue
from relgauge.web.cards import CardLoader
from relgauge.web.guideline import Guideline

_LARGEST_REQUEST = 4096
_LOOPBACK_NAME = re.compile(r"(?i)(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; "
    "style-src 'unsafe-inline'; frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Site:
    audit: str  # tells this audit from another that is later served at the same address
    desk: AssignmentQueue
    showcase: CardLoader
    guideline: Guideline


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    # On Windows this option would let two servers share a port.
    allow_reuse_address = not hasattr(socket, "SO_EXCLUSIVEADDRUSE")
    request_queue_size = 64

    def __init__(self, site: Site, host: str, port: int, token: str | None) -> None:
        self.site, self.token, self._host = site, token or token_for(host), host
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    @property
    def link(self) -> str:
        """The token follows the #, which browsers keep out of requests and so out of proxies' logs."""
        host = socket.gethostname() if self._host in ("", "0.0.0.0", "::") else self._host
        address = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}/"
        return f"{address}#token={self.token}" if self.token else address


def token_for(host: str) -> str | None:
    with suppress(ValueError):
        if host == "localhost" or ipaddress.ip_address(host).is_loopback:
            return None
    return secrets.token_urlsafe(18)


class _Refusal(Exception):
    def __init__(self, status: HTTPStatus, why: str) -> None:
        super().__init__(why)
        self.status = status


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def do_GET(self) -> None:
        try:
            self._check_origin()
            if self.path == "/":
                self._send(HTTPStatus.OK, "text/html", render("annotate.html"))
            elif self.path == "/annotate.js":
                script = files("relgauge.report") / "templates" / "annotate.js"
                self._send(HTTPStatus.OK, "text/javascript", script.read_text(encoding="utf-8"))
            else:
                raise _Refusal(HTTPStatus.NOT_FOUND, "there is no such page")
        except _Refusal as refusal:
            self._send(refusal.status, "text/plain", str(refusal))

    def do_POST(self) -> None:
        try:
            request = self._request()
            self._check_origin()
            self._check_token()
            status, reply = HTTPStatus.OK, self._act(request)
        except _Refusal as refusal:
            status, reply = refusal.status, {"error": str(refusal)}
        except InputError as error:
            status, reply = HTTPStatus.BAD_REQUEST, {"error": str(error)}
        except OSError as error:
            status, reply = HTTPStatus.INTERNAL_SERVER_ERROR, {"error": f"the server met an error: {error.strerror}"}
        self._send(status, "application/json", json.dumps(reply))

    def _act(self, request: Any) -> dict[str, Any]:
        site = self.server.site
        match self.path, request:
            case "/start", _:
                return {"audit": site.audit, "guideline": asdict(site.guideline)}
            case _, {"audit": audit} if audit != site.audit:
                raise _Refusal(HTTPStatus.CONFLICT, "this address now serves another audit: reload the page")
            case "/card", {"pair": str(pair)}:
                return asdict(site.showcase.card(pair))
            case "/turn", {"rater": str(rater)}:
                return asdict(site.desk.turn(rater))
            case "/answer", {"rater": str(rater), "pair": str(pair), "label": label}:
                return asdict(site.desk.answer(rater, pair, label))
            case "/undo", {"rater": str(rater), "pair": str(pair)}:
                return asdict(site.desk.undo(rater, pair))
            case "/reopen", {"rater": str(rater)}:
                return asdict(site.desk.reopen_skips(rater))
        raise InputError("the server does not know that request")

    def _check_origin(self) -> None:
        # Another site can point its own name at this machine. With a token that gains it nothing, and raters
        # on a network may know this machine by any name.
        host, origin = self.headers.get("Host", ""), self.headers.get("Origin")
        if not self.server.token and not _LOOPBACK_NAME.fullmatch(host):
            raise _Refusal(HTTPStatus.FORBIDDEN, "this server answers only to localhost")
        if origin not in (None, f"http://{host}", f"https://{host}"):
            raise _Refusal(HTTPStatus.FORBIDDEN, "this server answers only to its own page")

    def _check_token(self) -> None:
        token, given = self.server.token, self.headers.get("Authorization", "")
        if token and not secrets.compare_digest(given.encode(), f"Bearer {token}".encode()):
            raise _Refusal(HTTPStatus.UNAUTHORIZED, "open the whole link that `relgauge annotate` last printed")

    def _request(self) -> Any:
        length = self.headers.get("Content-Length", "")
        if not re.fullmatch(r"[0-9]{1,9}", length) or int(length) > _LARGEST_REQUEST:
            raise _Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"a request has at most {_LARGEST_REQUEST} bytes")
        body = self.rfile.read(int(length))
        # A form on another site cannot send this type.
        if self.headers.get_content_type() == "application/json":
            with suppress(ValueError, RecursionError):
                return json.loads(body)
        raise InputError("a request must be JSON")

    def _send(self, status: HTTPStatus, kind: str, text: str) -> None:
        body = text.encode()
        with suppress(ConnectionError):  # the page was closed or reloaded
            self.send_response(status)
            for name, value in (_HEADERS | {"Content-Type": f"{kind}; charset=utf-8"}).items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each key press would bury the link."""
