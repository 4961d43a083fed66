"""What the models say of each pair. Each is loaded, and downloaded, only when a pair needs it."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from relgauge.judges import overlap
from relgauge.judges.default.models import ENGLISH_MODEL, PHOTO_MODEL, SIDE, SIGNALS, TEXT_MODEL
from relgauge.judges.default.tokens import PairTokenizer, Tokens
from relgauge.judges.protocol import Case
from relgauge.models.feature_cache import Features, Thing
from relgauge.models.weights import locate

if TYPE_CHECKING:
    from relgauge.judges.default.encoder import Runner
    from relgauge.judges.default.photo_model import PhotoModel
    from relgauge.judges.default.text_model import TextModel

# Each half's signals start with a few that say much, and go on with many that say little. A head reads the first n.
_EMBEDDING = 768
PHOTO_FEW, PHOTO_ALL = 2, 2 + _EMBEDDING
TEXT_FEW, TEXT_ALL = 2 + overlap.WIDTH, 2 + overlap.WIDTH + 384
_ENGLISH_SCALE = 0.75  # its logits spread wider than the multilingual model's


class Signals(NamedTuple):
    """One row a pair, of NaN where its item has no picture, or no text."""

    photo: NDArray[np.float32]
    text: NDArray[np.float32]
    picture: NDArray[np.float16]  # the embeddings behind `photo`
    query: NDArray[np.float16]


def resized(picture: Image.Image) -> Image.Image:
    return picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR)


class Models:
    def __init__(self, precision: str) -> None:
        self._precision = precision
        self.features = Features(f"{PHOTO_MODEL} {SIGNALS} {precision}")

    def batch_sizes(self) -> tuple[int, int]:
        """The pairs, and the pictures, that are a few seconds of work."""
        if not self._runner.on_cpu:
            return 4096, 512
        return (256, 32) if self._precision in ("bfloat16", "int8") else (64, 8)

    def signals(self, cases: Sequence[Case]) -> Signals:
        counts = [len(case.queries) for case in cases]
        parts = (PHOTO_ALL, np.float32), (TEXT_ALL, np.float32), (_EMBEDDING, np.float16), (_EMBEDDING, np.float16)
        signals = Signals(*(np.full((sum(counts), width), np.nan, kind) for width, kind in parts))
        if has_image := [case for case in cases if case.image is not None]:
            rows = np.repeat([case.image is not None for case in cases], counts)
            signals.photo[rows], signals.picture[rows], signals.query[rows] = self._look(has_image)
        if has_text := [case for case in cases if case.fields]:
            signals.text[np.repeat([bool(case.fields) for case in cases], counts)] = self._read(has_text)
        return signals

    def prompts(self, case: Case) -> dict[str, str]:
        """What each model reads for the case's first query."""
        read = {} if case.image is None else {"Photo model": case.queries[0].lower()}
        if case.fields:
            pair = overlap.text_pairs([case])[:1]
            read["Text model"] = self._tokenizer.decode(*self._tokenizer(pair))
            if english := self._english(pair):
                read["English model"] = self._english_tokenizer.decode(english[0])
        return read

    def _look(self, cases: list[Case]) -> tuple[NDArray[np.float32], ...]:
        seen = [resized(case.image) for case in cases if case.image]
        asked = [query for case in cases for query in case.queries]
        pictures = self._embedded(seen, lambda lacking: self._photo_model.embed_pictures(lacking))
        queries = self._embedded(asked, lambda lacking: self._photo_model.embed_queries(lacking))
        pictures = np.repeat(pictures, [len(case.queries) for case in cases], axis=0)
        terms = queries * pictures
        cosine = 10 * terms.sum(axis=1)
        return np.column_stack([cosine, cosine.clip(0) ** 2, 100 * terms]), pictures, queries

    def _embedded(self, things: list[Thing], embed: Callable[[list[Thing]], Any]) -> NDArray[np.float32]:
        """New ones are rounded as they are kept, so that a label does not depend on the cache."""
        rows = self.features.of(things, lambda lacking: (row.tobytes() for row in embed(lacking).half().numpy()))
        return np.frombuffer(b"".join(rows), np.float16).reshape(len(rows), -1).astype(np.float32)

    def _read(self, cases: list[Case]) -> NDArray[np.float32]:
        pairs = overlap.text_pairs(cases)
        logits, states = (part.numpy() for part in self._text_model.read(self._tokenizer(pairs)))
        # An English model gives a second opinion on the title, but only where it can read both that and the query.
        difference = np.zeros_like(logits)
        if english := self._english(pairs):
            rows, tokens = list(english), list(english.values())
            difference[rows] = self._english_model.read(tokens)[0].numpy() * _ENGLISH_SCALE - logits[rows]
        return np.column_stack([logits / 4, difference / 4, overlap.overlaps(cases), 10 * states])

    def _english(self, pairs: list[tuple[str, list[str]]]) -> dict[int, Tokens]:
        knows = cache(self._english_tokenizer.knows)
        rows = [row for row, (query, texts) in enumerate(pairs) if knows(query) and knows(texts[0])]
        return dict(
            zip(rows, self._english_tokenizer([(pairs[row][0], pairs[row][1][:1]) for row in rows]), strict=True)
        )

    @cached_property
    def _runner(self) -> "Runner":
        from relgauge.judges.default.encoder import Runner

        return Runner(self._precision)

    @cached_property
    def _tokenizer(self) -> PairTokenizer:
        return PairTokenizer(locate(*TEXT_MODEL))

    @cached_property
    def _english_tokenizer(self) -> PairTokenizer:
        return PairTokenizer(locate(*ENGLISH_MODEL))

    @cached_property
    def _text_model(self) -> "TextModel":
        from relgauge.judges.default.text_model import TextModel

        return TextModel(locate(*TEXT_MODEL), self._runner)

    @cached_property
    def _english_model(self) -> "TextModel":
        from relgauge.judges.default.text_model import TextModel

        return TextModel(locate(*ENGLISH_MODEL), self._runner)

    @cached_property
    def _photo_model(self) -> "PhotoModel":
        from relgauge.judges.default.photo_model import PhotoModel

        return PhotoModel(locate(*PHOTO_MODEL), self._runner)
