"""A pack through a Llama or Qwen3 language model. It calls the model's own layers, so adapters and gradients work."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from relgauge.judges.vlm.attention import Blocks, Memory, Spans
from relgauge.judges.vlm.packing import Pack


def decode(
    model: Any,
    pack: Pack,
    features: Tensor | None,
    trunk: Sequence[Memory] | None = None,
    *,
    remember: list[Memory] | None = None,
    recompute: bool = False,
) -> Tensor:
    """The final state of each answer's token.

    `features` is [depth, picture tokens, width]: the first replaces the embeddings, and the rest are added after the
    first layers (Qwen3-VL's deepstack). `remember` collects what a later call takes as `trunk`. `recompute` keeps only
    each layer's input for the backward pass.
    """
    state = model.embed_tokens(pack.tokens)
    if features is not None:
        features = features.to(state)
        state = state.index_copy(0, pack.picture_slots, features[0])
    three_axes = hasattr(model.rotary_emb, "mrope_section")
    cos, sin = model.rotary_emb(state, pack.positions[:, None] if three_axes else pack.positions[:1])
    # Rotating by rolling the halves round needs the sign that the usual form puts on the vector.
    signs = torch.tensor([-1, 1]).to(sin).repeat_interleave(sin.shape[-1] // 2)
    rotation = cos[0, :, None], (sin * signs)[0, :, None]
    for depth, layer in enumerate(model.layers, 1):
        wanted = pack.answers if depth == len(model.layers) else slice(None)
        arguments = layer, state, rotation, pack.sight, trunk[depth - 1] if trunk else None, wanted
        state, memory = checkpoint(_layer, *arguments, use_reentrant=False) if recompute else _layer(*arguments)
        if remember is not None:
            remember.append(memory)
        if features is not None and depth < min(len(features), len(model.layers)):
            state = state.index_add(0, pack.picture_slots, features[depth])
    return model.norm(state)


def _layer(
    layer: Any,
    state: Tensor,
    rotation: tuple[Tensor, Tensor],
    sight: Blocks | Spans,
    trunk: Memory | None,
    wanted: Tensor | slice,
) -> tuple[Tensor, Memory]:
    attention, normed = layer.self_attn, layer.input_layernorm(state)
    query, key, value = (
        projection(normed).unflatten(-1, (-1, attention.head_dim))
        for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    if hasattr(attention, "q_norm"):
        query, key = attention.q_norm(query), attention.k_norm(key)
    query, key = _rotate(query, *rotation).to(value.dtype), _rotate(key, *rotation).to(value.dtype)
    memory = key.transpose(0, 1), value.transpose(0, 1)
    if trunk is not None:
        memory = torch.cat([trunk[0], memory[0]], 1), torch.cat([trunk[1], memory[1]], 1)
    mixed = sight.attend(query, memory, attention.scaling)[wanted]
    state = state[wanted]
    if len(state):
        state = state + attention.o_proj(mixed)
        state = state + layer.mlp(layer.post_attention_layernorm(state))
    return state, memory


def _rotate(vectors: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    return torch.addcmul(vectors * cos, vectors.roll(vectors.shape[-1] // 2, -1), signed_sin)
