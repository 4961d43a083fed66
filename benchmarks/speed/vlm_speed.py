"""The VLM judge against its peers, each tuned: the same prompts and pictures, in turns, from files to logits.

    python benchmarks/speed/vlm_speed.py DATA/flickr
    python benchmarks/speed/vlm_speed.py DATA/shop --random Qwen3-VL-4B/config.json

The folder holds `items.csv` (item_id, image, any text) and `control.csv` (query, item_id). Needs no table library.
relgauge's time starts at the picture files. That of transformers starts with its input tensors ready on the device.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from openvino_worker import FORMS
from plain_vlm import SMOLVLM, Item, Prompts, load_plain, read_items
from random_vlm import save_qwen
from vlm_peers import llama, openvino

from relgauge.common.background import ahead
from relgauge.judges.batches import batches
from relgauge.judges.vlm.config import Setup
from relgauge.judges.vlm.judge import load_judge
from relgauge.judges.vlm.reader import Reader
from relgauge.judges.vlm.spec import choose_image_size
from relgauge.judges.vlm.wording import GUIDELINE
from relgauge.models.devices import choose_device, choose_precision, number_type
from relgauge.models.weights import locate

Engine = Callable[[Sequence[Item]], np.ndarray]


class Ours:
    def __init__(self, setup: Setup) -> None:
        self.scorer = load_judge(setup).scorer

    def __call__(self, items: Sequence[Item]) -> np.ndarray:
        self.scorer.image_features.clear()
        cases = ahead(Item.case, items, threads=16, distance=256)  # as `label` does
        return np.vstack([self.scorer.logits(batch) for batch in batches(cases, self.scorer.batch_pairs)])


@dataclass
class Transformers:
    """No cache, five logits, and prompts sorted by length. Padding on the right needs no mask, which is faster."""

    model: Any
    reader: Reader
    prompts: Prompts
    batch: int = 1
    attention: str = "sdpa"
    inputs: dict[object, list] = field(default_factory=dict)

    @classmethod
    def load(cls, setup: Setup, reader: Reader) -> "Transformers":
        return cls(load_plain(setup), reader, Prompts(reader, setup))

    def prepare(self, items: Sequence[Item]) -> list[tuple[np.ndarray, dict[str, torch.Tensor]]]:
        if (key := (repr(items), self.batch)) not in self.inputs:
            of_items = ahead(lambda item: self.prompts.of(item.case()), items, threads=8, distance=64)
            prompts = [prompt for some in of_items for prompt in some]
            order = np.argsort([len(tokens) for tokens, _ in prompts])

            def placed(rows: np.ndarray) -> tuple[np.ndarray, dict[str, torch.Tensor]]:
                inputs = self.prompts.batch([prompts[row] for row in rows], "right")
                return rows, {name: tensor.to(self.model.device) for name, tensor in inputs.items()}

            self.inputs.clear()
            parts = np.split(order, range(self.batch, len(order), self.batch))
            self.inputs[key] = list(ahead(placed, parts, threads=4, distance=4))
        return self.inputs[key]

    @torch.inference_mode()
    def __call__(self, items: Sequence[Item]) -> np.ndarray:
        self.model.set_attn_implementation(self.attention)
        logits, order = [], []
        for rows, inputs in self.prepare(items):
            unmasked = {name: tensor for name, tensor in inputs.items() if name != "attention_mask"}
            states = self.model.model(**unmasked, use_cache=False).last_hidden_state
            last = inputs["attention_mask"].sum(1) - 1
            logits.append(states[torch.arange(len(rows), device=last.device), last].float() @ self.reader.head.T)
            order += list(rows)
        return torch.cat(logits).cpu().numpy()[np.argsort(order)]

    def settings(self, sizes: Sequence[int]) -> dict[str, Engine]:
        tried = product(sizes, ("sdpa", "eager") if self.model.device.type == "cpu" else ("sdpa",))
        return {f"batch {batch}, {kind}": replace(self, batch=batch, attention=kind) for batch, kind in tried}

    def compiled(self, setup: Setup) -> "Transformers":
        model = load_plain(setup)
        for layer in model.get_decoder().layers:
            layer.compile(dynamic=True)
        return replace(self, model=model)


def rate_of(engine: Engine, items: Sequence[Item]) -> tuple[float, np.ndarray]:
    """Pairs a second, and the logits."""
    if isinstance(engine, Transformers):
        engine.prepare(items)
    start = time.perf_counter()
    logits = engine(items)
    return len(logits) / (time.perf_counter() - start), logits


def matrix_peak() -> float:
    """The best rate of any large product in this machine's default precision, in operations a second."""
    device, best = choose_device(), 0.0
    for side in (2048,) if device.type == "cpu" else (4096, 8192, 16384):
        matrix = torch.randn(side, side, device=device, dtype=number_type(choose_precision()))
        for _ in range(6):
            start = time.perf_counter()
            torch.nn.functional.linear(matrix, matrix)[0, 0].item()
            best = max(best, 2 * side**3 / (time.perf_counter() - start))
    return best


