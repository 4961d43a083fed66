"""Faster layers for a frozen VLM."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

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
    if hasattr(tower, "embeddings"):  # SmolVLM's, which runs through transformers
        AttentionInterface.register(_ATTENTION, _attention)
        if _has_shifted_attention(next(tower.parameters())):
            tower.config._attn_implementation = _ATTENTION
        # The embeddings come transposed, which slows every sum and norm after them tenfold.
        tower.embeddings.register_forward_hook(lambda _module, _inputs, patches: patches.contiguous())
    freeze_linears(tower, precision)


def full_attention(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Unmasked attention over [heads, tokens, width]."""
    if _has_shifted_attention(query):
        return shifted_attention(query, key, value, scale)
    return functional.scaled_dot_product_attention(query[None], key[None], value[None], scale=scale)[0]


def _has_shifted_attention(like: Tensor) -> bool:
    return is_packable(like) and _shifted_attention_is_right()


@cache
def _shifted_attention_is_right() -> bool:
    query, key, value = sample_values(3, 2, 48, 64).bfloat16()
    expected = functional.scaled_dot_product_attention(query.float(), key.float(), value.float(), scale=0.125)
    if not (works := agrees(lambda: shifted_attention(query, key, value, 0.125), expected, 0.03)):
        report_fallback("attention for the vision tower")
    return works


def shifted_attention(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """`full_attention` in bfloat16 on a CPU, one head at a time so that its scores stay in the cache.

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
