"""A query and an item's text as one sequence of a cross-encoder's tokens."""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from tokenizers import Tokenizer

_TOKENS, _LATER_FIELD_TOKENS = 160, 40
_CHARACTERS = 16 * _TOKENS  # more than that many tokens hold, so that a huge field is never tokenized whole
_TITLE_TOKENS, _ATTRIBUTE_TOKENS, _PRODUCT_TOKENS, _DESCRIBED_TOKENS = 64, 12, 96, 40
_WORD = re.compile(r"[^\W\d_]+")


class Tokens(NamedTuple):
    ids: list[int]
    text_start: int


class PairTokenizer:
    """Text is cut field by field, so that a long description leaves room for the fields after it."""

    def __init__(self, folder: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # "</s>" in a title is text
        self._start, *self._between, self._end = self._tokenizer.encode("", "").ids

    def __call__(self, pairs: Sequence[tuple[str, Sequence[str]]]) -> list[Tokens]:
        """Each pair is a query and its item's fields."""
        texts = list({text for query, fields in pairs for text in (query, *fields)})
        encodings = self._tokenizer.encode_batch_fast([text[:_CHARACTERS] for text in texts], add_special_tokens=False)
        ids = {text: encoding.ids[:_TOKENS] for text, encoding in zip(texts, encodings, strict=True)}
        sequences = []
        for query, (first, *others) in pairs:
            asked = [self._start, *ids[query], *self._between]
            text = self._join(ids[first], [ids[other] for other in others])
            sequences.append(Tokens([*asked, *text, self._end], len(asked)))
        return sequences

    def _join(self, first: list[int], others: list[list[int]]) -> list[int]:
        return [*first, *chain.from_iterable(other[:_LATER_FIELD_TOKENS] for other in others)][:_TOKENS]

    def knows(self, text: str) -> bool:
        """A cheap test for English: whether half of the text is words that are single tokens of this vocabulary."""
        words = _WORD.findall(text[:_CHARACTERS].lower())
        known = sum(len(word) for word in words if word.isascii() and self._tokenizer.token_to_id(word) is not None)
        return 2 * known >= sum(map(len, words)) > 0

    def decode(self, tokens: Tokens) -> str:
        return self._tokenizer.decode(tokens.ids, skip_special_tokens=False)


class ProductTokenizer(PairTokenizer):
    """Reads the title, every short field such as a brand or a colour, and the start of a description.

    A long title already says what a product is, so it leaves no room for the description.
    """

    def _join(self, first: list[int], others: list[list[int]]) -> list[int]:
        text, separator = first[:_TITLE_TOKENS], self._tokenizer.encode(";", add_special_tokens=False).ids
        for field in sorted(others, key=lambda field: len(field) > _ATTRIBUTE_TOKENS):
            room = len(field) if len(field) <= _ATTRIBUTE_TOKENS else _DESCRIBED_TOKENS - len(text)
            if room > 0:
                text = [*text, *separator, *field[:room]]
        return text[:_PRODUCT_TOKENS]
