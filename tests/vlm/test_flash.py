"""The GPU's attention, with a plain stand-in for the kernel. The real function still checks each call's arguments."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny_vlms import picture
from torch.nn.attention.varlen import varlen_attn

from relgauge.judges.protocol import Case
from relgauge.judges.vlm import attention, kernels
from relgauge.judges.vlm.packing import Branch, pack
from relgauge.judges.vlm.spec import vlm_spec

CASES = [
    Case({"title": ["Red shoe " * 30]}, picture(0), ["red shoe", "a blue hat with a brim"]),
    Case({"title": ["No picture"]}, None, ["anything"]),
    Case({}, picture(1, (64, 128)), ["only a picture"]),
]


def plain(query, key, value, query_edges, key_edges, *longest, scale, window_size=(-1, -1), ends_align=True):
    tensors = (part.detach().to("meta") for part in (query, key, value, query_edges, key_edges))
    varlen_attn(*tensors, *longest, scale=scale, window_size=window_size)
    assert query_edges.dtype == key_edges.dtype == torch.int32
    assert longest == (query_edges.diff().max(), key_edges.diff().max())
    parts = []
    for (a, b), (c, d) in zip(pairwise(query_edges.tolist()), pairwise(key_edges.tolist()), strict=True):
        mask = torch.ones(b - a, d - c, dtype=torch.bool, device=query.device)
        mask = mask.tril((d - c) - (b - a) if ends_align else 0) if window_size == (-1, 0) else mask
        heads_first = (part.transpose(0, 1) for part in (query[a:b], key[c:d], value[c:d]))
        parts.append(torch.nn.functional.scaled_dot_product_attention(*heads_first, mask, scale=scale).transpose(0, 1))
    return torch.cat(parts)


def use_flash(monkeypatch):
    """Returns the kinds of attention that then call the kernel."""
    calls = set()

    def kernel(*arguments, **options):
        calls.add("causal" if "window_size" in options else "pictures")
        return plain(*arguments, **options)

    for check in ("has_flash", "_has_picture_flash"):
        monkeypatch.setattr(attention, check, lambda *_: True)
    monkeypatch.setattr(attention, "varlen_attn", kernel)
    return calls


def test_it_gives_the_logits_of_the_cpu_path(qwen, monkeypatch):
    spec = vlm_spec(str(qwen), guideline="Grade it.", image_size=128, precision="float32")
    expected, calls = spec.load().scorer.logits(CASES), use_flash(monkeypatch)
    scorer = spec.load().scorer
    scorer.limits.pictures, scorer.limits.tokens = 4, 1024
    calls.clear()
    np.testing.assert_allclose(scorer.logits(CASES), expected, atol=1e-5)
    assert calls == {"causal", "pictures"}


@given(
    st.integers(1, 20),
    st.lists(
        st.tuples(st.integers(0, 30), st.lists(st.integers(1, 9), min_size=1, max_size=3)), min_size=1, max_size=3
    ),
    st.booleans(),
)
def test_spans_give_the_values_and_gradients_of_blocks(prefix, items, prefix_is_cached):
    branches = [Branch([0] * length, [[0] * size for size in queries]) for length, queries in items]
    with pytest.MonkeyPatch.context() as patch:
        blocks = pack([0] * prefix, branches, prefix_is_cached=prefix_is_cached, like=torch.empty(0))
        use_flash(patch)
        patch.setattr(attention, "_MAX_KEYS_PER_TOKEN", 1000)
        spans = pack([0] * prefix, branches, prefix_is_cached=prefix_is_cached, like=torch.empty(0)).layout
        assert isinstance(spans, attention.FlashAttention)
        torch.manual_seed(0)
        query = torch.randn(len(blocks.tokens), 4, 8, requires_grad=True)
        memory = torch.randn(2, 2, len(query) + prefix * prefix_is_cached, 8, requires_grad=True)
        found = [layout.attend(query, tuple(memory), 0.3) for layout in (spans, blocks.layout)]
    torch.testing.assert_close(*found)
    torch.testing.assert_close(*(torch.autograd.grad(mixed.sin().sum(), [query, memory]) for mixed in found))


def test_many_short_queries_stay_in_blocks(monkeypatch):
    use_flash(monkeypatch)
    packs = (
        pack([0] * 200, [Branch([0] * 400, [[0] * 15] * queries)], prefix_is_cached=True, like=torch.empty(0))
        for queries in (1, 100)
    )
    assert [type(each.layout) for each in packs] == [attention.FlashAttention, attention.BlockAttention]


@pytest.mark.parametrize("ends_align", [True, False])
def test_a_kernel_that_aligns_starts_is_noticed(monkeypatch, ends_align):
    monkeypatch.setattr(attention, "varlen_attn", lambda *a, **k: plain(*a, **k, ends_align=ends_align))
    with torch.inference_mode():
        assert attention._flash_is_right(torch.empty(0)) == ends_align


@pytest.mark.parametrize("kernel", [plain, lambda *a, **k: 2 * plain(*a, **k), None], ids=["right", "wrong", "removed"])
def test_the_vision_tower_uses_the_kernel_only_if_it_is_right(monkeypatch, capsys, kernel):
    monkeypatch.setattr(attention, "has_flash", lambda *_: True)
    monkeypatch.setattr(attention, "varlen_attn", kernel)
    assert attention._has_picture_flash.__wrapped__(torch.device("cpu"), torch.float32) == (kernel is plain)
    assert ("for the vision tower does not work" in capsys.readouterr().err) == (kernel is not plain)


@pytest.mark.parametrize(("activation", "is_used"), [(torch.sigmoid, True), (torch.Tensor.exp2, False), (None, False)])
def test_the_cpu_vision_attention_is_used_only_if_it_is_right(monkeypatch, activation, is_used):
    def product(inputs, weight, bias, *_):
        return activation(torch.nn.functional.linear(inputs.float(), weight.float(), bias.float())).bfloat16()

    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", product)
    assert kernels._shifted_attention_is_right.__wrapped__() == is_used


def test_a_kernel_that_cannot_run_is_noticed():
    assert not attention._flash_is_right(torch.empty(0))  # PyTorch has none for a CPU
