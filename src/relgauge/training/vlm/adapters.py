"""LoRA adapters: PEFT adds and saves them, and on a bfloat16 CPU each is fused with its frozen layer."""

from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer
from torch import Tensor

from relgauge.models.linear import frozen_linear, is_packable

RANK, SCALE = 16, 2.0


def lora_config(model: Any, language: Any) -> LoraConfig:
    """Every linear layer of the language model."""
    prefix = next(name for name, module in model.named_modules() if module is language)
    return LoraConfig(r=RANK, lora_alpha=int(RANK * SCALE), target_modules=rf"{prefix}\..*_proj")


def add_adapters(model: Any, language: Any) -> Any:
    adapted = get_peft_model(model, lora_config(model, language), autocast_adapter_dtype=False)
    if is_packable(language.norm.weight):
        for layer in language.modules():
            if isinstance(layer, LoraLayer):
                layer.forward = _Fused(layer)
    return adapted


class _Fused:
    """The frozen weight is kept in the kernel's order for both directions, and the adapter adds in place."""

    def __init__(self, layer: Any) -> None:
        frozen = layer.base_layer
        self.forward_layer, self.backward_layer = (
            frozen_linear(frozen.weight, frozen.bias),
            frozen_linear(frozen.weight.T, None),
        )
        self._adapter = layer.lora_A["default"].weight, layer.lora_B["default"].weight

    def __call__(self, inputs: Tensor) -> Tensor:
        return _Step.apply(inputs, *self._adapter, self)


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, down: Tensor, up: Tensor, frozen: _Fused) -> Tensor:
        narrow = (inputs @ down.T).mul_(SCALE)
        context.save_for_backward(inputs, narrow, down, up)
        context.frozen = frozen
        return frozen.forward_layer.forward(inputs).addmm_(narrow, up.T)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None]:
        (inputs, narrow, down, up), outer = context.saved_tensors, gradients[0].contiguous()
        inner = (outer @ up).mul_(SCALE)
        through = (
            context.frozen.backward_layer.forward(outer).addmm_(inner, down) if context.needs_input_grad[0] else None
        )
        return through, inner.T @ inputs, (narrow.T @ outer).T, None
