"""The real models, on few pairs."""

import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from judges.toys import pairs_of
from safetensors.torch import load_file
from scipy.special import expit

import relgauge
from relgauge import InputError
from relgauge.demo_shop.drawings import draw
from relgauge.judges.default.encoder import Runner, Weights
from relgauge.judges.default.models import ENGLISH_MODEL, PHOTO_MODEL, PRODUCT_MODEL, SHIPPED_ADAPTER, TEXT_MODEL
from relgauge.judges.default.photo_model import PhotoModel
from relgauge.judges.default.routing import product_shares
from relgauge.judges.default.spec import default_precision
from relgauge.judges.default.text_model import TextModel
from relgauge.judges.default.tokens import PairTokenizer, ProductTokenizer
from relgauge.judges.overlap import WIDTH, overlaps
from relgauge.judges.protocol import Case
from relgauge.models.weights import locate
from relgauge.stats.ordinal import fit_ordinal, fit_within_groups


@pytest.mark.parametrize(
    ("model", "adapter"), [(TEXT_MODEL, None), (PRODUCT_MODEL, SHIPPED_ADAPTER)], ids=["multilingual", "product"]
)
def test_the_text_models_give_the_logits_of_transformers(model, adapter):
    folder = locate(*model)
    pairs = [("red shoes", "Scarlet running shoes for men, size 9"), ("sofa", "Lamp"), ("Hut", "Ein grüner Hut")]
    runner, tokens = Runner("float32"), PairTokenizer(folder)([(query, [text]) for query, text in pairs])
    ours = TextModel(Weights(folder, runner, adapter), runner).read(tokens)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(pairs, padding=True, return_tensors="pt")
    reference = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    factors = load_file(adapter) if adapter else {}
    with torch.no_grad():
        for layer in {name.rpartition(".")[0] for name in factors}:
            change = factors[f"{layer}.lora_B"].float() @ factors[f"{layer}.lora_A"].float()
            reference.get_submodule(layer).weight += change
        plain = reference(**inputs).logits[:, 0]
    assert ours[0].tolist() == pytest.approx(plain.tolist(), abs=1e-4)


def test_the_photo_model_gives_the_embeddings_of_transformers():
    folder, picture = locate(*PHOTO_MODEL), draw("mug", "blue", "plain")
    ours, processor = PhotoModel(folder, Runner("float32")), transformers.AutoProcessor.from_pretrained(folder)
    inputs = processor(text=["a blue mug"], images=[picture], padding="max_length", max_length=64, return_tensors="pt")
    with torch.no_grad():
        plain = transformers.AutoModel.from_pretrained(folder)(**inputs)
    assert (ours.embed_pictures([picture]) - plain.image_embeds).abs().max() < 1e-4
    assert (ours.embed_queries(["A blue mug"]) - plain.text_embeds).abs().max() < 1e-4


def test_photos_text_and_both_are_graded_in_several_languages_and_a_rerun_imports_no_torch():
    for kind in ("dress", "mug"):
        draw(kind, "#d22f2f", "plain").save(f"{kind}.png")
    looks = {
        "red dress": [("dress.png", None), ("mug.png", None)],
        "ein rotes Kleid": [("dress.png", None), ("mug.png", None)],
        "summer dress": [("dress.png", "Summer dress"), ("mug.png", "Coffee mug")],
        "couch": [(None, "Three-seat leather sofa"), (None, "Steel garden hose reel")],
        "chaussures de course": [(None, "Chaussures de running légères"), (None, "Lampe de bureau noire")],
        "赤い靴": [(None, "レディース 赤い革靴"), (None, "ステンレス製の炊飯器")],
    }
    rows = [(query, *item) for query, items in looks.items() for item in items]
    table = pl.DataFrame(rows, ["query", "image", "title"], orient="row").with_row_index("item_id")
    table.write_csv("pairs.csv")
    scores = relgauge.label("pairs.csv", items="pairs.csv").labels["score"].to_numpy().reshape(-1, 2)
    gaps = dict(zip(looks, scores[:, 0] - scores[:, 1], strict=True))
    assert gaps.pop("chaussures de course") > 0.2  # a synonym outside English is its weak spot
    assert min(gaps.values()) > 0.9, gaps
    assert (scores[:, 1] < 2.6).all(), scores
    again = (
        "import sys, relgauge; print(relgauge.label('pairs.csv', items='pairs.csv').labels_new, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", again], text=True).split() == ["0", "False"]


