import shutil
from itertools import product
from pathlib import Path

import polars as pl
import pytest
import torch
import transformers
from judges.toys import paint, pairs_of
from safetensors.numpy import load_file

import relgauge
from relgauge.judges.default.models import ENGLISH_MODEL, TEXT_MODEL
from relgauge.models.weights import locate
from relgauge.training import text

SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """A tiny random XLM-RoBERTa with the real vocabulary."""
    folder = tmp_path_factory.mktemp("encoder")
    torch.manual_seed(0)
    config = transformers.XLMRobertaConfig(vocab_size=250_002, type_vocab_size=1, **SMALL)
    transformers.XLMRobertaModel(config).save_pretrained(folder)
    shutil.copyfile(locate(*TEXT_MODEL) / "tokenizer.json", folder / "tokenizer.json")
    return folder


def shop():
    """Used goods are irrelevant, which no overlap with the query can tell."""
    titles = [f"{state} {thing}" for state, thing in product(["new", "used"], ["sofa", "lamp", "bag", "rug"])]
    items = pl.DataFrame({"item_id": titles, "title": titles})
    labels = pairs_of(items, *(f"gift {number}" for number in range(12)))
    return labels.with_columns(label=1 + 4 * pl.col("item_id").str.starts_with("new")), items


def test_an_encoder_learns_and_resumes_to_the_same_weights(encoder, monkeypatch):
    labels, items = shop()
    settings = {"items": items, "base": encoder, "epochs": 30, "learning_rate": 0.01, "precision": "float32"}
    assert relgauge.train(labels, out="whole", **settings).qwk > 0.9
    assert relgauge.validate(labels, judge="whole", items=items).judges[0].accuracy == 1

    learn, steps = text._TrainingLoop._learn, []

    def interrupted(*arguments):
        steps.append(None)
        if len(steps) == 8:
            raise KeyboardInterrupt
        learn(*arguments)

    monkeypatch.setattr(text._TrainingLoop, "_learn", interrupted)
    monkeypatch.setattr(text, "_SAVE_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        relgauge.train(labels, out="resumed", **settings)
    relgauge.train(labels, out="resumed", **settings)
    assert len(steps) == 30 * 2 + 1
    whole, resumed = (load_file(Path(name, "head.safetensors")) for name in ("whole", "resumed"))
    assert resumed["weights"] == pytest.approx(whole["weights"], abs=1e-6)


def test_pictures_reach_the_encoder_as_blips_captions(encoder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(locate(*ENGLISH_MODEL))
    config = transformers.BlipConfig(
        text_config=SMALL | {"encoder_hidden_size": 32}, vision_config=SMALL | {"image_size": 32, "patch_size": 16}
    )
    torch.manual_seed(0)
    transformers.BlipForConditionalGeneration(config).save_pretrained("blip")
    pictures = transformers.BlipImageProcessorPil(size={"height": 32, "width": 32})
    transformers.BlipProcessor(pictures, tokenizer).save_pretrained("blip")
    labels, items = shop()
    # One picture for every item would be taken for a placeholder.
    items = items.with_columns(image=pl.when(item_id=labels["item_id"][0]).then(pl.lit(paint("red.png", "red"))))
    relgauge.train(labels, items=items, base=encoder, captioner="blip", epochs=1, out="judge")
    with_picture, without = (
        relgauge.label(labels, items=table, judge="judge", show=1).shown.prompt
        for table in (items, items.drop("image"))
    )
    assert without == "<s> gift 0</s></s> new sofa</s>"
    assert with_picture.startswith(without.removesuffix("</s>"))
    assert len(with_picture) > len(without) + 20
