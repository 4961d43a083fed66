"""The default judge against its models run plainly in transformers: python benchmarks/speed/default_judge.py DATA

Both sides start with no cache, and read each distinct picture and query once. Loading and image decoding are not
timed. The plain side is in this CPU's fastest floating-point type, sorts texts by length, and gets the best of three
batch sizes. Ours has default options. Detecting the language, about 0.5 ms a pair, is done before the timing.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import compress
from pathlib import Path

import numpy as np
import polars as pl
import torch
import transformers

from relgauge.images.loader import Images
from relgauge.judges.batches import batches
from relgauge.judges.default.models import PHOTO_MODEL, PRODUCT_MODEL, SHIPPED_ADAPTER, SIDE
from relgauge.judges.default.routing import product_shares
from relgauge.judges.default.signals import Models
from relgauge.judges.default.spec import default_precision
from relgauge.judges.default.tokens import ProductTokenizer
from relgauge.judges.overlap import text_pairs
from relgauge.judges.protocol import Case
from relgauge.models.devices import choose_precision, number_type
from relgauge.models.feature_cache import Features
from relgauge.models.weights import locate
from relgauge.tables.items import read_items, text_fields
from relgauge.tables.labels import read_labels

BATCH_SIZES = 8, 16, 32
PLAIN_TYPE = number_type(choose_precision())


def read_cases(folder: Path, count: int) -> list[Case]:
    """The first items of dev.csv, each under all its queries."""
    asked = read_labels(folder / "dev.csv", "1-4").group_by("item_id", maintain_order=True).agg("query").head(count)
    rows = asked.join(read_items(folder / "items.csv", asked["item_id"]), on="item_id")
    pictures = [image and Images().load(image, SIDE) for image in rows["image"]]
    cases = list(map(Case, text_fields(rows), pictures, rows["query"].to_list()))
    return list(compress(cases, (case.image or product_shares([case]).min() == 1 for case in cases)))


def plain_photos() -> Callable[[list[Case], int], None]:
    folder = locate(*PHOTO_MODEL)
    model = transformers.AutoModel.from_pretrained(folder, dtype=PLAIN_TYPE)
    processor = transformers.AutoProcessor.from_pretrained(folder)

    def run(cases: list[Case], size: int) -> None:
        queries = list({query.lower() for case in cases for query in case.queries})
        for start in range(0, len(cases), size):
            pictures = processor(images=[case.image for case in cases[start : start + size]], return_tensors="pt")
            model.get_image_features(**pictures.to(PLAIN_TYPE))
        for start in range(0, len(queries), size):
            words = queries[start : start + size]
            model.get_text_features(**processor(text=words, padding="max_length", max_length=64, return_tensors="pt"))

    return run


def plain_text() -> Callable[[list[Case], int], None]:
    """A merged adapter changes the values of the weights and not their shapes, so the base model is timed."""
    folder = locate(*PRODUCT_MODEL)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, dtype=PLAIN_TYPE)
    tokenizer = ProductTokenizer(folder)

    def run(cases: list[Case], size: int) -> None:
        rows = sorted((torch.tensor(tokens.ids) for tokens in tokenizer(text_pairs(cases))), key=len)
        for start in range(0, len(rows), size):
            ids = torch.nn.utils.rnn.pad_sequence(rows[start : start + size], batch_first=True)
            model(input_ids=ids, attention_mask=ids != 0)

    return run


def seconds(work: Callable[..., object], *inputs: object) -> float:
    started = time.perf_counter()
    work(*inputs)
    return time.perf_counter() - started


@torch.inference_mode()
def main(data: Path) -> None:
    models, rows = Models(default_precision(None), SHIPPED_ADAPTER), []

    def ours(cases: list[Case]) -> None:
        for batch in batches(cases, *models.batch_sizes()):
            models.signals(batch)

    for name, count, make_plain in (("flickr", 8, plain_photos), ("products", 384, plain_text)):
        cases, plain, rounds = read_cases(data / name, count), make_plain(), []
        ours(cases[: count // 4])
        plain(cases[: count // 4], 8)
        for size in BATCH_SIZES:
            Features("").clear()
            rounds.append([seconds(plain, cases, size), seconds(ours, cases)])
        pairs, (theirs, own) = sum(len(case.queries) for case in cases), np.transpose(rounds)
        rows.append((name, pairs, pairs / np.median(own), pairs / theirs.min(), theirs.min() / np.median(own)))
    print(pl.DataFrame(rows, ["data", "pairs", "ours a second", "plain a second", "ratio"], orient="row"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["RELGAUGE_HOME"] = home
        main(Path(sys.argv[1]))
