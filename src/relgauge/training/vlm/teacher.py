"""Distillation for a small VLM: SigLIP 2 grades practice pairs, the training pictures under other training queries.

SigLIP 2 matches pictures to words better than a few thousand labels can teach, and it errs in other places than the
VLM does. Its grades are fitted to the training labels. It sees no item text, so it grades only items that have none.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.linalg import inv
from sklearn.preprocessing import normalize

from relgauge.common.files import replacing
from relgauge.common.progress import Progress
from relgauge.common.text import tell
from relgauge.judges.batches import batches
from relgauge.judges.default.encoder import Runner
from relgauge.judges.default.mean_embeddings import MeanEmbeddings
from relgauge.judges.default.models import PHOTO_MODEL, SIDE
from relgauge.judges.default.photo_model import PhotoModel
from relgauge.judges.default.signals import resized
from relgauge.models.weights import locate
from relgauge.stats.ordinal import Ordinal, fit_ordinal
from relgauge.training.examples import Examples

PAIRS_TO_TEACH = range(200, 10_000)  # with fewer its own fit is loose, and with more the labels suffice
PRACTICE_A_LABEL = 3  # in each epoch
_LEAST_GAIN = 0.15  # of the labels' entropy; under it, they are about something that SigLIP does not see


def teachable(examples: Examples) -> Examples | None:
    pictures_alone = examples.where((pl.col("fields") == "{}") & pl.col("digest").is_not_null())
    return pictures_alone if len(examples) < PAIRS_TO_TEACH.stop and len(pictures_alone) in PAIRS_TO_TEACH else None


def write_practice(examples: Examples, epochs: int, seed: int, precision: str, file: Path) -> None:
    model, pictures = PhotoModel(locate(*PHOTO_MODEL), Runner(precision)), []
    queries = examples.table["query"].unique().sort().to_list()
    with closing(Progress("Teacher", len(examples), "pair")) as progress:
        for cases in batches(examples.cases(SIDE), PAIRS_TO_TEACH.stop, 32):
            pictures.append(model.embed_pictures([resized(case.image) for case in cases if case.image]).numpy())
            progress.advance(sum(len(case.queries) for case in cases))
    table = practice(examples, np.vstack(pictures), queries, model.embed_queries(queries).numpy(), epochs, seed)
    with replacing(file) as draft:
        table.write_parquet(draft)


def with_practice(examples: Examples, file: Path) -> Examples:
    """A practice pair has the `epoch` that it is for, and a labelled pair has none."""
    table = pl.concat([examples.table, pl.read_parquet(file.read_bytes())], how="diagonal_relaxed")
    return replace(examples, table=table.sort("key", maintain_order=True))


def practice(
    examples: Examples, pictures: NDArray, queries: Sequence[str], words: NDArray, epochs: int, seed: int
) -> pl.DataFrame:
    """`pictures` has a row for each item, and `words` one for each of `queries`."""
    items, numbers = examples.table.partition_by("key"), {query: number for number, query in enumerate(queries)}
    labelled = [[numbers[query] for query in item["query"]] for item in items]
    means = MeanEmbeddings.of(pictures, words)
    centred_pictures, centred_words = means.centred(pictures, words)

    def signals(picture: int, asked: NDArray | list[int]) -> NDArray:
        cosine = 10 * words @ pictures[picture]
        described = normalize([np.exp(4 * cosine) @ centred_words])[
            0
        ]  # the picture, in the words of the queries like it
        own, shared = cosine[asked], means.signals(pictures[picture, None], words[asked])
        return np.column_stack([own, own.clip(0) ** 2, shared, centred_words[asked] @ described])

    inputs = np.vstack([signals(number, asked) for number, asked in enumerate(labelled)])
    chances, shares = _head(inputs, examples).chances(inputs), examples.targets.mean(axis=0)
    loss, entropy = -(examples.targets * np.log(chances)).sum(axis=1).mean(), -np.log(shares**shares).sum()
    parts = [examples.table.clear().with_columns(epoch=pl.lit(None, pl.Int64))]
    if loss > (1 - _LEAST_GAIN) * entropy:
        tell("SigLIP 2 explains too little of these labels to teach, so the VLM learns from the labels alone.")
        return parts[0]
    residuals = _Residuals(
        centred_pictures, centred_words, labelled, (examples.targets - chances) @ np.linspace(0, 3, examples.levels)
    )
    head = _head(np.column_stack([inputs, residuals.leave_one_out]), examples)
    random, each = np.random.default_rng(seed), max(1, round(PRACTICE_A_LABEL * len(examples) / len(items)))
    for number, (item, asked) in enumerate(zip(items, labelled, strict=True)):
        others = np.delete(np.arange(len(queries)), asked)
        if count := min(each * epochs, len(others)):
            # The n-th most alike query has odds of about 1 / n, since most of the others are too easy.
            others, odds = others[np.argsort(-(words @ pictures[number])[others])], 1 / np.arange(2, len(others) + 2)
            drawn = random.permutation(random.choice(others, count, replace=False, p=odds / odds.sum()))
            targets = head.chances(np.column_stack([signals(number, drawn), residuals.expected(number, drawn)]))
            parts.append(
                item[[0] * count].with_columns(
                    query=pl.Series([queries[number] for number in drawn]),
                    target=pl.Series(targets.astype(np.float32)),
                    epoch=pl.Series(np.arange(count) % epochs, dtype=pl.Int64),
                )
            )
    return pl.concat(parts)


class _Residuals:
    """A Gaussian process over SigLIP's errors, which are similar for similar pictures under similar queries."""

    def __init__(self, pictures: NDArray, words: NDArray, labelled: list[list[int]], residuals: NDArray) -> None:
        self._pictures, self._words = pictures, words
        self._seen, self._asked = (
            np.repeat(np.arange(len(labelled)), list(map(len, labelled))),
            np.concatenate(labelled),
        )
        both = np.hstack([self._pictures[self._seen], self._words[self._asked]]).astype(np.float32)
        kernel = self._kernel(both @ both.T)
        kernel.flat[:: len(both) + 1] += 1  # a label's own noise
        inverse = inv(kernel.T, overwrite_a=True)
        self._weights = inverse @ residuals.astype(np.float32)
        self.leave_one_out = residuals - self._weights / inverse.diagonal()

    def expected(self, picture: int, queries: NDArray) -> NDArray:
        cosines = (self._words[queries] @ self._words.T)[:, self._asked]
        return self._kernel(cosines + (self._pictures @ self._pictures[picture])[self._seen]) @ self._weights

    @staticmethod
    def _kernel(two_cosines: NDArray) -> NDArray:
        """In place."""
        two_cosines -= 2
        two_cosines *= 2
        return np.exp(two_cosines, out=two_cosines)


def _head(inputs: NDArray, examples: Examples) -> Ordinal:
    return fit_ordinal(inputs, examples.targets, np.ones(inputs.shape[1]))
