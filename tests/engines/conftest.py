import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from relgauge.common import http


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("content-length", 0)))
        request = SimpleNamespace(
            path=url.path,
            params=dict(parse_qsl(url.query)),
            headers=self.headers,
            body=json.loads(body) if body else None,
            time=time.monotonic(),
        )
        self.server.requests.append(request)
        answer = self.server.answer(request)
        if answer is None:  # the connection drops
            return
        status, content, headers = (*answer, {})[:3] if isinstance(answer, tuple) else (200, answer, {})
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def api(monkeypatch):
    """A search API on loopback. A test sets `answer`, a function of the request, and reads `requests`."""
    monkeypatch.setattr(http, "FIRST_PAUSE", 0.005)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.answer = lambda request: {"results": [{"id": f"{request.params['q']}-{rank}"} for rank in (1, 2)]}
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.engine = {"engine": "json", "url": server.url + "/search?q={{query}}", "hits": "results"}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
