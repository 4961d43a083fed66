"""A real llama-server with SmolVLM. docs/judging/servers.md says how to put them in place."""

import os
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx
import polars as pl
import pytest
from judges.toys import paint

import relgauge
from relgauge.judges.server.endpoint import KEY

FOLDER = Path(os.environ.get("RELGAUGE_LLAMA", "/var/tmp/relgauge-llama"))
PROGRAM, MODEL, VISION = FOLDER / "env/bin/llama-server", FOLDER / "smolvlm.gguf", FOLDER / "mmproj.gguf"


@pytest.fixture
def url():
    if not (PROGRAM.exists() and MODEL.exists() and VISION.exists()):
        pytest.skip(f"llama-server and SmolVLM are not in {FOLDER}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = f"--host 127.0.0.1 --port {port} --api-key right-key -t 1 -c 2048 -np 1 --offline --no-warmup"
    with subprocess.Popen([PROGRAM, "-m", MODEL, "--mmproj", VISION, *settings.split()]) as server:
        try:
            while server.poll() is None:
                with suppress(httpx.ConnectError):
                    httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False)  # 503 while it loads, which is fine
                    break
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def test_a_real_server_grades_text_and_pictures(url, monkeypatch):
    items = pl.DataFrame({"item_id": ["text", "photo"], "title": "Hat", "image": [None, paint("red.png", "red")]})
    pairs = pl.DataFrame({"query": "red hat", "item_id": items["item_id"]})
    monkeypatch.setenv(KEY, "wrong-key")
    with pytest.raises(relgauge.InputError, match="refuses the key"):
        relgauge.label(pairs, items=items, judge=url)

    monkeypatch.setenv(KEY, "right-key")
    result = relgauge.label(pairs, items=items, judge=f"{url}#any-name", image_size=128)
    assert (result.judge, result.labels_new) == (f"{url}/v1#smolvlm.gguf", 2)
    chances = result.labels.select(r"^p\d$").to_numpy()
    assert chances.sum(axis=1) == pytest.approx(1)
    assert ((chances > 0.01).sum(axis=1) > 1).all()  # the probabilities were read, and not the answer alone
    assert abs(chances[0] - chances[1]).max() > 0.01  # the picture reached the model
