"""Chooses the base model, and finds the trainer for it."""

import json
from importlib import import_module

from relgauge.common.errors import InputError
from relgauge.common.text import tell
from relgauge.judges.folder import is_trained
from relgauge.models.devices import has_cuda
from relgauge.models.weights import locate, weights_identity
from relgauge.training.task import Trainer

_TRAINERS = {"default": "default", "text": "text", "vlm": "vlm.fit"}
_BYTES_FOR_4B = 20e9
_BYTES_FOR_2B = 10e9


def choose_base(*, needs_vlm: bool) -> str:
    """The paper's model where a GPU has room for it. Elsewhere the default judge, which is refitted in a minute."""
    memory = 0
    if has_cuda():
        import torch

        memory = torch.cuda.get_device_properties(0).total_memory if torch.cuda.is_available() else 0
    if memory >= _BYTES_FOR_2B:
        base = f"Qwen/Qwen3-VL-{'4B' if memory >= _BYTES_FOR_4B else '2B'}-Instruct"
    else:
        base = "HuggingFaceTB/SmolVLM-256M-Instruct" if needs_vlm else "default"
    tell(f"Training from --base {base}, which suits this machine")
    return base


def describe_base(base: str) -> tuple[str, str]:
    """The kind of judge that it makes, and a hash of its weights."""
    if base == "default":
        return base, base
    folder = locate(base)
    if is_trained(folder):
        raise InputError(f"--base {base} is a trained judge: train its own base on the old and new labels together")
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except (FileNotFoundError, ValueError):
        raise InputError(f"--base {base} is not a transformers model: its config.json cannot be read") from None
    return "vlm" if "vision_config" in config else "text", weights_identity(folder)


def trainer_of(kind: str) -> Trainer:
    return import_module(f"relgauge.training.{_TRAINERS[kind]}").fit
