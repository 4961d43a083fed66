"""`train` on the default judge's real models, and the choice of a base."""

from itertools import product
from pathlib import Path

import polars as pl
import pytest
from safetensors.numpy import load_file

import relgauge
from relgauge.images.loader import Images
from relgauge.judges.default.models import SHIPPED_ADAPTER, TEXT_MODEL
from relgauge.judges.default.text_model import TextModel
from relgauge.tables.labels import Scale
from relgauge.training import adapter, bases
from relgauge.training.examples import make_examples
from relgauge.training.task import Options

THINGS = ["sofa", "lamp", "shirt", "mug", "boots", "bag", "rug", "hat", "desk", "chair", "tent", "watch"]


def shop():
    """Used goods are irrelevant, which the shipped judge cannot know."""
    rows = [
        {"query": thing, "item_id": f"{state} {colour} {thing}", "label": 1 if state == "used" else 5}
        for thing, state, colour in product(THINGS, ["new", "used"], ["red", "blue"])
    ]
    return pl.DataFrame(rows).with_columns(title="item_id")


def test_a_refit_reads_no_pair_again(monkeypatch):
    labels = shop()
    relgauge.label(labels.select("query", "item_id"), items=labels.select("item_id", "title"))
    monkeypatch.setattr(TextModel, "read", lambda *_: pytest.fail("a model ran"))
    assert relgauge.train(labels, scale="1-5", out="judge").base == "default"
    assert relgauge.train(labels.with_columns(6 - pl.col("label")), scale="1-5", out="other").base == "default"


def test_the_adapter_learns_a_teams_standard_and_resumes_to_the_same_weights(monkeypatch):
    settings = {"base": "default-lora", "scale": "1-5", "epochs": 6, "learning_rate": 2e-3}
    assert relgauge.train(shop(), out="whole", **settings).qwk > 0.9

    def stop_after_saving(progress, steps):
        done.append(steps)
        if len(done) == 3:
            raise KeyboardInterrupt

    done = []
    monkeypatch.setattr(adapter, "_SAVE_SECONDS", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(adapter, "Progress", type("Stopping", (adapter.Progress,), {"advance": stop_after_saving}))
        relgauge.train(shop(), out="resumed", **settings)
    assert list(Path("resumed.partial").glob("*/checkpoint.pt"))
    relgauge.train(shop(), out="resumed", **settings)
    whole, resumed = (load_file(Path(name, "adapter.safetensors")) for name in ("whole", "resumed"))
    assert all((whole[name] == resumed[name]).all() for name in whole)
    assert any((whole[name] != shipped).any() for name, shipped in load_file(SHIPPED_ADAPTER).items())


@pytest.mark.parametrize(
    ("title", "pairs", "gigabytes", "base"),
    [
        ("Cordless drill with battery", 20, 0, "default"),
        ("Cordless drill with battery", 40, 0, "default-lora"),
        ("Akkuschrauber mit Ladegerät und Koffer", 40, 0, TEXT_MODEL[0]),
        ("Cordless drill with battery", 40, 24, "Qwen/Qwen3-VL-4B-Instruct"),
    ],
)
def test_the_base_suits_the_labels_and_the_machine(title, pairs, gigabytes, base, monkeypatch):
    monkeypatch.setattr(bases, "PAIRS_TO_FINE_TUNE", 30)
    monkeypatch.setattr(bases, "gpu_memory", lambda: gigabytes * 1e9)
    labels = pl.DataFrame({"query": "drill", "item_id": list(map(str, range(pairs))), "label": 3.0, "title": title})
    examples, _ = make_examples(labels, Scale(1, 5), None, (), Images())
    assert bases.choose_base(examples, Options(""), needs_vlm=False) == base
