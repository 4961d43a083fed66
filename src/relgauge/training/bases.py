"""Chooses the base model, and finds the trainer for it."""

import json
from importlib import import_module

import numpy as np

from relgauge.common.errors import InputError
from relgauge.common.text import tell
from relgauge.judges.default.models import TEXT_MODEL
from relgauge.judges.default.routing import product_shares
from relgauge.judges.folder import is_trained
from relgauge.models.devices import device_type, gpu_memory
from relgauge.models.weights import locate, weights_identity
from relgauge.training.examples import Examples
from relgauge.training.task import LORA_BASE, Options, Trainer

_TRAINERS = {"default": "default", "text": "text", "vlm": "vlm.fit"}
_BYTES_FOR_4B = 20e9
_BYTES_FOR_2B = 10e9
_SMALL_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
PAIRS_TO_FINE_TUNE = 2000
_PAIRS_SAMPLED = 500


def choose_base(examples: Examples, options: Options, *, needs_vlm: bool) -> str:
    base, reason = _best_base(examples, options, needs_vlm)
    tell(f"Training from --base {base}, since {reason}")
    return base


def _best_base(examples: Examples, options: Options, needs_vlm: bool) -> tuple[str, str]:
    memory = gpu_memory() / (2 if device_type() == "mps" else 1)  # a Mac trains in float32
    if memory >= _BYTES_FOR_2B:
        return f"Qwen/Qwen3-VL-{'4B' if memory >= _BYTES_FOR_4B else '2B'}-Instruct", "the GPU has room for it"
    has_pictures = examples.table["digest"].count() > len(examples) / 2
    asks_to_fine_tune = bool(options.epochs or options.learning_rate)
    if needs_vlm or options.full or options.guideline or options.image_size or (has_pictures and asks_to_fine_tune):
        return _SMALL_VLM, "your options are for a VLM, and this one trains on a CPU"
    if has_pictures:
        return "default", "the items have pictures and there is no large GPU"
    if len(examples) < PAIRS_TO_FINE_TUNE and not asks_to_fine_tune:
        return "default", f"under {PAIRS_TO_FINE_TUNE:,} pairs are too few to fine-tune a model"
    sample = examples.where(np.arange(len(examples)) < _PAIRS_SAMPLED)
    if product_shares(list(sample.cases(None))).mean() >= 0.5:
        return LORA_BASE, "the items are product text in English"
    return TEXT_MODEL[0], "the items are passages or are not in English"


def describe_base(base: str) -> tuple[str, str]:
    """The kind of judge that it makes, and a hash of its weights."""
    if base in ("default", LORA_BASE):
        return "default", base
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
