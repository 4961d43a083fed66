"""The VLM judge's prompt as a chat message, for a model whose tokenizer we do not have."""

import base64
import io
import re
from collections.abc import Sequence
from typing import Any

from PIL.Image import Image

from relgauge.judges.protocol import Case
from relgauge.judges.vlm.prompt import Prompt
from relgauge.judges.vlm.wording import Wording

Parts = list[dict[str, Any]]
_TOKEN = re.compile(r"\s*(?:[A-Za-z]{1,6}|[\u00c0-\u06ff]{1,2}|\S)")
# <|im_end|>, <image>, </s>, <__media__>, [INST] and their like
_BEFORE_CONTROL = re.compile(r"(?<=<)(?=[|/_A-Za-z\uff5c][^\s<>]*>)|(?<=\[)(?=[/A-Z_]{3,}\])")


class _RoughTokenizer:
    """The part of a tokenizer that `Prompt` uses, approximated by a regular expression."""

    def __call__(self, lines: Sequence[str], **_: object) -> dict[str, Any]:
        return {"offset_mapping": [self.encode(line) for line in lines]}

    def encode(self, text: str, **_: object) -> list[tuple[int, int]]:
        return [token.span() for token in _TOKEN.finditer(text.rstrip())]

    def get_added_vocab(self) -> list[str]:
        return []


class ServerPrompt(Prompt):
    def __init__(self, wording: Wording, side: int) -> None:
        super().__init__(_RoughTokenizer(), wording)
        self._side = side

    def opening(self, case: Case) -> Parts:
        """The guideline and the picture. With the item's text, they start every prompt of one item."""
        parts = [text_part(self.guideline)]
        if case.image:
            self.shrunk(case.image).save(jpeg := io.BytesIO(), "JPEG", quality=90)
            url = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
            parts.append({"type": "image_url", "image_url": {"url": url}})
        return parts

    def shrunk(self, picture: Image) -> Image:
        if max(picture.size) > 20 * min(picture.size):  # some servers refuse a very narrow picture
            return picture.resize((self._side, self._side))
        (copy := picture.copy()).thumbnail((self._side, self._side))
        return copy

    def _plain(self, text: str) -> str:
        return _BEFORE_CONTROL.sub(" ", text)


def rough_tokens(text: str, picture: Image | None) -> int:
    """An estimate of a prompt's tokens for an unknown model. Many give a picture one for each 28 x 28 pixels."""
    return len(_TOKEN.findall(text)) + (picture.width * picture.height // 28**2 if picture else 0)


def text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}
