"""The scorer for any other image-and-text model: one prompt at a time, through its processor and chat template."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ImageOps
from PIL.Image import Image
from transformers import AutoProcessor

from relgauge.judges.protocol import REASON_QUESTION, Case
from relgauge.judges.vlm.config import Setup
from relgauge.judges.vlm.generation import MAX_NEW_TOKENS
from relgauge.judges.vlm.loading import loading
from relgauge.judges.vlm.prompt import Prompt, answer_tokens


class GenericScorer:
    def __init__(self, model: Any, setup: Setup) -> None:
        self.batch_pairs = 1 if model.device.type == "cpu" else 32
        self._model, self._size = model, setup.image_size
        with loading(setup.folder):
            self._processor = AutoProcessor.from_pretrained(setup.folder, trust_remote_code=False)
            self._prompt = Prompt(self._processor.tokenizer, setup.wording)
            closing = self._text(Case({}, None, [""]), "") or ""
        # After "Assistant:" a model writes a space, which is either part of the digit's token or a token before it.
        lead = " " if closing.endswith(":") else ""
        before, self._answer_ids = answer_tokens(self._prompt, setup.wording.answers, lead)
        self._lead = lead if before else ""

    @torch.no_grad()
    def logits(self, cases: Sequence[Case]) -> NDArray[np.float32]:
        pairs = [(case, query) for case in cases for query in case.queries]
        logits = np.full((len(pairs), len(self._answer_ids)), np.nan, dtype=np.float32)
        for row, (case, query) in zip(logits, pairs, strict=True):
            if (text := self._text(case, query)) is None:
                continue
            output = self._model(**self._inputs(case, text + self._lead), use_cache=False, logits_to_keep=1)
            row[:] = output.logits[0, -1, self._answer_ids].float().cpu().numpy()
        return logits

    @torch.no_grad()
    def reason(self, case: Case, grade: int) -> str | None:
        if (text := self._text(case, case.queries[0], grade)) is None:
            return None
        inputs = self._inputs(case, text)
        tokens = self._model.generate(**inputs, max_new_tokens=MAX_NEW_TOKENS, do_sample=False)
        return self._processor.tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)

    def explain(self, case: Case) -> tuple[str, Image | None]:
        text = (self._text(case, case.queries[0]) or "") + self._lead
        return text, None if case.image is None else self._shown(case.image)

    def _inputs(self, case: Case, text: str) -> Any:
        start = self._processor.tokenizer.bos_token
        return self._processor(
            text=[text],
            images=None if case.image is None else [[self._shown(case.image)]],
            add_special_tokens=not (start and text.startswith(start)),
            return_tensors="pt",
        ).to(self._model.device, self._model.dtype)

    def _shown(self, image: Image) -> Image:
        if max(image.size) > 20 * min(image.size):  # some processors refuse a very narrow picture
            return image.resize((self._size, self._size))
        return ImageOps.contain(image, (self._size, self._size)) if max(image.size) > self._size else image

    def _text(self, case: Case, query: str, grade: int | None = None) -> str | None:
        """The prompt. With a grade, it goes on to ask why that grade was given."""
        if (question := self._prompt.query(query)) is None:
            return None
        content = [
            {"type": "text", "text": self._prompt.guideline},
            *([] if case.image is None else [{"type": "image"}]),
            {"type": "text", "text": self._prompt.item(case.fields) + question},
        ]
        messages = [{"role": "user", "content": content}]
        if grade is not None:
            turns = {"assistant": str(grade), "user": REASON_QUESTION}
            messages += [{"role": role, "content": [{"type": "text", "text": text}]} for role, text in turns.items()]
        return self._processor.apply_chat_template(messages, add_generation_prompt=True, enable_thinking=False)
