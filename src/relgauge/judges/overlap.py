"""Lexical overlap features of a query and a text. They use character trigrams, so they need no stemmer."""

import math
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from relgauge.common.text import Fields
from relgauge.judges.protocol import Case

WIDTH = 15
_SHARES = 6
_TYPICAL_SHARE = 0.7
_CHARACTERS, _TITLE_CHARACTERS = 1000, 100
_WORD = re.compile(r"\w+")
_ACCENTS = re.compile("[\u0300-\u036f']")
_UNSPACED = re.compile("([\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff])")  # Thai, Lao, kana and Chinese characters


def _field_texts(fields: Fields) -> list[str]:
    """One text a field, the title first."""
    return [", ".join(values) for values in fields.values()] or [""]


def text_pairs(cases: Sequence[Case]) -> list[tuple[str, list[str]]]:
    """Each query of each case, with its item's texts."""
    items = (_field_texts(case.fields) for case in cases)
    return [(query, texts) for case, texts in zip(cases, items, strict=True) for query in case.queries]


def overlaps(cases: Sequence[Case]) -> NDArray[np.float32]:
    """WIDTH numbers for each query of each case: its shortness, its overlap with the title and all text, and sizes."""
    rows = []
    for case in cases:
        texts = [text[:_CHARACTERS] for text in _field_texts(case.fields)]
        title, whole = texts[0], " ".join(texts)
        sizes = [math.log1p(len(title)) / 4, float(len(texts) > 1)]
        # A missing word is strong evidence in a title. In a passage it is weak, and would favour lexical rankers.
        weight = _TITLE_CHARACTERS / max(len(title), _TITLE_CHARACTERS)
        for query in case.queries:
            shares = [weight * (share - _TYPICAL_SHARE) for text in (title, whole) for share in _overlap(query, text)]
            rows.append([1 / max(1, len(_words(query))), *shares, *sizes])
    return np.array(rows, np.float32).reshape(-1, WIDTH)


def _overlap(query: str, text: str) -> list[float]:
    """The mean, weakest and last word's share in the text; the words and the phrase found whole; and how early."""
    words, spaced = _words(query), _spaced(text)
    if not words:
        return [0.0] * _SHARES
    shares = [_trigram_share(word, spaced) for word in words]
    places = [place for word in words if (place := spaced.find(f" {word[:5]}")) >= 0]
    return [
        sum(shares) / len(words),
        min(shares),
        shares[-1],
        sum(share >= 0.75 for share in shares) / len(words),
        float(f" {' '.join(words)}".removesuffix("s") in spaced),
        1 / (1 + max(places) / 40) if places else 0.0,
    ]


def _trigram_share(word: str, spaced: str) -> float:
    if f" {word} " in spaced:
        return 1.0
    pieces = [f" {word}"[start : start + 3] for start in range(len(word) - 1)]
    return sum(piece in spaced for piece in pieces) / len(pieces) if pieces else 0.0


@lru_cache(4096)
def _words(text: str) -> list[str]:
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))
    return _WORD.findall(_UNSPACED.sub(r" \1 ", plain))


@lru_cache(4096)
def _spaced(text: str) -> str:
    return f" {' '.join(_words(text))} "
