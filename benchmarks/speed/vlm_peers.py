"""SmolVLM in llama-server and in OpenVINO, on the pairs of vlm_speed.py. Each gives the logits of the five grades."""

import base64
import io
import pickle
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import torch
from plain_vlm import Item, Prompts
from timing import free_port

from relgauge.judges.vlm.reader import Reader


class Llama:
    """The guideline, and an item under its later queries, come from the server's prefix cache."""

    def __init__(self, client: httpx.Client, reader: Reader) -> None:
        self._client, self._reader = client, reader
        self._marker = client.get("/props").json()["media_marker"]
        self.prompt_tokens = 0

    def __call__(self, items: Sequence[Item]) -> np.ndarray:
        return np.vstack([self._item(item) for item in items])

    def _item(self, item: Item) -> list[list[float]]:
        reader, rows = self._reader, []
        reader.family.shown(item.case().image).save(file := io.BytesIO(), "BMP")
        before = reader.tokenizer.decode(reader.prefix) + self._marker + reader.prompt.item(item.fields)
        for query in item.queries:
            text = before + reader.tokenizer.decode(reader.query_tokens(query))
            prompt = {"prompt_string": text, "multimodal_data": [base64.b64encode(file.getvalue()).decode()]}
            reply = self._client.post("/completion", json={"prompt": prompt, "n_predict": 1, "n_probs": 20}).json()
            found = {token["id"]: token["logprob"] for token in reply["completion_probabilities"][0]["top_logprobs"]}
            rows.append([found.get(token, -20.0) for token in reader.answer_ids])
            self.prompt_tokens = reply["tokens_evaluated"]
        return rows


@contextmanager
def llama(program: Path, models: Path, reader: Reader, flash: str) -> Iterator[Llama]:
    """`models` is a folder that scripts/smolvlm_gguf.py wrote."""
    port = free_port()
    # With no cache in RAM, a later round cannot find an earlier one's prompts.
    settings = (
        f"--host 127.0.0.1 --port {port} -c 1024 -np 1 -t {torch.get_num_threads()} -fa {flash} --cache-ram 0 --offline"
    )
    command = [program, "-m", models / "smolvlm.gguf", "--mmproj", models / "mmproj.gguf", *settings.split()]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client,
    ):
        try:
            while server.poll() is None:
                with suppress(httpx.ConnectError):
                    if client.get("/health").is_success:
                        break
                time.sleep(0.1)
            yield Llama(client, reader)
        finally:
            server.kill()


@contextmanager
def openvino(python: Path, model: Path, prompts: Prompts, answers: list[int], examples: Sequence[Item]) -> Iterator:
    """It needs another version of transformers, so it runs in a Python of its own. `examples` calibrate it."""

    def ask(items: Sequence[Item], form: str, batch: int) -> np.ndarray:
        rows = [prompt for item in items for prompt in prompts.of(item.case())]
        batches = (prompts.batch(rows[first : first + batch]) for first in range(0, len(rows), batch))
        pickle.dump((form, answers, [{n: t.numpy() for n, t in inputs.items()} for inputs in batches]), worker.stdin)
        worker.stdin.flush()
        return pickle.load(worker.stdout)

    script = Path(__file__).with_name("openvino_worker.py")
    with subprocess.Popen([python, script, model], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        ask(examples, "calibrate", 1)
        yield ask
