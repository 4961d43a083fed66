"""Describes a VLM judge without loading it. Nothing here imports torch."""

import json
from dataclasses import asdict
from pathlib import Path

from relgauge.common.errors import InputError
from relgauge.judges.protocol import Judge, JudgeSpec
from relgauge.judges.vlm.config import Setup
from relgauge.judges.vlm.wording import Wording
from relgauge.models.devices import choose_precision
from relgauge.models.weights import locate, weights_identity

PROMPT_VERSION = 1  # raise it when the prompt's layout, the cutting of text or the resizing of pictures changes
DEFAULT_IMAGE_SIZE = 512
IMAGE_SIZES = range(32, 2049)


def vlm_spec(
    model: str, *, guideline: str | None = None, image_size: int | None = None, precision: str | None = None
) -> JudgeSpec:
    """The judge for a hub id or a transformers folder. `guideline` is the text that replaces ours."""
    folder = locate(model)
    wording = Wording() if guideline is None else Wording(guideline)
    setup = Setup(folder, choose_precision(precision), choose_image_size(folder, image_size), wording)
    return spec_of(model, setup)


def spec_of(name: str, setup: Setup) -> JudgeSpec:
    def load() -> Judge:
        from relgauge.judges.vlm.judge import load_judge

        return load_judge(setup)

    identity = {
        "kind": "vlm",
        "prompt": PROMPT_VERSION,
        "weights": weights_identity(setup.folder),
        "precision": setup.precision,
        "image_size": setup.image_size,
        **asdict(setup.wording),
        **({"tuning": setup.tuning.identity()} if setup.tuning else {}),
    }
    # A fine-tuned judge answers through its own head, and was never taught to write.
    return JudgeSpec(name, identity, load, setup.image_size, gives_reasons=setup.tuning is None)


def choose_image_size(folder: Path, asked: int | None) -> int:
    """The side in pixels that the model will really see, so that sizes which mean the same share their labels."""
    if asked is not None and asked not in IMAGE_SIZES:
        raise InputError(f"the image size must be from {IMAGE_SIZES[0]} to {IMAGE_SIZES[-1]} pixels, not {asked}")
    size = asked or DEFAULT_IMAGE_SIZE
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except (FileNotFoundError, ValueError) as error:
        raise InputError(f"{folder} is not a transformers model: its config.json cannot be read ({error})") from None
    if config.get("model_type") not in ("idefics3", "smolvlm"):
        return size
    vision = config["vision_config"]
    step = vision["patch_size"] * config["scale_factor"]  # the pixels behind one token
    return vision["image_size"] if size >= vision["image_size"] else max(step, size // step * step)
