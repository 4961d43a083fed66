"""The VLM judge against its peers, each tuned: the same prompts and pictures, in turns, from files to logits.

    python benchmarks/vlm_speed.py DATA/flickr
    python benchmarks/vlm_speed.py DATA/shop --random Qwen3-VL-4B/config.json

The folder holds `items.csv` (item_id, image, any text) and `control.csv` (query, item_id). Needs no table library.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from openvino_worker import FORMS
from plain_vlm import SMOLVLM, Item, Prompts, read_items
from random_vlm import save_qwen
from vlm_peers import llama, openvino

from relgauge.judges.vlm.config import Setup
from relgauge.judges.vlm.judge import load_judge
from relgauge.judges.vlm.loading import load_model
from relgauge.judges.vlm.spec import choose_image_size
from relgauge.judges.vlm.wording import GUIDELINE
from relgauge.models.devices import choose_device
from relgauge.models.weights import locate

Engine = Callable[[Sequence[Item]], np.ndarray]


class Ours:
    def __init__(self, setup: Setup) -> None:
        self.scorer = load_judge(setup).scorer

    def __call__(self, items: Sequence[Item]) -> np.ndarray:
        self.scorer.image_features.clear()
        step = max(1, self.scorer.batch_pairs // len(items[0].queries))
        batches = (items[first : first + step] for first in range(0, len(items), step))
        return np.vstack([self.scorer.logits([item.case() for item in batch]) for batch in batches])


class Transformers:
    """In bfloat16, with no cache, the last position's logits alone, and prompts sorted by length."""

    def __init__(self, setup: Setup, ours: Ours) -> None:
        self.model, self.reader = load_model(setup), ours.scorer.reader
        self.prompts = Prompts(self.reader, setup)

    @torch.inference_mode()
    def __call__(self, items: Sequence[Item], batch: int, attention: str) -> np.ndarray:
        self.model.set_attn_implementation(attention)
        prompts = [prompt for item in items for prompt in self.prompts.of(item.case())]
        order = np.argsort([len(tokens) for tokens, _ in prompts])
        logits = np.empty((len(prompts), len(self.reader.answer_ids)), dtype=np.float32)
        for first in range(0, len(order), batch):
            rows = order[first : first + batch]
            inputs = self.prompts.batch([prompts[row] for row in rows])
            inputs = {name: tensor.to(self.model.device) for name, tensor in inputs.items()}
            output = self.model(**inputs, use_cache=False, logits_to_keep=1)
            logits[rows] = output.logits[:, -1, self.reader.answer_ids].float().cpu().numpy()
        return logits

    def settings(self, batches: Sequence[int]) -> dict[str, Engine]:
        tried = product(batches, ("sdpa", "eager"))
        return {f"batch {batch}, {kind}": partial(self, batch=batch, attention=kind) for batch, kind in tried}


def rate_of(work: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    """Pairs a second, and the logits."""
    start = time.perf_counter()
    logits = work()
    return len(logits) / (time.perf_counter() - start), logits


def matrix_peak() -> float:
    """The best rate of any large bfloat16 product, in operations a second."""
    device, best = choose_device(), 0.0
    for side in (2048, 4096) if device.type == "cpu" else (4096, 8192, 16384):
        matrix = torch.randn(side, side).to(device, torch.bfloat16)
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
    for case in map(Item.case, items):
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
        engine(items[: getattr(engine, "keywords", {}).get("batch", 1)])
        rates[setting] = rate_of(partial(engine, items[::-1]))[0]
        print(f"{name}, {setting}: {rates[setting]:.2f} pairs/s", flush=True)
    return settings[max(rates, key=rates.__getitem__)]


def tuned_peers(model: Path, theirs: Transformers, options: argparse.Namespace, stack: ExitStack) -> dict[str, Engine]:
    items = read_items(options.folder, max(4, *options.batches), 1)
    peers = {"transformers": tune("transformers", theirs.settings(options.batches), items)}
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
        ask = stack.enter_context(openvino(options.openvino, model, theirs.prompts, theirs.reader.answer_ids, examples))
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
    parser.add_argument("--precisions", nargs="+", default=["bfloat16", "int8"] if on_cpu else ["bfloat16"])
    parser.add_argument("--llama", type=Path, nargs="+", help="llama-server, then folders from scripts/smolvlm_gguf.py")
    parser.add_argument("--openvino", type=Path, help="a Python that has optimum-intel and nncf")
    parser.add_argument("--pairs", type=int, default=18 if on_cpu else 720, help="in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 2, 4, 8] if on_cpu else [16, 32, 64, 128])
    options = parser.parse_args()
    if options.random is None:
        return race(locate(options.model), options)
    texts = [GUIDELINE, *map(str, read_items(options.folder, options.pairs, 3))]
    with tempfile.TemporaryDirectory() as folder:
        race(save_qwen(Path(folder), json.loads(options.random.read_bytes()), texts, torch.bfloat16), options)


def race(model: Path, options: argparse.Namespace) -> None:
    size = choose_image_size(model, options.image_size)
    ours = {f"relgauge, {precision}": Ours(Setup(model, precision, size)) for precision in options.precisions}
    theirs = Transformers(Setup(model, "bfloat16", size), next(iter(ours.values())))
    grid = theirs.reader.family.grid(read_items(options.folder, 1, 1)[0].case().image)
    print(f"guideline: {len(theirs.reader.prefix)} tokens; first picture: {grid[0] * grid[1]} tokens")
    with ExitStack() as stack:
        engines = tuned_peers(model, theirs, options, stack) | ours
        print(f"bfloat16 matrix peak: {(peak := matrix_peak()) / 1e9:,.0f} GFLOP/s")
        for engine in ours.values():
            engine(read_items(options.folder, 4, 1))
        for queries_each in (1, 3):
            items = read_items(options.folder, options.pairs // queries_each, queries_each)
            rounds = [[rate_of(partial(engine, items)) for engine in engines.values()] for _ in range(options.rounds)]
            rates = np.array([[rate for rate, _ in one] for one in rounds]).T
            chances = [torch.from_numpy(logits).softmax(1) for _, logits in rounds[-1]]
            a_pair = needed_operations(theirs, items) / len(chances[0])
            print(f"queries an item: {queries_each}")
            for name, own, found in zip(engines, rates, chances, strict=True):
                rate, ratios, gap = np.median(own), own / rates[0], (found - chances[0]).abs().max()
                print(
                    f"  {name:24} {rate:6.2f} pairs/s, {np.median(ratios):.2f}x ({ratios.min():.2f} to "
                    f"{ratios.max():.2f}), {a_pair * rate / peak:.0%} of the peak; probabilities differ by {gap:.3f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
