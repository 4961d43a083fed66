"""What differs between the model families that can be packed: their chat markers and their image encoders."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from relgauge.common.background import ahead
from relgauge.judges.vlm.config import Setup
from relgauge.judges.vlm.qwen_vision import QwenVision
from relgauge.models.devices import to_device


class Family(ABC):
    opening: str  # before the guideline
    closing: str  # after the question
    next_turn: str  # between the answer and a further question
    answer_lead = ""  # between the closing and the digit
    picture_marks: tuple[str, str, str]  # before the picture, for each of its tokens, and after it
    positions_on_grid = False
    resample: Image.Resampling
    step: int  # pixels a side behind one token
    vision: Any
    language: Any

    def __init__(self, model: Any, tokenizer: Any, setup: Setup) -> None:
        self.model, self.size = model, setup.image_size
        settings = _picture_settings(setup)
        self._mean, self._std = (
            255 * torch.tensor(settings[name], device=model.device) for name in ("image_mean", "image_std")
        )

    @abstractmethod
    def shown_size(self, image: Image.Image) -> tuple[int, int]:
        """The width and height at which the model sees the picture."""

    @abstractmethod
    def encode(self, pixels: Sequence[Tensor]) -> list[Tensor]:
        """For each picture, [depth, tokens, width]: see `decoder.decode`."""

    def grid(self, image: Image.Image) -> tuple[int, int]:
        width, height = self.shown_size(image)
        return height // self.step, width // self.step

    def feature_bytes(self) -> int:
        """The most that one picture's features take."""
        depth = 1 + len(getattr(self.vision.config, "deepstack_visual_indexes", ()))
        return depth * (self.size // self.step) ** 2 * self.language.embed_tokens.weight[0].nbytes

    def shown(self, image: Image.Image) -> Image.Image:
        return image.resize(self.shown_size(image), self.resample)

    @torch.no_grad()
    def features(self, images: Sequence[Image.Image]) -> list[Tensor]:
        device, dtype = self.model.device, self.language.embed_tokens.weight.dtype

        def array(image: Image.Image) -> np.ndarray:
            return np.array(self.shown(image))

        # One thread cannot resize pictures as fast as a GPU reads them.
        arrays = ahead(array, images, threads=8, distance=32) if len(images) > 1 else map(array, images)
        pixels = ((to_device(picture, device) - self._mean) / self._std for picture in arrays)
        return self.encode([picture.to(dtype).permute(2, 0, 1) for picture in pixels])


class SmolVLM(Family):
    """One square tile a picture, where the processor's default of 17 costs 17 times as much."""

    closing = "<end_of_utterance>\nAssistant:"
    next_turn = "<end_of_utterance>\nUser: "
    answer_lead = " "
    picture_marks = "<fake_token_around_image><global-img>", "<image>", "<fake_token_around_image>"
    resample = Image.Resampling.LANCZOS

    def __init__(self, model: Any, tokenizer: Any, setup: Setup) -> None:
        super().__init__(model, tokenizer, setup)
        self.opening = f"{tokenizer.bos_token}User: "
        self.vision, self.language = model.model.vision_model, model.model.text_model
        self.step = model.config.vision_config.patch_size * model.config.scale_factor

    def shown_size(self, image: Image.Image) -> tuple[int, int]:
        return self.size, self.size

    def encode(self, pixels: Sequence[Tensor]) -> list[Tensor]:
        patches = self.vision(pixel_values=torch.stack(list(pixels))).last_hidden_state
        return list(self.model.model.connector(patches)[:, None])


class Qwen3VL(Family):
    """A picture keeps its shape, within a square of the image size."""

    opening = "<|im_start|>user\n"
    closing = "<|im_end|>\n<|im_start|>assistant\n"
    next_turn = "<|im_end|>\n<|im_start|>user\n"
    picture_marks = "<|vision_start|>", "<|image_pad|>", "<|vision_end|>"
    positions_on_grid = True
    resample = Image.Resampling.BICUBIC
    _MIN_PIXELS = 256 * 256  # the least that the model was trained on

    def __init__(self, model: Any, tokenizer: Any, setup: Setup) -> None:
        super().__init__(model, tokenizer, setup)
        self.vision, self.language = model.model.visual, model.model.language_model
        self.step = self.vision.config.patch_size * self.vision.config.spatial_merge_size
        self._tower = QwenVision(self.vision)

    def shown_size(self, image: Image.Image) -> tuple[int, int]:
        enlarged = max(1, math.sqrt(self._MIN_PIXELS / math.prod(image.size)))
        scale = min(enlarged, self.size // self.step * self.step / max(image.size))
        width, height = (max(1, round(side * scale / self.step)) * self.step for side in image.size)
        return width, height

    def encode(self, pixels: Sequence[Tensor]) -> list[Tensor]:
        return self._tower(pixels)


def family_of(config: Any) -> type[Family] | None:
    """None unless the family is tested, since recurrent or sliding-window layers would silently give wrong logits."""
    if getattr(config.get_text_config(), "hidden_act", None) != "silu":
        return None
    if config.model_type == "qwen3_vl":
        return Qwen3VL
    if config.model_type in ("idefics3", "smolvlm") and config.text_config.model_type == "llama":
        return SmolVLM
    return None


def _picture_settings(setup: Setup) -> dict[str, Any]:
    """transformers has saved them in either of two files."""
    alone = setup.folder / "preprocessor_config.json"
    if alone.exists():
        return json.loads(alone.read_bytes())
    return json.loads((setup.folder / "processor_config.json").read_bytes())["image_processor"]