def needed_operations(theirs: Transformers, items: Sequence[Item]) -> float:
    """The products that remain once all sharing is done. Padding and masked scores do not count."""
    reader, config = theirs.reader, theirs.model.config
    vision, text = config.vision_config, config.text_config
    shapes = {name: weight.numel() for name, weight in theirs.model.named_parameters() if weight.dim() == 2}
    per_patch = sum(size for name, size in shapes.items() if ".encoder.layers." in name or ".blocks." in name)
    per_picture_token = sum(size for name, size in shapes.items() if "connector" in name or "merger" in name)
    per_token = sum(size for name, size in shapes.items() if "_model.layers." in name)
    per_token *= 1 - 1 / text.num_hidden_layers  # the last layer is needed at the answers alone
    per_key = 2 * text.num_hidden_layers * text.num_attention_heads * text.head_dim
    layers, total = getattr(vision, "depth", None) or vision.num_hidden_layers, 0.0
    for case in ahead(Item.case, items, threads=8, distance=64):
        grid = reader.family.grid(case.image)
        branch = reader.branch(case.fields, grid, [reader.query_tokens(query) for query in case.queries])
        patches = len(branch.picture) * (reader.family.step // vision.patch_size) ** 2
        total += patches * (per_patch + 2 * patches * vision.hidden_size * layers)
        total += len(branch.picture) * per_picture_token + len(branch) * per_token
        prefix, item = len(reader.prefix), len(branch.item)
        total += per_key * item * (prefix + item / 2)
        total += per_key * sum(len(query) * (prefix + item + len(query) / 2) for query in branch.queries)
    return 2 * total


def tune(name: str, settings: dict[str, Engine], items: Sequence[Item]) -> Engine:
    rates = {}
    for setting, engine in settings.items():
        engine(items[: getattr(engine, "batch", 1)])
        rates[setting] = rate_of(engine, items[::-1])[0]
        print(f"{name}, {setting}: {rates[setting]:.2f} pairs/s", flush=True)
    return settings[max(rates, key=rates.__getitem__)]


def tuned_peers(setup: Setup, theirs: Transformers, options: argparse.Namespace, stack: ExitStack) -> dict[str, Engine]:
    items = read_items(options.folder, 2 * max(options.batches), 1)
    peers = {"transformers": tune("transformers", theirs.settings(options.batches), items)}
    if options.compile:
        peers["transformers, compiled"] = compiled = peers["transformers"].compiled(setup)
        print(f"torch.compile took {len(items) / rate_of(compiled, items)[0]:.0f} s")
    if options.llama:
        program, *folders = options.llama
        servers = {
            f"{folder.name}, flash attention {flash}": stack.enter_context(llama(program, folder, theirs.reader, flash))
            for folder, flash in product(folders, ("on", "off"))
        }
        peers["llama-server"] = best = tune("llama-server", servers, items[:3])
        tokens = len(theirs.prompts.of(items[0].case())[0][0])
        print(f"llama-server read {best.prompt_tokens} tokens, against our {tokens}")
    if options.openvino:
        examples = read_items(options.folder, options.pairs + 8, 1)[-8:]
        worker = openvino(options.openvino, setup.folder, theirs.prompts, theirs.reader.answer_ids, examples)
        ask = stack.enter_context(worker)
        for form in FORMS:
            settings = {f"batch {batch}": partial(ask, form=form, batch=batch) for batch in (1, 2)}
            peers[f"OpenVINO, {form}"] = tune(f"OpenVINO, {form}", settings, items[:4])
    return peers


def main() -> None:
    on_cpu = choose_device().type == "cpu"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default=SMOLVLM)
    parser.add_argument("--random", type=Path, help="a Qwen3-VL config.json, to build with random weights")
    parser.add_argument("--image-size", type=int, default=512)
    parser.add_argument("--precisions", nargs="+", default=[choose_precision(), "int8" if on_cpu else "float8"])
    parser.add_argument("--compile", action="store_true", help="also time transformers with torch.compile")
    parser.add_argument("--queries", type=int, nargs="+", default=[1, 3], help="for each item")
    parser.add_argument("--llama", type=Path, nargs="+", help="llama-server, then folders from scripts/smolvlm_gguf.py")
    parser.add_argument("--openvino", type=Path, help="a Python that has optimum-intel and nncf")
    parser.add_argument("--pairs", type=int, default=18 if on_cpu else 720, help="in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 2, 4] if on_cpu else [16, 32, 64, 128])
    options = parser.parse_args()
    if options.random is None:
        return race(locate(options.model), options)
    texts = [GUIDELINE, *map(str, read_items(options.folder, options.pairs, 3))]
    with tempfile.TemporaryDirectory() as folder:
        race(save_qwen(Path(folder), json.loads(options.random.read_bytes()), texts, torch.bfloat16), options)


def race(model: Path, options: argparse.Namespace) -> None:
    setup = Setup(model, choose_precision(), choose_image_size(model, options.image_size))
    ours = {f"relgauge, {precision}": Ours(replace(setup, precision=precision)) for precision in options.precisions}
    theirs = Transformers.load(setup, next(iter(ours.values())).scorer.reader)
    exact = Transformers.load(replace(setup, precision="float32"), theirs.reader)
    grid = theirs.reader.family.grid(read_items(options.folder, 1, 1)[0].case().image)
    print(f"guideline: {len(theirs.reader.prefix)} tokens; first picture: {grid[0] * grid[1]} tokens")
    with ExitStack() as stack:
        engines = tuned_peers(setup, theirs, options, stack) | ours
        print(f"{setup.precision} matrix peak: {matrix_peak() / 1e9:,.0f} GFLOP/s")
        for engine in ours.values():
            engine(read_items(options.folder, options.pairs // 4, 1))
        for queries in options.queries:
            print(f"queries an item: {queries}")
            report(engines, exact, read_items(options.folder, options.pairs // queries, queries), options.rounds)


def report(engines: dict[str, Engine], exact: Transformers, items: Sequence[Item], rounds: int) -> None:
    """Ratios are to the first engine. Errors are against transformers in float32, on a sixteenth of the items."""
    timings = [[rate_of(engine, items) for engine in engines.values()] for _ in range(rounds)]
    rates = np.array([[rate for rate, _ in one] for one in timings]).T
    expected = torch.from_numpy(exact(items[: max(1, len(items) // 16)])).softmax(1)
    a_pair = needed_operations(exact, items) / len(timings[0][0][1])
    for name, own, (_, logits) in zip(engines, rates, timings[-1], strict=True):
        rate, ratios = np.median(own), own / rates[0]
        errors = (torch.from_numpy(logits[: len(expected)]).softmax(1) - expected).abs()
        print(
            f"  {name:24} {rate:6.2f} pairs/s, {np.median(ratios):.2f}x ({ratios.min():.2f} to {ratios.max():.2f}), "
            f"{a_pair * rate / 1e9:,.0f} useful GFLOP/s; error of a probability: mean {errors.mean():.4f}, "
            f"largest {errors.max():.4f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
