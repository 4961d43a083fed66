"""How much of a server's speed `label` gets, against a stand-in on loopback that takes a fixed time for each answer."""

import json
import multiprocessing
import os
import random
import tempfile
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import polars as pl

import relgauge

OPTIONS = [{"token": str(number), "logprob": -abs(number - 4) - 1} for number in range(20)]
CHOICE = {"message": {"content": "4"}, "logprobs": {"content": [{"token": "4", "top_logprobs": OPTIONS}]}}
REPLY = json.dumps({"choices": [CHOICE]}).encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(float(self.path.split("/")[1]) * random.uniform(0.5, 1.5))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(REPLY), REPLY))


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


def main() -> None:
    server = Server(("127.0.0.1", 0), Handler)
    multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
    for requests, delay, count in ((16, 0.1, 800), (128, 0.25, 3000), (16, 0, 3000)):
        items = pl.DataFrame({"item_id": [f"i{n}" for n in range(count)], "title": [f"hat {n}" for n in range(count)]})
        pairs = items.select("item_id", query=pl.lit("red hat"))
        with tempfile.TemporaryDirectory() as home:
            os.environ.update(RELGAUGE_HOME=home, RELGAUGE_REQUESTS=str(requests))
            label, started = relgauge.label, time.perf_counter()
            result = label(pairs, items=items, judge=f"http://127.0.0.1:{server.server_port}/{delay}#stand-in")
            rate = result.labels_new / (time.perf_counter() - started)
        limit = f", {rate * delay / requests:.0%} of the limit" if delay else ""
        print(f"{requests} requests at once, {delay:g} s each: {rate:,.0f} pairs a second{limit}")


if __name__ == "__main__":
    main()
