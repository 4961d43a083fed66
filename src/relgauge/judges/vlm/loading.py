"""A folder to a model and its tokenizer. No code in the folder is run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from safetensors import SafetensorError
from transformers import AutoModelForImageTextToText, AutoTokenizer
from transformers.utils import logging

from relgauge.errors import InputError
from relgauge.judges.hardware import choose_device, number_type
from relgauge.judges.vlm.families import family_of
from relgauge.judges.vlm.reader import Reader
from relgauge.judges.vlm.spec import Setup


@contextmanager
def loading(setup: Setup) -> Iterator[None]:
    """Keep transformers' notes off the screen, and turn its failures into one message."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, KeyError, ImportError, RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{setup.folder} cannot be loaded as an image-and-text model: {cause}") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def load_model(setup: Setup, device: Any = None) -> Any:
    with loading(setup):
        model, report = AutoModelForImageTextToText.from_pretrained(
            setup.folder,
            dtype=number_type(setup.precision),
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
        if missing := report["missing_keys"]:  # transformers would fill them at random
            raise ValueError(f"{len(missing)} of its weights are missing, such as {min(missing)}")
        return model.to(device or choose_device()).eval().requires_grad_(False)


def load_reader(model: Any, setup: Setup) -> Reader | None:
    """None for a family whose prompts cannot be packed."""
    family = family_of(model.config)
    if family is None:
        return None
    with loading(setup):
        tokenizer = AutoTokenizer.from_pretrained(setup.folder, trust_remote_code=False)
        return Reader(family(model, tokenizer, setup), tokenizer, setup.wording)
