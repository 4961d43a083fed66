"""Faster layers for a frozen VLM."""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention.varlen import varlen_attn
from transformers import AttentionInterface

from relgauge.judges.vlm.attention import has_flash
from relgauge.models.kernel_check import agrees, report_fallback, sample_values
from relgauge.models.linear import frozen_linear, is_packable

_ATTENTION = "relgauge_cpu"
_SHIFT = 45.0
_SAFE_SUMS = 1e-33, 1e-3
_FEED_FORWARDS = ("fc1", "activation_fn", "fc2"), ("linear_fc1", "act_fn", "linear_fc2")


def freeze_linears(module: nn.Module, precision: str) -> None:
    """For inference alone: the module can be neither trained nor saved afterwards."""
    for parent in list(module.modules()):
        options: dict[str, dict[str, Any]] = {}
        for first, activation, second in _FEED_FORWARDS:
            if type(getattr(parent, activation, None)).__name__ == "GELUTanh" and hasattr(parent, first):
                options = {first: {"gelu": "tanh"}, second: {"after_gelu": True}}
                setattr(parent, activation, nn.Identity())
        for name, child in parent.named_children():
            if type(child) is nn.Linear:
                setattr(parent, name, frozen_linear(child.weight, child.bias, precision, **options.get(name, {})))


def speed_up_vision(tower: Any, precision: str) -> None:
    """For a vision transformer whose patches all see each other."""
    weight = next(tower.parameters())
    if is_packable(weight) and _full_attention_is_right():
        AttentionInterface.register(_ATTENTION, _attention)
        tower.config._attn_implementation = _ATTENTION
    if hasattr(tower, "embeddings"):  # they come transposed, which slows every sum and norm after them tenfold
        tower.embeddings.register_forward_hook(lambda _module, _inputs, patches: patches.contiguous())
    elif has_flash(weight.device, weight.dtype) and _vision_flash_is_right(tower.blocks[0].attn):
        for block in tower.blocks:
            block.attn.forward = partial(_all_pictures_at_once, block.attn)
    freeze_linears(tower, precision)


@cache
def _full_attention_is_right() -> bool:
    query, key, value = sample_values(3, 2, 48, 64).bfloat16()
    expected = functional.scaled_dot_product_attention(query.float(), key.float(), value.float(), scale=0.125)
    if not (works := agrees(lambda: full_attention(query, key, value, 0.125), expected, 0.03)):
        report_fallback("attention for the vision tower")
    return works


@torch.no_grad()
def _vision_flash_is_right(attention: Any) -> bool:
    """Compares with the layer's own forward pass, on two pictures of different sizes."""
    like = attention.qkv.weight
    states, angles = sample_values(48, attention.dim).to(like), sample_values(48, attention.head_dim, seed=1).to(like)
    edges = torch.tensor([0, 16, 48], dtype=torch.int32, device=like.device)
    inputs: dict[str, Any] = {"cu_seqlens": edges, "position_embeddings": (angles.cos(), angles.sin())}
    if not (
        works := agrees(lambda: _all_pictures_at_once(attention, states, **inputs), attention(states, **inputs), 0.05)
    ):
        report_fallback("FlashAttention kernel for the vision tower")
    return works


def _all_pictures_at_once(
    attention: Any, states: Tensor, cu_seqlens: Tensor, position_embeddings: tuple[Tensor, Tensor], **_: Any
) -> Tensor:
    """Replaces Qwen3-VL's own attention, which loops over the pictures of a batch."""
    from transformers.models.qwen3_vl.modeling_qwen3_vl import apply_rotary_pos_emb_vision

    query, key, value = attention.qkv(states).unflatten(1, (3, attention.num_heads, -1)).unbind(1)
    query, key = apply_rotary_pos_emb_vision(query, key, *position_embeddings)
    edges, longest = cu_seqlens.int(), int(cu_seqlens.diff().max())
    mixed: Any = varlen_attn(query, key, value.contiguous(), edges, edges, longest, longest, scale=attention.scaling)
    return attention.proj(mixed.flatten(1))


def full_attention(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Unmasked attention over [heads, tokens, width], one head at a time so that its scores stay in the cache.

    oneDNN can end a product with a sigmoid but not with an exponential, and far below zero the two are the same. So
    the scores are shifted down, and become weights straight from the 32-bit accumulators. A row's sum shows whether
    that held: a head with a score too high, or with all too low, is done again in the usual way.
    """
    scaled, key, value = (query * scale).contiguous(), key.contiguous(), value.contiguous()
    shift = key.new_full(key.shape[1:2], -_SHIFT)
    mixed, sums = torch.empty_like(scaled), scaled.new_empty(scaled.shape[:2])
    for head in range(len(query)):
        weights = torch.ops.mkldnn._linear_pointwise(scaled[head], key[head], shift, "sigmoid", [], "")
        torch.mm(weights, value[head], out=mixed[head])
        torch.sum(weights, -1, out=sums[head])
    mixed /= sums[..., None]
    unsafe = ((sums < _SAFE_SUMS[0]) | (sums > _SAFE_SUMS[1])).any(-1)
    if unsafe.any():
        query, key, value = (part[None, unsafe] for part in (query, key, value))
        mixed[unsafe] = functional.scaled_dot_product_attention(query, key, value, scale=scale)[0]
    return mixed


def _attention(
    _module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *_: Any, scaling: float, **__: Any
) -> tuple[Tensor, None]:
    mixed = full_attention(query.flatten(0, 1), key.flatten(0, 1), value.flatten(0, 1), scaling)
    return mixed.view(query.shape).transpose(1, 2), None
