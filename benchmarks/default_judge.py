"""The default judge against its three models run plainly in transformers: python benchmarks/default_judge.py DATA

Both sides start with no cache, and read each distinct picture and query once. Loading and image decoding are not
timed. The plain side is in bfloat16, sorts texts by length, and gets the best of three batch sizes.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
import torch
import transformers

from relgauge.images.loader import Images
from relgauge.judges.batches import batches
from relgauge.judges.default.models import ENGLISH_MODEL, PHOTO_MODEL, SIDE, TEXT_MODEL
from relgauge.judges.default.signals import Models
from relgauge.judges.default.tokens import PairTokenizer
from relgauge.judges.overlap import text_pairs
from relgauge.judges.protocol import Case
from relgauge.models.weights import locate
from relgauge.tables.items import read_items, text_fields
from relgauge.tables.labels import read_labels

BATCH_SIZES = 8, 16, 32
PRECISIONS = "bfloat16", "int8"


def read_cases(folder: Path, count: int) -> list[Case]:
    """The first items of dev.csv, each under all its queries."""
    asked = read_labels(folder / "dev.csv", "1-4").group_by("item_id", maintain_order=True).agg("query").head(count)
    rows = asked.join(read_items(folder / "items.csv", asked["item_id"]), on="item_id")
    pictures = [image and Images().load(image, SIDE) for image in rows["image"]]
    return list(map(Case, text_fields(rows), pictures, rows["query"].to_list()))


def plain_photos() -> Callable[[list[Case], int], None]:
    folder = locate(*PHOTO_MODEL)
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.bfloat16)
    processor = transformers.AutoProcessor.from_pretrained(folder)

    def run(cases: list[Case], size: int) -> None:
        queries = list({query.lower() for case in cases for query in case.queries})
        for start in range(0, len(cases), size):
            pictures = processor(images=[case.image for case in cases[start : start + size]], return_tensors="pt")
            model.get_image_features(**pictures.to(torch.bfloat16))
        for start in range(0, len(queries), size):
            words = queries[start : start + size]
            model.get_text_features(**processor(text=words, padding="max_length", max_length=64, return_tensors="pt"))

    return run


def plain_text() -> Callable[[list[Case], int], None]:
    folders = locate(*TEXT_MODEL), locate(*ENGLISH_MODEL)
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    models, tokenizers = [load(folder, dtype=torch.bfloat16) for folder in folders], list(map(PairTokenizer, folders))

    def run(cases: list[Case], size: int) -> None:
        pairs, knows = text_pairs(cases), tokenizers[1].knows
        english = [(query, texts[:1]) for query, texts in pairs if knows(query) and knows(texts[0])]
        for model, tokenizer, own in zip(models, tokenizers, (pairs, english), strict=True):
            rows = sorted((torch.tensor(tokens.ids) for tokens in tokenizer(own)), key=len)
            for start in range(0, len(rows), size):
                padding = model.config.pad_token_id
                ids = torch.nn.utils.rnn.pad_sequence(rows[start : start + size], True, padding)
                model(input_ids=ids, attention_mask=ids != padding)

    return run


def seconds(work: Callable[..., object], *inputs: object) -> float:
    started = time.perf_counter()
    work(*inputs)
    return time.perf_counter() - started


@torch.inference_mode()
def main(data: Path) -> None:
    models, rows = {precision: Models(precision) for precision in PRECISIONS}, []

    def ours(cases: list[Case], precision: str) -> None:
        models[precision].features.clear()
        for batch in batches(cases, *models[precision].batch_sizes()):
            models[precision].signals(batch)

    for name, count, make_plain in (("flickr", 24, plain_photos), ("products", 768, plain_text)):
        cases, plain = read_cases(data / name, count), make_plain()
        pairs = sum(len(case.queries) for case in cases)
        for precision in PRECISIONS:
            ours(cases[: count // 6], precision)
        plain(cases[: count // 6], 8)
        rounds = np.array(
            [[seconds(plain, cases, n), *(seconds(ours, cases, p) for p in PRECISIONS)] for n in BATCH_SIZES]
        )
        plain_time = rounds[:, 0].min()
        for precision, time_taken in zip(PRECISIONS, np.median(rounds[:, 1:], axis=0), strict=True):
            rows.append((name, precision, pairs, pairs / time_taken, pairs / plain_time, plain_time / time_taken))
    print(pl.DataFrame(rows, ["data", "precision", "pairs", "ours a second", "plain a second", "ratio"], orient="row"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["RELGAUGE_HOME"] = home
        main(Path(sys.argv[1]))
