"""Recognises a "no image" placeholder: one picture that many unrelated items share.

A label must not depend on which pairs a budget asks for first. So the evidence is never the images checked so far. It
is the catalogue's rows for all the run's items, and a fixed random sample of their images.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from relgauge.images.checker import ImageChecker
from relgauge.images.fetching import ImageProblem, is_url

# How many different titles must share a picture. A photo needs more, since people post one photo under many captions.
TITLES_FOR_A_GRAPHIC, TITLES_FOR_A_PHOTO = 5, 30
SAMPLE = 1000  # images that are compared by content, to find copies of a placeholder under other names
FIRST_SAMPLE = 64  # for URLs: the rest of the sample is downloaded only when these show that a picture has copies
_MAX_TITLES = 300
# Letters only, since variants often differ by a number. Chinese, Japanese and Thai have no spaces between words.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[^\W\d_\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+")


class PlaceholderDetector:
    def __init__(self, items: pl.DataFrame, checker: ImageChecker) -> None:
        """`items` holds the catalogue's rows for all the run's items. `checker` already expects their images."""
        self._items, self._checker = items, checker
        rows = (
            items.select("item_id", "image").with_row_index().drop_nulls("image").sort("item_id", maintain_order=True)
        )
        self._rows = rows.unique(["item_id", "image"], keep="first", maintain_order=True)
        shared = self._rows.group_by("image").agg("index").filter(pl.col("index").list.len() >= TITLES_FOR_A_GRAPHIC)
        self._rows_sharing: dict[str, list[int]] = dict(shared.iter_rows())
        self._first_sample_size = FIRST_SAMPLE if any(map(is_url, checker.sample(SAMPLE))) else SAMPLE
        self._by_reference: dict[str, bool] = {}
        self._by_content: dict[str, bool] = {}

    def is_placeholder(self, reference: str, digest: str) -> bool:
        if rows := self._rows_sharing.pop(reference, None):
            self._by_reference[reference] = self._is_shared_by_unrelated(rows, reference, digest)
        if self._by_reference.get(reference):
            return True
        if self._first_sample.get(digest, [reference]) == [reference]:  # no sign of a copy under another name
            return False
        if digest not in self._by_content:
            rows = [row for copy in self._whole_sample[digest] for row in self._sampled_rows[copy]]
            self._by_content[digest] = self._is_shared_by_unrelated(rows, reference, digest)
        return self._by_content[digest]

    @cached_property
    def _first_sample(self) -> dict[str, list[str]]:
        return self._references_by_digest(self._first_sample_size)

    @cached_property
    def _whole_sample(self) -> dict[str, list[str]]:
        return self._references_by_digest(SAMPLE)

    @cached_property
    def _sampled_rows(self) -> dict[str, list[int]]:
        sampled = self._rows.filter(pl.col("image").is_in(self._checker.sample(SAMPLE)))
        return dict(sampled.group_by("image").agg("index").iter_rows())

    def _references_by_digest(self, sample_size: int) -> dict[str, list[str]]:
        references, copies = self._checker.sample(sample_size), defaultdict(list)
        for reference, status in zip(references, self._checker.check(references), strict=True):
            if status.digest:
                copies[status.digest].append(reference)
        return copies

    def _is_shared_by_unrelated(self, rows: list[int], reference: str, digest: str) -> bool:
        if len(rows) < TITLES_FOR_A_GRAPHIC:
            return False
        spread = rows[:: -(-len(rows) // _MAX_TITLES)]
        count = count_unrelated([self._titles[row] for row in spread])
        return count >= TITLES_FOR_A_PHOTO or (count >= TITLES_FOR_A_GRAPHIC and self._is_graphic(reference, digest))

    @cached_property
    def _titles(self) -> pl.Series:
        """Each row's first text field, which is its title if it has one."""
        texts = self._items.drop("item_id", "market", "image", strict=False)
        firsts = (pl.col(name).list.first() if kind == pl.List else pl.col(name) for name, kind in texts.schema.items())
        return self._items.with_columns(first=pl.coalesce(*firsts, pl.lit("")))["first"]

    def _is_graphic(self, reference: str, digest: str) -> bool:
        """Whether a few flat colours fill nearly all of the picture, as in an icon or a line of text."""
        try:
            pixels = np.asarray(self._checker.images.picture(reference, digest, 128)) >> 4
        except ImageProblem:
            return False  # the item will be reported as unreadable
        counts = np.bincount(pixels.reshape(-1, 3) @ np.array([256, 16, 1]))
        return bool(np.sort(counts)[-4:].sum() >= 0.85 * counts.sum())


def count_unrelated(titles: Sequence[str]) -> int:
    """The number of different titles, or 0 if they are variants of one product.

    Variants have a common core: a third or more of their words each occur in two thirds of the titles.
    """
    distinct = {frozenset(_WORD.findall(title[:300].casefold())) for title in titles} - {frozenset()}
    occurrences = Counter(word for words in distinct for word in words)
    in_core = sum(count for count in occurrences.values() if 3 * count >= 2 * len(distinct))
    return 0 if 3 * in_core >= occurrences.total() else len(distinct)
