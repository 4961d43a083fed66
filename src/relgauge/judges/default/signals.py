"""What the two models say of each pair. Each is loaded, and downloaded, only when a pair needs it."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from relgauge.judges import overlap
from relgauge.judges.default.embeddings import Embeddings
from relgauge.judges.default.models import PHOTO_MODEL, SIDE, SIGNALS, TEXT_MODEL
from relgauge.judges.protocol import Case
from relgauge.judges.weights import locate

if TYPE_CHECKING:
    from relgauge.judges.default.encoder import Runner
    from relgauge.judges.default.photo_model import PhotoModel
    from relgauge.judges.default.text_model import PairTokenizer, TextModel

# Each half's signals start with a few that say much, and go on with many that say little. A head reads the first n.
PHOTO_FEW, PHOTO_ALL = 2, 2 + 768
TEXT_FEW, TEXT_ALL = 1 + overlap.WIDTH, 1 + overlap.WIDTH + 384


class Signals(NamedTuple):
    """One row a pair, of NaN where its item has no picture, or no text."""

    photo: NDArray[np.float32]
    text: NDArray[np.float32]


def as_seen(picture: Image.Image) -> Image.Image:
    return picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR)


class Models:
    def __init__(self, precision: str) -> None:
        self._precision = precision
        self._embeddings = Embeddings(f"{PHOTO_MODEL} {SIGNALS} {precision}")

    def batch_sizes(self) -> tuple[int, int]:
        """The pairs, and the pictures, that are a few seconds of work."""
        if not self._runner.on_cpu:
            return 4096, 512
        return (256, 32) if self._precision == "bfloat16" else (64, 8)

    def signals(self, cases: Sequence[Case]) -> Signals:
        counts = [len(case.queries) for case in cases]
        signals = Signals(*(np.full((sum(counts), width), np.nan, np.float32) for width in (PHOTO_ALL, TEXT_ALL)))
        if pictured := [case for case in cases if case.image is not None]:
            signals.photo[np.repeat([case.image is not None for case in cases], counts)] = self._look(pictured)
        if worded := [case for case in cases if case.fields]:
            signals.text[np.repeat([bool(case.fields) for case in cases], counts)] = self._read(worded)
        return signals

    def _look(self, cases: list[Case]) -> NDArray[np.float32]:
        pictures = self._embeddings.of(
            [as_seen(case.image) for case in cases if case.image],
            lambda picture: b"picture" + picture.tobytes(),
            lambda lacking: self._photo_model.embed_pictures(lacking).numpy(),
        )
        queries = self._embeddings.of(
            [query for case in cases for query in case.queries],
            lambda query: b"query" + query.encode(),
            lambda lacking: self._photo_model.embed_queries(lacking).numpy(),
        )
        terms = queries * np.repeat(pictures, [len(case.queries) for case in cases], axis=0)
        likeness = 10 * terms.sum(axis=1)
        return np.column_stack([likeness, likeness.clip(0) ** 2, 100 * terms])

    def _read(self, cases: list[Case]) -> NDArray[np.float32]:
        logits, states = self._text_model.read(self.tokenizer(cases))
        return np.column_stack([logits.numpy() / 4, overlap.overlaps(cases), states.numpy()])

    @cached_property
    def _runner(self) -> "Runner":
        from relgauge.judges.default.encoder import Runner

        return Runner(self._precision)

    @cached_property
    def tokenizer(self) -> "PairTokenizer":
        from relgauge.judges.default.text_model import PairTokenizer

        return PairTokenizer(locate(*TEXT_MODEL))

    @cached_property
    def _text_model(self) -> "TextModel":
        from relgauge.judges.default.text_model import TextModel

        return TextModel(locate(*TEXT_MODEL), self._runner)

    @cached_property
    def _photo_model(self) -> "PhotoModel":
        from relgauge.judges.default.photo_model import PhotoModel

        return PhotoModel(locate(*PHOTO_MODEL), self._runner)
