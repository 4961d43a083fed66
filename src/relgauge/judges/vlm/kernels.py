"""Faster layers for frozen bfloat16 models on a CPU, made of oneDNN operations that ship with PyTorch."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

_ATTENTION = "relgauge_cpu"
_SHIFT = 45.0
_SAFE_SUMS = 1e-33, 1e-3


def is_supported(module: nn.Module) -> bool:
    weight = next(module.parameters())
    if not (weight.is_cpu and weight.dtype == torch.bfloat16 and torch.backends.mkldnn.is_available()):
        return False
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


class PackedLinear(nn.Module):
    """A linear layer whose weight is put in the kernel's order once, not at each call. It can end in a tanh GELU."""

    def __init__(self, weight: Tensor, bias: Tensor | None, *, gelu: bool = False) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), 1024)
        self._bias = None if bias is None else bias.detach()
        self._ending: tuple[str, list[float], str] = ("gelu", [], "tanh") if gelu else ("none", [], "")

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, *self._ending)


def pack_linears(module: nn.Module) -> None:
    """For inference alone: the module can be neither trained nor saved afterwards."""
    for parent in list(module.modules()):
        for first, activation in (("fc1", "activation_fn"), ("linear_fc1", "act_fn")):
            if type(getattr(parent, activation, None)).__name__ == "GELUTanh" and hasattr(parent, first):
                linear = getattr(parent, first)
                setattr(parent, first, PackedLinear(linear.weight, linear.bias, gelu=True))
                setattr(parent, activation, nn.Identity())
        for name, child in parent.named_children():
            if type(child) is nn.Linear:
                setattr(parent, name, PackedLinear(child.weight, child.bias))


def speed_up_vision(tower: Any) -> None:
    """For a vision transformer whose patches all see each other."""
    AttentionInterface.register(_ATTENTION, _attention)
    tower.config._attn_implementation = _ATTENTION
    pack_linears(tower)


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
