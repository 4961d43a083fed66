"""The models' outputs for each pair, which the heads turn into grades. Each model is loaded on first use."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from relgauge.judges import overlap
from relgauge.judges.default.models import ENGLISH_MODEL, PHOTO_MODEL, PRODUCT_MODEL, SIDE, TEXT_MODEL
from relgauge.judges.default.routing import product_shares
from relgauge.judges.default.tokens import PairTokenizer, ProductTokenizer, Tokens
from relgauge.judges.protocol import Case
from relgauge.models.devices import device_type
from relgauge.models.feature_cache import Features, Thing
from relgauge.models.weights import locate

if TYPE_CHECKING:
    from relgauge.judges.default.encoder import Runner
    from relgauge.judges.default.photo_model import PhotoModel
    from relgauge.judges.default.text_model import TextModel

# Each model's signals start with a FEW strong ones, and go on with its embedding. A head may read only the first n.
_EMBEDDING, _STATE = 768, 384
PHOTO_FEW, PHOTO_ALL = 2, 2 + _EMBEDDING
TEXT_FEW, TEXT_ALL = 2 + overlap.WIDTH, 2 + overlap.WIDTH + _STATE
PRODUCT_FEW, PRODUCT_ALL = 2 + overlap.WIDTH, 2 + overlap.WIDTH + _STATE
_ENGLISH_SCALE = 0.75  # its logits spread wider than the multilingual model's
_UNRELATED_LOGIT = -11  # the product model saturates just below this, so a head needs a steeper slope there

TextPair = tuple[str, list[str]]  # a query, and its item's fields


class Signals(NamedTuple):
    """One row a pair. A model's row is all zeros where that model did not read the pair."""

    has_image: NDArray[np.bool_]
    has_text: NDArray[np.bool_]
    product_share: NDArray[np.float32]  # the weight of `product` in the grade of the text; the rest goes to `text`
    photo: NDArray[np.float32]
    text: NDArray[np.float32]
    product: NDArray[np.float32]
    picture: NDArray[np.float16]  # the embeddings behind `photo`
    query: NDArray[np.float16]


def resized(picture: Image.Image) -> Image.Image:
    return picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR)


