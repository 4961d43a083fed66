"""Runs a pack through a Llama or Qwen3 decoder. It calls the model's own layers, so adapters and gradients work."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from relgauge.judges.vlm.attention import BlockAttention, FlashAttention, KeyValues
from relgauge.judges.vlm.packing import Pack


def decode(
    model: Any,
    pack: Pack,
    features: Tensor | None,
    prefix: Sequence[KeyValues] | None = None,
    *,
    cache_out: list[KeyValues] | None = None,
    recompute: bool = False,
) -> Tensor:
    """The final state of each answer's token.

    `features` is [depth, picture tokens, width]: the first replaces the embeddings, and the rest are added after the
    first layers (Qwen3-VL's deepstack). `cache_out` collects each layer's keys and values, which a later call can take
    as `prefix`. `recompute` turns on gradient checkpointing.
    """
    state = model.embed_tokens(pack.tokens)
    if features is not None:
        features = features.to(state)
        state = state.index_copy(0, pack.picture_slots, features[0])
    three_axes = hasattr(model.rotary_emb, "mrope_section")
    cos, sin = model.rotary_emb(state, pack.positions[:, None] if three_axes else pack.positions[:1])
    # The rotary embedding below rolls the two halves, so the minus sign of `rotate_half` moves into the sine.
    signs = torch.tensor([-1, 1]).to(sin).repeat_interleave(sin.shape[-1] // 2)
    rotation = cos[0, :, None], (sin * signs)[0, :, None]
    for depth, layer in enumerate(model.layers, 1):
        wanted = pack.answers if depth == len(model.layers) else slice(None)
        arguments = layer, state, rotation, pack.layout, prefix[depth - 1] if prefix else None, wanted
        state, key_values = checkpoint(_layer, *arguments, use_reentrant=False) if recompute else _layer(*arguments)
        if cache_out is not None:
            cache_out.append(key_values)
        if features is not None and depth < min(len(features), len(model.layers)):
            state = state.index_add(0, pack.picture_slots, features[depth])
    return model.norm(state)


def _layer(
    layer: Any,
    state: Tensor,
    rotation: tuple[Tensor, Tensor],
    layout: BlockAttention | FlashAttention,
    prefix: KeyValues | None,
    wanted: Tensor | slice,
) -> tuple[Tensor, KeyValues]:
    attention, normed = layer.self_attn, layer.input_layernorm(state)
    query, key, value = (
        projection(normed).unflatten(-1, (-1, attention.head_dim))
        for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    if hasattr(attention, "q_norm"):
        query, key = attention.q_norm(query), attention.k_norm(key)
    query, key = _rotate(query, *rotation).to(value.dtype), _rotate(key, *rotation).to(value.dtype)
    key_values = key.transpose(0, 1), value.transpose(0, 1)
    if prefix is not None:
        key_values = torch.cat([prefix[0], key_values[0]], 1), torch.cat([prefix[1], key_values[1]], 1)
    mixed = layout.attend(query, key_values, attention.scaling)[wanted]
    state = state[wanted]
    if len(state):
        state = state + attention.o_proj(mixed)
        state = state + layer.mlp(layer.post_attention_layernorm(state))
    return state, key_values


def _rotate(vectors: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    return torch.addcmul(vectors * cos, vectors.roll(vectors.shape[-1] // 2, -1), signed_sin)
