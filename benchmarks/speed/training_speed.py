"""`train` against the transformers Trainer, and its memory as the pairs grow.

    python benchmarks/speed/training_speed.py speed DATA/flickr
    python benchmarks/speed/training_speed.py memory

Both sides of `speed` have the same LoRA, prompts, pictures, epochs and pairs a step, and start from files with the
model loaded. relgauge's time includes its image features, the start of its head and its checks on held-out pairs.
"""

import argparse
import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import torch
from peft import get_peft_model
from PIL import Image
from plain_vlm import SMOLVLM, Prompts, load_plain
from random_vlm import save_qwen, tiny_shapes
from timing import timed
from transformers import PrinterCallback, Trainer, TrainingArguments

from relgauge.images.loader import Images
from relgauge.judges.protocol import Case
from relgauge.judges.vlm.loading import load_model, load_reader
from relgauge.judges.vlm.spec import Setup
from relgauge.judges.vlm.wording import FOR_TRAINING
from relgauge.models.weights import locate
from relgauge.tables.labels import read_labels_and_scale
from relgauge.training import processes
from relgauge.training.examples import Examples, make_examples
from relgauge.training.vlm.adapters import lora_config
from relgauge.training.vlm.items import TrainingItems
from relgauge.training.vlm.loop import Hyperparameters, TrainingLoop
from relgauge.training.vlm.model import TrainableVlm

PAIRS_A_STEP, LEARNING_RATE = 32, 4e-4


def ours(setup: Setup, examples: Examples, epochs: float, scratch: Path) -> float:
    vlm = TrainableVlm(load_reader(load_model(setup), setup), examples.levels, setup.precision, full=False)
    started = time.perf_counter()
    held_out = replace(examples, table=examples.table.gather_every(10))
    training, checking = (TrainingItems(vlm.reader, part, scratch / "features") for part in (examples, held_out))
    training.keep_features(vlm.workers, vlm.limits, processes.join())
    TrainingLoop(vlm, training, checking, Hyperparameters(epochs, LEARNING_RATE, PAIRS_A_STEP, 0), scratch).run()
    return len(examples) * epochs / (time.perf_counter() - started)


def theirs(setup: Setup, examples: Examples, epochs: float, batch: int, scratch: Path) -> float:
    """A frozen vision tower, bfloat16, fused AdamW, no evaluation, and the last position's logits alone."""
    model = load_plain(setup)
    reader = load_reader(model, setup)
    prompts, labels = Prompts(reader, setup), [reader.prompt.tokens(str(n))[0] for n in range(examples.levels)]

    def collate(rows: list[dict]) -> dict:
        cases = (Case({}, Image.open(row["image"]).convert("RGB"), [row["query"]]) for row in rows)
        inputs = prompts.batch([prompts.of(case)[0] for case in cases])
        return inputs | {
            "labels": torch.tensor([row["target"] for row in rows]),
            "logits_to_keep": 1,
            "use_cache": False,
        }

    def loss(outputs: dict, targets: torch.Tensor, **_: object) -> torch.Tensor:
        logits = outputs["logits"][:, -1, labels].float()
        return torch.nn.functional.cross_entropy(logits, targets, reduction="sum") / PAIRS_A_STEP

    settings = TrainingArguments(
        str(scratch),
        num_train_epochs=epochs,
        learning_rate=LEARNING_RATE,
        per_device_train_batch_size=batch,
        gradient_accumulation_steps=PAIRS_A_STEP // batch,
        bf16=True,
        use_cpu=not torch.cuda.is_available(),
        optim="adamw_torch_fused",
        save_strategy="no",
        remove_unused_columns=False,
        disable_tqdm=True,
    )
    adapted = get_peft_model(model, lora_config(model, reader.family.language))
    trainer = Trainer(adapted, settings, collate, examples.table.to_dicts(), compute_loss_func=loss)
    trainer.remove_callback(PrinterCallback)
    started = time.perf_counter()
    trainer.train()
    return len(examples) * epochs / (time.perf_counter() - started)


def speed(options: argparse.Namespace, scratch: Path) -> None:
    labels, scale = read_labels_and_scale(options.folder / "train.csv", options.scale)
    examples, _ = make_examples(labels.head(options.pairs), scale, options.folder / "items.csv", (), Images())
    setup = Setup(locate(options.model), "bfloat16", options.image_size, FOR_TRAINING)
    print(f"{len(examples)} pairs of {examples.table['key'].n_unique()} items; epochs: {options.epochs}")
    few = replace(examples, table=examples.table.head(2 * max(options.batches)))
    trials = {batch: theirs(setup, few, 1, batch, scratch) for batch in options.batches}
    print("Trainer's pairs/s by batch size:", {batch: round(rate, 2) for batch, rate in trials.items()})
    slow = theirs(setup, examples, options.epochs, max(trials, key=trials.__getitem__), scratch)
    fast = ours(setup, examples, options.epochs, scratch)
    print(f"Trainer {slow:.2f} pairs/s, relgauge {fast:.2f}: {fast / slow:.1f}x")


def memory(options: argparse.Namespace, scratch: Path) -> None:
    """A whole epoch of the command on a tiny model, beside which any growth with the data shows."""
    random, words = np.random.default_rng(0), [f"word{letter}{other}" for letter in "abcdef" for other in "ghijkl"]
    model = save_qwen(scratch / "model", tiny_shapes(), [" ".join(words)])
    for pairs in options.pairs:
        items = [f"{number}.png" for number in range(pairs // 5)]
        for item in items:
            Image.fromarray(random.integers(0, 256, (64, 64, 3), np.uint8)).save(scratch / item)
        titles, queries = (
            [" ".join(row) for row in random.choice(words, size)] for size in ((len(items), 20), (pairs, 3))
        )
        pl.DataFrame({"item_id": items, "image": items, "title": titles}).write_csv(scratch / "items.csv")
        labels = {"query": queries, "item_id": items * 5, "label": random.integers(1, 6, pairs)}
        pl.DataFrame(labels).write_csv(scratch / "labels.csv")
        command = ["train", scratch / "labels.csv", "--items", scratch / "items.csv", "--out", scratch / f"{pairs}"]
        command += ["--base", model, "--image-size=64", "--epochs=1"]
        seconds, gigabytes, _ = timed([sys.executable, "-m", "relgauge", *command])
        print(f"{pairs:,} pairs: {seconds:.0f} s, peak memory {gigabytes:.2f} GB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = parser.add_subparsers(required=True)
    racing, growing = parts.add_parser("speed"), parts.add_parser("memory")
    racing.add_argument("folder", type=Path, help="holds train.csv, and items.csv with pictures alone")
    racing.add_argument("--scale", default="1-4")
    racing.add_argument("--model", default=SMOLVLM)
    racing.add_argument("--image-size", type=int, default=512)
    racing.add_argument("--pairs", type=int, default=64)
    racing.add_argument("--epochs", type=float, default=2)
    racing.add_argument("--batches", type=int, nargs="+", default=[2, 4, 8])
    racing.set_defaults(run=speed)
    growing.add_argument("--pairs", type=int, nargs="+", default=[2000, 20_000])
    growing.set_defaults(run=memory)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RELGAUGE_HOME"] = scratch
        options.run(options, Path(scratch))


if __name__ == "__main__":
    main()