def test_an_unrelated_product_can_get_about_the_grade_of_an_empty_slot():
    titles = ["Steel garden hose reel", "Organic green tea, 100 bags", "USB-C charging cable, 6 ft"]
    items = pl.DataFrame({"item_id": titles, "title": titles})
    scores = relgauge.label(pairs_of(items, "running shoes", "sofa"), items=items).labels["score"]
    assert scores.min() < 1.3 and scores.median() < 1.7  # a head that is linear in the logit stops at 1.85


def test_the_hard_cases_are_mostly_right():
    cases = pl.read_csv(Path(__file__).parents[2] / "benchmarks/hard_cases.psv", separator="|", quote_char=None)
    pairs = cases.unpivot(["better", "worse"], index="query", value_name="item_id").select("query", "item_id")
    judged = relgauge.label(pairs, items=pairs.select("item_id", title="item_id").unique()).labels
    better, worse = pairs.join(judged, on=pairs.columns, maintain_order="left")["score"].to_numpy().reshape(2, -1)
    assert (better > worse).mean() >= 0.85


@pytest.mark.parametrize(
    ("query", "fields", "share"),
    [
        ("garden hose", {"title": "Flexzilla 50 ft. Garden Hose", "description": "It does not kink. " * 99}, 1),
        ("cordles dril", {"text": "DEWALT 20V Cordless Drill"}, 1),
        ("what is a hose", {"text": "A hose is a flexible tube that carries fluids. " * 6}, 0),
        ("what is a hose", {"title": "Hose", "body": "A hose is a flexible tube that carries fluids. " * 6}, 0),
        ("sofa", {"title": "Ecksofa mit Schlaffunktion grau"}, 0),
        ("zapatos de mujer", {"title": "Women's leather shoes"}, 0),
        ("赤い靴", {"title": "レディース 赤い革靴"}, 0),
    ],
)
def test_the_product_model_reads_only_listings_in_english(query, fields, share):
    assert product_shares([Case({name: [text] for name, text in fields.items()}, None, [query])]) == [share]


def test_int8_is_the_default_only_on_a_cpu_where_it_is_faster(monkeypatch):
    for device, is_faster, is_int8 in (("cpu", True, True), ("cpu", False, False), ("cuda", True, False)):
        monkeypatch.setattr("relgauge.judges.default.spec.device_type", lambda device=device: device)
        monkeypatch.setattr("relgauge.judges.default.spec.cpu_has_int8", lambda is_faster=is_faster: is_faster)
        assert (default_precision(None) == "int8") == is_int8
        assert default_precision("float32") == "float32"


def test_a_listings_short_fields_come_before_its_description():
    tokenizer = ProductTokenizer(locate(*PRODUCT_MODEL))
    (tokens,) = tokenizer([("hat", ["cap", "wool " * 10**5, "red"])])
    assert tokenizer.decode(tokens).startswith("[CLS] hat [SEP] cap ; red ; wool wool")
    assert len(tokens.ids) < 50


def test_the_english_model_is_asked_only_in_english():
    knows = PairTokenizer(locate(*ENGLISH_MODEL)).knows
    assert all(map(knows, ["red running shoes", "Samsung 32 inch LED TV"]))
    assert not any(map(knows, ["rote Laufschuhe", "chaussures de course", "赤い靴", "красные туфли", "1234"]))


