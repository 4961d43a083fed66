"""One-sentence image captions, from BLIP or any other image-to-text model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from relgauge.judges.protocol import Case
from relgauge.judges.vlm.loading import loading
from relgauge.models.devices import choose_device, number_type
from relgauge.models.feature_cache import Features
from relgauge.models.weights import weights_identity

SIDE = 512
_REQUEST = "Describe this image in one short sentence."
_MOST_TOKENS = 28


class Captioner:
    def __init__(self, folder: Path, precision: str) -> None:
        self._folder, self._precision = folder, precision
        self.features = Features(f"{weights_identity(folder)} {precision} {_REQUEST} {_MOST_TOKENS}")

    def captioned(self, cases: Sequence[Case]) -> list[Case]:
        """Replace each picture with its caption, as the field after the title."""
        pictures = [case.image.resize((SIDE, SIDE), Image.Resampling.BICUBIC) for case in cases if case.image]
        captions = iter(self.features.of(pictures, self._describe))

        def worded(case: Case) -> Case:
            fields = list(case.fields.items())
            fields.insert(1, ("image", [next(captions).decode()]))
            return replace(case, fields=dict(fields), image=None)

        return [worded(case) if case.image else case for case in cases]

    @torch.inference_mode()
    def _describe(self, pictures: list[Image.Image]) -> list[bytes]:
        model, processor = self._loaded
        if chats := bool(getattr(processor, "chat_template", None)):
            asked = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": _REQUEST}]}]
            prompts = [processor.apply_chat_template(asked, add_generation_prompt=True)] * len(pictures)
            inputs = processor(text=prompts, images=[[picture] for picture in pictures], return_tensors="pt")
        else:
            inputs = processor(images=pictures, return_tensors="pt")
        written = model.generate(**inputs.to(model.device, model.dtype), max_new_tokens=_MOST_TOKENS, do_sample=False)
        answers = written[:, inputs["input_ids"].shape[1] :] if chats else written
        return [caption.strip().encode() for caption in processor.batch_decode(answers, skip_special_tokens=True)]

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        with loading(self._folder):
            processor = AutoProcessor.from_pretrained(self._folder, trust_remote_code=False)
            model = AutoModelForImageTextToText.from_pretrained(
                self._folder, dtype=number_type(self._precision), use_safetensors=True, trust_remote_code=False
            )
        if hasattr(processor.image_processor, "do_image_splitting"):  # SmolVLM would enlarge it to 17 tiles
            processor.image_processor.do_image_splitting = False
            processor.image_processor.size = processor.image_processor.max_image_size
        return model.to(choose_device()).eval(), processor
