"""What the VLM benchmarks share: their pairs, and the same prompts as plain transformers takes them."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
from transformers import AutoImageProcessor

from relgauge.judges.protocol import Case
from relgauge.judges.vlm.config import Setup
from relgauge.judges.vlm.loading import load_model
from relgauge.judges.vlm.reader import Reader

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


class Item(NamedTuple):
    fields: dict[str, list[str]]
    picture: Path
    queries: list[str]

    def case(self) -> Case:
        return Case(self.fields, Image.open(self.picture).convert("RGB"), self.queries)


def read_rows(file: Path) -> list[dict[str, str]]:
    with file.open(encoding="utf-8") as lines:
        return list(csv.DictReader(lines))


def read_items(folder: Path, count: int, queries_each: int) -> list[Item]:
    queries = list(dict.fromkeys(row["query"] for row in read_rows(folder / "control.csv")))
    return [
        Item(
            {name: [text] for name, text in row.items() if text and name not in ("item_id", "image")},
            folder / row["image"],
            [queries[(number * queries_each + n) % len(queries)] for n in range(queries_each)],
        )
        for number, row in enumerate(read_rows(folder / "items.csv")[:count])
    ]


def load_plain(setup: Setup) -> Any:
    """The model as transformers runs it, except that Qwen3-VL's slow Conv3d becomes the matrix product that it is."""
    model = load_model(setup)
    if visual := getattr(model.model, "visual", None):
        weight, bias = visual.patch_embed.proj.weight.flatten(1), visual.patch_embed.proj.bias
        visual.patch_embed.forward = lambda patches: torch.nn.functional.linear(patches.to(weight), weight, bias)
    return model


class Prompts:
    """One tile a picture, resized once, and the very tokens that relgauge reads."""

    def __init__(self, reader: Reader, setup: Setup) -> None:
        self._reader, self._processor = reader, AutoImageProcessor.from_pretrained(setup.folder)
        one_tile = {"do_image_splitting": False, "max_image_size": {"longest_edge": setup.image_size}}
        self._options = {} if reader.family.positions_on_grid else one_tile

    def of(self, case: Case) -> list[tuple[list[int], Image.Image]]:
        reader, picture = self._reader, self._reader.family.shown(case.image)
        item = reader.branch(case.fields, reader.family.grid(case.image), []).item
        return [([*reader.prefix, *item, *reader.query_tokens(query)], picture) for query in case.queries]

    def batch(self, prompts: Sequence[tuple[list[int], Image.Image]], padding: str = "left") -> dict[str, torch.Tensor]:
        tokens, pictures = zip(*prompts, strict=True)
        inputs = self._reader.tokenizer.pad({"input_ids": list(tokens)}, padding_side=padding, return_tensors="pt")
        pixels = self._processor([[one] for one in pictures], do_resize=False, return_tensors="pt", **self._options)
        if self._reader.family.positions_on_grid:
            inputs["mm_token_type_ids"] = (inputs["input_ids"] == self._reader.family.model.config.image_token_id).int()
        return {**inputs, **pixels}