class Models:
    def __init__(self, precision: str, adapter: Path | None) -> None:
        """`adapter` is the product model's. With none, the general text models read all text."""
        self._precision = precision
        self._runner = cache(self._new_runner)
        self._embeddings = Features(f"{PHOTO_MODEL} 1 {precision}")
        self._multilingual, self._english = (
            _CrossEncoder(model, PairTokenizer, precision, self._runner) for model in (TEXT_MODEL, ENGLISH_MODEL)
        )
        self._product = (
            _CrossEncoder(PRODUCT_MODEL, ProductTokenizer, precision, self._runner, adapter) if adapter else None
        )

    def batch_sizes(self) -> tuple[int, int]:
        """The pairs, and the pictures, that are a few seconds of work."""
        if device_type() != "cpu":
            return 4096, 512
        return (256, 32) if self._precision in ("bfloat16", "int8") else (128, 8)

    def load_image_model(self) -> None:
        _ = self._photo_model

    def mostly_computed(self) -> bool:
        """False if the feature cache has saved much of the work so far."""
        readers = filter(None, [self._multilingual, self._product])
        return all(cached.mostly_computed() for cached in (self._embeddings, *(model.outputs for model in readers)))

    def signals(self, cases: Sequence[Case]) -> Signals:
        counts = [len(case.queries) for case in cases]
        has_image = np.repeat([case.image is not None for case in cases], counts)
        has_text = np.repeat([bool(case.fields) for case in cases], counts)
        photo, text, product = (np.zeros((sum(counts), n), np.float32) for n in (PHOTO_ALL, TEXT_ALL, PRODUCT_ALL))
        picture, query = np.zeros((2, sum(counts), _EMBEDDING), np.float16)
        if has_image.any():
            photo[has_image], picture[has_image], query[has_image] = self._photo_signals(cases)
        share = np.zeros(sum(counts), np.float32)
        if with_text := [case for case in cases if case.fields]:
            share[has_text] = self._product_shares(with_text)
            text[has_text], product[has_text] = self._text_signals(with_text, share[has_text])
        return Signals(has_image, has_text, share, photo, text, product, picture, query)

    def prompts(self, case: Case) -> dict[str, str]:
        """What each model reads for the case's first query."""
        read = {} if case.image is None else {"Photo model": case.queries[0].lower()}
        if case.fields:
            pair, share = overlap.text_pairs([case])[0], self._product_shares([case])[0]
            if self._product and share > 0:
                read["Product model"] = self._product.prompt(pair)
            if share < 1:
                read["Text model"] = self._multilingual.prompt(pair)
                if self._is_english([pair])[0]:
                    read["English model"] = self._english.prompt((pair[0], pair[1][:1]))
        return read

    def _photo_signals(self, cases: Sequence[Case]) -> tuple[NDArray[np.float32], ...]:
        images, asked = zip(*((resized(case.image), case.queries) for case in cases if case.image), strict=True)
        pictures = self._embedded(images, lambda new: self._photo_model.embed_pictures(new))
        queries = self._embedded([q for some in asked for q in some], lambda new: self._photo_model.embed_queries(new))
        pictures = np.repeat(pictures, list(map(len, asked)), axis=0)
        terms = queries * pictures
        cosine = 10 * terms.sum(axis=1)
        return np.column_stack([cosine, cosine.clip(0) ** 2, 100 * terms]), pictures, queries

    def _embedded(self, things: Sequence[Thing], embed: Callable[[list[Thing]], Any]) -> NDArray[np.float32]:
        """New embeddings are rounded as cached ones are, so that a label does not depend on the cache."""
        rows = self._embeddings.of(things, lambda new: (row.tobytes() for row in embed(new).half().numpy()))
        return np.frombuffer(b"".join(rows), np.float16).reshape(len(rows), -1).astype(np.float32)

    def _product_shares(self, cases: Sequence[Case]) -> NDArray[np.float32]:
        return product_shares(cases) if self._product else np.zeros(sum(len(case.queries) for case in cases), "f4")

    def _text_signals(self, cases: Sequence[Case], share: NDArray[np.float32]) -> tuple[NDArray[np.float32], ...]:
        pairs, overlaps = overlap.text_pairs(cases), overlap.overlaps(cases)
        text, product = (np.zeros((len(pairs), width), np.float32) for width in (TEXT_ALL, PRODUCT_ALL))
        if (rows := share < 1).any():
            general = list(compress(pairs, rows))
            logits, states = self._multilingual.read(general)
            second_opinion = self._second_opinion(general, logits)
            text[rows] = np.column_stack([logits / 4, second_opinion / 4, overlaps[rows], 10 * states])
        if self._product and (rows := share > 0).any():
            logits, states = self._product.read(list(compress(pairs, rows)))
            unrelated = np.minimum(logits - _UNRELATED_LOGIT, 0)
            product[rows] = np.column_stack([logits / 4, unrelated, overlaps[rows], 10 * states])
        return text, product

    def _second_opinion(self, pairs: list[TextPair], logits: NDArray[np.float32]) -> NDArray[np.float32]:
        """How far the English model's logit for the first field is from these, or 0 where it cannot read the pair."""
        difference = np.zeros_like(logits)
        if (rows := self._is_english(pairs)).any():
            titles = [(query, texts[:1]) for query, texts in compress(pairs, rows)]
            difference[rows] = self._english.read(titles)[0] * _ENGLISH_SCALE - logits[rows]
        return difference

    def _is_english(self, pairs: list[TextPair]) -> NDArray[np.bool_]:
        knows = cache(self._english.tokenizer.knows)
        return np.array([knows(query) and knows(texts[0]) for query, texts in pairs])

    def _new_runner(self) -> "Runner":
        from relgauge.judges.default.encoder import Runner

        return Runner(self._precision)

    @cached_property
    def _photo_model(self) -> "PhotoModel":
        from relgauge.judges.default.photo_model import PhotoModel

        return PhotoModel(locate(*PHOTO_MODEL), self._runner())


class _CrossEncoder:
    """A text model whose outputs are cached on disk, so that refitting a head never runs it again on a pair."""

    def __init__(
        self,
        model: tuple[str, str],
        tokenizer: type[PairTokenizer],
        precision: str,
        runner: Callable[[], "Runner"],
        adapter: Path | None = None,
    ) -> None:
        self._name, self._tokenizer, self._runner, self._adapter = model, tokenizer, runner, adapter
        self.outputs = Features(f"{model} {adapter and hashlib.sha256(adapter.read_bytes()).hexdigest()} {precision}")

    def read(self, pairs: Sequence[TextPair]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Each pair's logit, and the pooled state that it comes from."""
        sequences = self.tokenizer(pairs)
        keys = list(map(str, sequences))
        by_key: dict[str, Tokens] = dict(zip(keys, sequences, strict=True))

        def compute(new: list[str]) -> list[bytes]:
            return [row.tobytes() for row in np.column_stack(self._model.read([by_key[key] for key in new]))]

        rows = np.frombuffer(b"".join(self.outputs.of(keys, compute)), np.float32).reshape(len(pairs), -1)
        return rows[:, 0], rows[:, 1:]

    def prompt(self, pair: TextPair) -> str:
        return self.tokenizer.decode(*self.tokenizer([pair]))

    @cached_property
    def tokenizer(self) -> PairTokenizer:
        return self._tokenizer(locate(*self._name))

    @cached_property
    def _model(self) -> "TextModel":
        from relgauge.judges.default.encoder import Weights
        from relgauge.judges.default.text_model import TextModel

        return TextModel(Weights(locate(*self._name), self._runner(), self._adapter), self._runner())
