"""The web server that the labelling page and the explorer share, with their access rules.

A page holds no data. Its script fetches everything by POST, with the access token in a header.
"""

import errno
import ipaddress
import logging
import os
import re
import secrets
import socket
import threading
from contextlib import closing, suppress
from typing import Any

import waitress
from flask import Blueprint, Flask, Response, abort, request
from werkzeug.exceptions import HTTPException

from relgauge.common import options
from relgauge.common.errors import InputError
from relgauge.common.text import tell
from relgauge.report.html import environment

_TEMPLATES = environment("relgauge.web", "relgauge.report")
_LARGEST_REQUEST = 65_536
_LOOPBACK_NAME = re.compile(r"(?i)(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data: blob:; "
    "style-src 'unsafe-inline'; frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def render(template: str, **values: Any) -> str:
    """A template of this package, which may extend and import those of the report."""
    return _TEMPLATES.get_template(template).render(values)


def compile_in_background(*prefixes: str) -> None:
    """Compile the templates whose names start so, which the first requests would otherwise wait for."""
    names = _TEMPLATES.list_templates(filter_func=lambda name: name.startswith(prefixes))
    threading.Thread(target=lambda: [_TEMPLATES.get_template(name) for name in names], daemon=True).start()


def field(name: str, *types: type) -> Any:
    """A value from the request's JSON object, which must have one of these types."""
    # A form on another site cannot send the JSON content type, which `request.json` requires.
    if not isinstance(request.json, dict) or type(request.json.get(name)) not in types:
        raise InputError(f"the request has no valid {name}")
    return request.json.get(name)


def serve(routes: Blueprint, host: str, port: int | None, *, default_port: int, message: str) -> None:
    """Print the link and the message, then answer requests until Ctrl-C."""
    port = None if port is None else options.whole(port, "--port", 0, 65535)
    token = access_token(host)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns of each request that has to wait
    with _listen(host, port, default_port) as listener, suppress(KeyboardInterrupt):
        server = waitress.create_server(
            create_app(routes, token), sockets=[listener], threads=16, max_request_body_size=_LARGEST_REQUEST
        )
        with closing(server):
            tell(f"Open {_link(host, listener.getsockname()[1], token)}\n{message} Ctrl-C stops the server.")
            server.run()


def create_app(routes: Blueprint, token: str | None) -> Flask:
    app = Flask("relgauge.web")
    app.json.sort_keys = False  # type: ignore[attr-defined]
    app.register_blueprint(routes)
    app.before_request(lambda: _check_access(token))
    app.after_request(_with_headers)
    app.register_error_handler(HTTPException, lambda error: ({"error": error.description}, error.code))
    app.register_error_handler(InputError, lambda error: ({"error": str(error)}, 400))
    app.register_error_handler(OSError, lambda error: ({"error": f"the server met an error: {error.strerror}"}, 500))
    return app


def access_token(host: str) -> str | None:
    """RELGAUGE_TOKEN if it is set. Otherwise a random token, or none if only this machine can connect."""
    if token := os.environ.get("RELGAUGE_TOKEN"):
        if not re.fullmatch(r"[A-Za-z0-9_-]{16,}", token):
            raise InputError("RELGAUGE_TOKEN takes 16 or more letters, digits, hyphens and underscores")
        return token
    with suppress(ValueError):
        if host == "localhost" or ipaddress.ip_address(host).is_loopback:
            return None
    return secrets.token_urlsafe(18)


def _check_access(token: str | None) -> None:
    # Checking the host name stops DNS rebinding. A token stops it too, and lets users reach the machine by any name.
    host = request.headers.get("Host", "")
    if not token and not _LOOPBACK_NAME.fullmatch(host):
        abort(403, "this server answers only to localhost")
    if request.origin not in (None, f"http://{host}", f"https://{host}"):
        abort(403, "this server answers only to its own page")
    given = request.headers.get("Authorization", "")
    if token and request.method == "POST" and not secrets.compare_digest(given.encode(), f"Bearer {token}".encode()):
        abort(401, "open the whole link that relgauge printed when it last started")


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response


def _listen(host: str, port: int | None, default_port: int) -> socket.socket:
    """Without --port, the same port each time if it is free, so that open pages keep working after a restart."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, default_port if port is None else port), family=family)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return socket.create_server((host, 0), family=family)
        raise InputError(f"cannot listen on {host}: {error.strerror}. Choose another --host or --port") from None


def _link(host: str, port: int, token: str | None) -> str:
    """The token follows the #, which browsers keep out of requests and so out of proxies' logs."""
    name = socket.gethostname() if host in ("", "0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{name}:{port}/" + (f"#token={token}" if token else "")
