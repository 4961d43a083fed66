"""Runs a pack through a Llama or Qwen3 decoder. It calls the model's own layers, so adapters and gradients work."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from relgauge.judges.vlm.attention import KeyValues, Layout
from relgauge.judges.vlm.packing import Pack
from relgauge.models import fused
from relgauge.models.linear import takes_float8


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
    cos, sin = (part[0].chunk(2, -1)[0].contiguous() for part in (cos, sin))  # both halves are the same
    for depth, layer in enumerate(model.layers, 1):
        wanted = pack.answers if depth == len(model.layers) else slice(None)
        arguments = layer, state, (cos, sin), pack.layout, prefix[depth - 1] if prefix else None, wanted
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
    layout: Layout,
    prefix: KeyValues | None,
    wanted: Tensor | slice,
) -> tuple[Tensor, KeyValues]:
    attention, mlp = layer.self_attn, layer.mlp
    projections = attention.q_proj, attention.k_proj, attention.v_proj
    normed = _normed(state, layer.input_layernorm, *projections)
    query, key, value = (projection(normed).unflatten(-1, (-1, attention.head_dim)) for projection in projections)
    query = _rotated(query, rotation, getattr(attention, "q_norm", None))
    key = _rotated(key, rotation, getattr(attention, "k_norm", None))
    key_values = key.transpose(0, 1), value.transpose(0, 1)
    if prefix is not None:
        key_values = torch.cat([prefix[0], key_values[0]], 1), torch.cat([prefix[1], key_values[1]], 1)
    mixed = layout.attend(query, key_values, attention.scaling)[wanted]
    state = state[wanted]
    if len(state):
        state = state + attention.o_proj(mixed)
        normed = _normed(state, layer.post_attention_layernorm, mlp.gate_proj, mlp.up_proj)
        gated = fused.swiglu(mlp.gate_proj(normed), mlp.up_proj(normed), float8=takes_float8(mlp.down_proj))
        state = state + mlp.down_proj(gated)
    return state, key_values


def _normed(state: Tensor, norm: Any, *next_layers: Any) -> Any:
    return fused.norm(state, norm.weight, None, norm.variance_epsilon, float8=takes_float8(*next_layers))


def _rotated(vectors: Tensor, rotation: tuple[Tensor, Tensor], norm: Any) -> Tensor:
    if norm is None:
        return fused.rotate(vectors, *rotation)
    return fused.rotate(vectors, *rotation, norm.weight, norm.variance_epsilon)