def test_a_long_field_leaves_room_for_the_next():
    tokenizer = PairTokenizer(locate(*ENGLISH_MODEL))
    (tokens,) = tokenizer([("hat", ["cap [SEP]", "wool " * 10**5, "winter"])])
    assert tokenizer.decode(tokens).endswith("wool winter [SEP]")
    assert tokens.ids.count(tokens.ids[-1]) == 2


def test_refitted_heads_learn_a_teams_own_standard():
    things, colours = ["sofa", "lamp", "shirt", "mug", "boots", "bag", "rug", "hat"], ["red", "blue", "green", "black"]
    titles = [f"{colour} {thing}" for thing, colour in product(things, colours)]
    items = pl.DataFrame({"item_id": titles, "title": titles})
    same_thing = pl.col("query").str.split(" ").list.last() == pl.col("item_id").str.split(" ").list.last()
    labels = pairs_of(items, *titles).filter(same_thing)
    labels = labels.with_columns(label=2 * (pl.col("query") == pl.col("item_id")))  # a wrong colour is worthless here
    with pytest.raises(InputError, match="--epochs does not apply"):
        relgauge.train(labels, items=items, base="default", scale="0-2", epochs=2, out="judge")
    card = relgauge.train(labels, items=items, base="default", scale="0-2", out="judge")
    before, after = relgauge.validate(labels, judge=["default", "judge"], items=items, scale="0-2").judges
    assert after.left_out == {"the judge was trained on them": card.pairs}
    assert after.qwk == pytest.approx(card.qwk, abs=0.02)
    assert after.qwk > max(0.9, before.qwk + 0.1)


def test_refitted_photo_heads_learn_colours_and_kinds():
    kinds, colours = ["mug", "dress"], ["red", "blue", "green", "black"]
    names = [f"{colour} {kind}" for kind, colour in product(kinds, colours)]
    for name in names:
        draw(name.split()[1], name.split()[0], "plain").save(f"{name}.png")
    items = pl.DataFrame({"item_id": names, "image": [f"{name}.png" for name in names]})
    shared_words = pl.col("query").str.split(" ").list.set_intersection(pl.col("item_id").str.split(" ")).list.len()
    labels = pairs_of(items, *names).with_columns(label=shared_words)
    card = relgauge.train(labels, items=items, base="default", scale="0-2", out="judge")
    found = relgauge.validate(labels, judge="judge", items=items, scale="0-2").judges[0]
    assert found.qwk == pytest.approx(card.qwk) and found.qwk > 0.6


def test_the_ordinal_fit_finds_known_weights_and_cuts():
    rng = np.random.default_rng(0)
    signals, weights, cuts = rng.normal([5, 0], [1, 10], (20_000, 2)), [1.5, -0.1], np.array([6, 7.5, 10])
    levels = (rng.random((20_000, 1)) > expit(cuts - (signals @ weights)[:, None])).sum(axis=1)
    head = fit_ordinal(signals, np.eye(4)[levels], np.zeros(2))
    assert head.weights == pytest.approx(weights, rel=0.05)
    assert head.cuts == pytest.approx(cuts, rel=0.05)


def test_a_fit_within_groups_discounts_a_signal_that_only_tells_groups_apart():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(100), 40)
    strictness, real = 1.5 * rng.normal(size=100)[groups], rng.normal(size=4000)
    signals = np.column_stack([real, strictness + rng.normal(size=4000)])
    targets = np.eye(2)[(rng.random(4000) < expit(real + strictness)).astype(int)]
    pooled, within = fit_ordinal(signals, targets, np.ones(2)), fit_within_groups(signals, targets, np.ones(2), groups)
    assert pooled.weights[1] / pooled.weights[0] > 0.5
    assert within.weights[1] / within.weights[0] < pooled.weights[1] / pooled.weights[0] / 2


@given(st.text(), st.text())
def test_overlap_is_finite_for_any_text(query, title):
    shares = overlaps([Case({"title": [title]}, None, [query])])
    assert shares.shape == (1, WIDTH)
    assert np.isfinite(shares).all()
