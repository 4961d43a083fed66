"""Loads a VLM and its tokenizer from a folder. No code in the folder is run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from transformers import AutoModelForImageTextToText, AutoTokenizer
from transformers.utils import logging

from relgauge.common.errors import InputError
from relgauge.judges.vlm.config import Setup
from relgauge.judges.vlm.families import family_of
from relgauge.judges.vlm.reader import Reader
from relgauge.models.devices import choose_device, number_type


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    """Keep transformers' notes off the screen, and turn its failures into one message."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, KeyError, AttributeError, ImportError, RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{folder} cannot be loaded as an image-and-text model: {cause}") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def load_model(setup: Setup, device: Any = None) -> Any:
    with loading(setup.folder):
        model, report = AutoModelForImageTextToText.from_pretrained(
            setup.folder,
            dtype=number_type(setup.precision),
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
        if missing := report["missing_keys"]:  # transformers would fill them at random
            raise ValueError(f"{len(missing)} of its weights are missing, such as {min(missing)}")
        model = model.to(device or choose_device()).eval().requires_grad_(False)
    if setup.tuning and setup.tuning.changes:
        apply_changes(model, setup.tuning.changes, setup.tuning.lora_scale)
    return model


@torch.no_grad()
def apply_changes(model: Any, file: Path, lora_scale: float) -> None:
    """Adapters are added into the weights, so that a tuned judge is as fast as its base."""
    with loading(file.parent), safe_open(file, "pt") as changes:
        for name in changes.keys():  # noqa: SIM118 (not a dict)
            if name.endswith(".lora_A.weight"):
                down, up = (changes.get_tensor(name.replace("lora_A", part)).float() for part in ("lora_A", "lora_B"))
                weight = model.get_parameter(name.removeprefix("base_model.model.").replace(".lora_A", ""))
                weight.copy_(
                    torch.addmm(weight.float(), up.to(weight.device), down.to(weight.device), alpha=lora_scale)
                )
            elif not name.endswith(".lora_B.weight"):
                model.get_parameter(name).copy_(changes.get_tensor(name))


def load_reader(model: Any, setup: Setup) -> Reader | None:
    """None for a family whose prompts cannot be packed."""
    family = family_of(model.config)
    if family is None:
        return None
    with loading(setup.folder):
        tokenizer = AutoTokenizer.from_pretrained(setup.folder, trust_remote_code=False)
        reader = Reader(family(model, tokenizer, setup), tokenizer, setup.wording)
    if setup.tuning:
        with loading(setup.tuning.head.parent):
            reader.head = load_file(setup.tuning.head)["rows"].to(reader.head)
    return reader
