"""The packed path against plain transformers, one prompt at a time."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny_vlms import picture, plain_qwen_logits
from transformers import AutoModelForImageTextToText, AutoProcessor

from relgauge.common.errors import InputError
from relgauge.judges.protocol import REASON_QUESTION, Case
from relgauge.judges.vlm import generation, kernels
from relgauge.judges.vlm.attention import BLOCK
from relgauge.judges.vlm.batch_limits import BatchLimits
from relgauge.judges.vlm.packing import Branch, pack
from relgauge.judges.vlm.spec import vlm_spec
from relgauge.models.linear import is_packable
from relgauge.models.weights import locate

SMOL = "HuggingFaceTB/SmolVLM-256M-Instruct"
CASES = [
    Case({"title": ["Red shoe"], "boards": ["shoes", "été"]}, picture(0), ["red shoe", "a blue hat with a brim", "鞋"]),
    Case({"title": ["No picture"]}, None, ["anything", "else"]),
    Case({}, picture(1, (64, 128)), ["only a picture"]),
]


def test_qwen_gives_the_logits_of_plain_transformers(qwen):
    scorer = vlm_spec(str(qwen), image_size=128, precision="float32").load().scorer
    reader, model = scorer.reader, AutoModelForImageTextToText.from_pretrained(qwen)
    prompt = reader.prompt
    expected = [
        plain_qwen_logits(
            qwen,
            model,
            prompt.guideline,
            case.image and reader.family.shown(case.image),
            prompt.item(case.fields) + prompt.query(query),
        )[reader.answer_ids]
        for case in CASES
        for query in case.queries
    ]
    assert np.ptp(expected, axis=0).min() > 0.01
    np.testing.assert_allclose(scorer.logits(CASES), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("case", CASES[:2], ids=["picture", "text"])
def test_a_reason_is_what_plain_transformers_would_write(qwen, monkeypatch, case):
    monkeypatch.setattr(generation, "MAX_NEW_TOKENS", 5)
    spec = vlm_spec(str(qwen), guideline="Grade it.", image_size=128, precision="float32")
    judge, model = spec.load(), AutoModelForImageTextToText.from_pretrained(qwen)
    reader, steps = judge.scorer.reader, []
    output_layer = reader.family.model.get_output_embeddings()
    output_layer.register_forward_hook(lambda _module, _inputs, logits: steps.append(logits[0]))
    [reason] = judge.reasons([Case(case.fields, case.image, ["red shoe"])], [4])

    after = f"{reader.prompt.item(case.fields)}{reader.prompt.query('red shoe')}<|im_end|>\n<|im_start|>assistant\n4"
    after += f"<|im_end|>\n<|im_start|>user\n{REASON_QUESTION}"
    image, reply = case.image and reader.family.shown(case.image), []
    for logits in steps:
        expected = plain_qwen_logits(qwen, model, reader.prompt.guideline, image, after, reply)
        torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
        reply.append(int(expected.argmax()))
    assert (spec.gives_reasons, len(reply)) == (True, 5)
    assert reason == reader.tokenizer.decode(reply, skip_special_tokens=True)


def test_smolvlm_gives_the_logits_of_plain_transformers():
    guideline = "Grade the item from 1 to 5."
    scorer = vlm_spec(SMOL, guideline=guideline, precision="float32").load().scorer
    cases = [Case(CASES[0].fields, picture(0, (512, 512)), ["red shoe"]), CASES[1]]
    model = AutoModelForImageTextToText.from_pretrained(locate(SMOL), dtype=torch.float32)
    processor = AutoProcessor.from_pretrained(locate(SMOL))
    expected = []
    for case in cases:
        for query in case.queries:
            after = scorer.reader.prompt.item(case.fields) + f"Query: {query}\nGrade from 1 to 5?"
            content = [{"type": "text", "text": guideline + "\n"}, {"type": "image"}, {"type": "text", "text": after}]
            messages = [{"role": "user", "content": content if case.image else content[::2]}]
            inputs = processor(
                text=processor.apply_chat_template(messages, add_generation_prompt=True) + " ",
                images=case.image and [case.image],
                do_resize=False,
                do_image_splitting=False,
                return_tensors="pt",
            )
            with torch.no_grad():
                logits = model(**inputs, logits_to_keep=1).logits[0, -1]
            expected.append(logits[processor.tokenizer.convert_tokens_to_ids(list("12345"))])
    np.testing.assert_allclose(scorer.logits(cases), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("precision", "rounding"), [("float32", 1e-5), ("bfloat16", 0.02), ("float16", 0.005)])
def test_a_label_does_not_depend_on_its_batch(qwen, precision, rounding):
    exact = vlm_spec(str(qwen), image_size=128, precision="float32").load().grade(CASES)
    judge = vlm_spec(str(qwen), image_size=128, precision=precision).load()
    alone = [judge.grade([Case(case.fields, case.image, [query])])[0] for case in CASES for query in case.queries]
    np.testing.assert_allclose(judge.grade(CASES), alone, atol=rounding)
    np.testing.assert_allclose(alone, exact, atol=rounding)


def test_a_picture_is_encoded_once_and_many_queries_are_split(qwen, monkeypatch):
    judge = vlm_spec(str(qwen), image_size=64, precision="float32").load()
    family, seen = judge.scorer.reader.family, []
    encode = family.encode
    monkeypatch.setattr(family, "encode", lambda pixels: seen.append(len(pixels)) or encode(pixels))
    queries = [f"query {number}" for number in range(60)]
    many = judge.grade([Case({}, picture(0), queries), Case({"title": ["same photo"]}, picture(0), ["q"])])
    np.testing.assert_allclose(judge.grade([Case({}, picture(0), queries[-1:])])[0], many[-2], atol=1e-5)
    assert sum(seen) == 1


@given(
    st.integers(1, 90), st.lists(st.tuples(st.integers(0, 80), st.lists(st.integers(1, 40), min_size=1, max_size=4)))
)
def test_a_token_sees_exactly_its_own_prompt(prefix, items):
    paths, branches = [()] * prefix, []
    for item, (length, queries) in enumerate(items):
        branches.append(Branch([0] * length, [[0] * size for size in queries]))
        paths += [(item,)] * length + [(item, query) for query, size in enumerate(queries) for _ in range(size)]
    packed = pack([0] * prefix, branches, prefix_is_cached=False, like=torch.empty(0))
    for token in range(0, len(paths), 7):
        seen = packed.layout.keys[token // BLOCK][packed.layout.mask[token // BLOCK, token % BLOCK] == 0].tolist()
        assert seen == [n for n in range(token + 1) if paths[token][: len(paths[n])] == paths[n]]
        assert packed.positions[0, token] == len(seen) - 1


@pytest.mark.skipif(not is_packable(torch.empty(0).bfloat16()), reason="needs bfloat16 in oneDNN")
@pytest.mark.parametrize("offset", [0, 25, -25, 400, -400])
def test_the_vision_attention_holds_for_extreme_scores(offset):
    query, key, value = torch.randn(3, 2, 80, 16, generator=torch.Generator().manual_seed(0)).bfloat16()
    query[0, :, 0], key[0, :, 0] = 4, offset
    expected = torch.nn.functional.scaled_dot_product_attention(query.float(), key.float(), value.float())
    torch.testing.assert_close(kernels.shifted_attention(query, key, value, 0.25).float(), expected, atol=0.03, rtol=0)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory (MPS ...)")])
def test_batches_shrink_when_memory_runs_out(qwen, monkeypatch, error):
    scorer = vlm_spec(str(qwen), image_size=128, precision="float32").load().scorer
    cases = [Case({"title": ["words " * 20]}, picture(seed), ["query"]) for seed in range(12)]
    expected, states, limit = scorer.logits(cases), scorer.reader.states, 700

    def within_limit(branches, *rest):
        if sum(map(len, branches)) > limit:
            raise error
        return states(branches, *rest)

    monkeypatch.setattr(scorer.reader, "states", within_limit)
    scorer.image_features.clear()
    scorer.limits.tokens, scorer.limits.pictures = 4096, 8
    np.testing.assert_allclose(scorer.logits(cases), expected, atol=1e-5)
    assert (scorer.limits.tokens, scorer.limits.pictures) == (512, 1)
    limit = 0
    with pytest.raises(InputError, match="too little free memory"):
        scorer.logits(cases)


def test_batches_follow_free_memory(monkeypatch):
    class FourBillion:
        hidden_size, intermediate_size, num_hidden_layers = 2560, 9728, 36

    scoring = [BatchLimits.within(free, FourBillion, training=False).tokens for free in (0, 3e9, 70e9)]
    training = [BatchLimits.within(free, FourBillion, training=True).tokens for free in (0, 14e9, 70e9)]
    assert (scoring, training) == ([256, 2048, 16384], [256, 1024, 4096])
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 22e9)
    monkeypatch.setattr(torch.mps, "driver_allocated_memory", lambda: 16e9)
    assert BatchLimits.on(torch.device("mps"), FourBillion, training=False).tokens == 2048
