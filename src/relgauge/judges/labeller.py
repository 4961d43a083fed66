"""Pairs in, labels out: from the store where it has them, and from the judge where it does not."""

import json
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from relgauge.errors import InputError
from relgauge.judges.background import ahead
from relgauge.judges.batches import batches
from relgauge.judges.catalogue import Catalogue, hashed
from relgauge.judges.fetching import ImageProblem
from relgauge.judges.images import Images
from relgauge.judges.progress import Progress
from relgauge.judges.protocol import Case, Judge, JudgeSpec
from relgauge.judges.store import LabelStore
from relgauge.tables.source import Source

CHANCES = ["p1", "p2", "p3", "p4", "p5"]
_ROWS_AT_ONCE = 20_000
_PICTURES_AHEAD = 64
_PAIRS_FOR_A_RATE = 20


class _Work(NamedTuple):
    """A case, with its pairs' keys in the store and their rows in the table of probabilities."""

    case: Case
    keys: list[bytes]
    rows: list[int]


class Labeller:
    """One judge over one catalogue. The model is loaded at most once, and only for a pair that the store lacks."""

    def __init__(
        self, spec: JudgeSpec, items: Source, *, columns: Sequence[str] = (), headers: Sequence[str] = ()
    ) -> None:
        self.spec = spec
        self._images = Images(headers)
        self._store = LabelStore(spec)
        self._catalogue = Catalogue(items, columns, self._images if spec.image_size else None, self._store)
        self._judge: Judge | None = None
        self._timed_pairs, self._timed_seconds = 0, 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._images.close()
        self._store.close()

    def label(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """The pairs, in order, with label, score and p1 to p5 (or nulls and a problem), image_gone and new."""
        described, distinct, chances = self._look_up(pairs)
        lacking = np.isnan(chances[:, 0])
        unreadable = self._judge_all(distinct.filter(lacking), chances) if lacking.any() else {}
        labelled = ~np.isnan(chances[:, 0])
        grades = pl.DataFrame(chances, schema=CHANCES, orient="row").with_columns(
            label=pl.Series(chances.argmax(axis=1) + 1, dtype=pl.Int64),
            score=pl.Series(sum(chances[:, grade].astype(float) * grade for grade in range(5)) + 1.0).clip(1, 5),
            new=pl.Series(lacking),
            pair=distinct["pair"],
        )
        failure = pl.col("key").replace_strict(unreadable, default=None, return_dtype=pl.String) if unreadable else None
        found = described.join(grades.filter(labelled), on="pair", how="left", maintain_order="left").select(
            "label",
            "score",
            pl.col(CHANCES).cast(pl.Float64),
            problem=pl.when(pl.col("label").is_null()).then(
                pl.coalesce("problem", failure, pl.lit("the judge gave no grade"))
            ),
            image_gone=pl.col("gone") & pl.col("label").is_not_null(),
            new=pl.col("new").fill_null(False),
        )
        return pairs.with_columns(found)

    def pending(self, pairs: pl.DataFrame) -> int:
        """How many of the pairs the judge would have to grade."""
        return int(np.isnan(self._look_up(pairs)[2][:, 0]).sum())

    def rate(self) -> float | None:
        """Pairs a second when this judge last worked on this machine."""
        return self._store.rate()

    def items_digest(self) -> str:
        return self._catalogue.digest()

    def case(self, pair: pl.DataFrame) -> Case:
        """What the judge is given for a table's first pair."""
        row = self._catalogue.describe(pair).row(0, named=True)
        try:
            if row["problem"]:
                raise ImageProblem(row["problem"])
            return self._case(row["fields"], row["image"], row["digest"], [row["query"]])
        except ImageProblem as problem:
            raise InputError(f"the item {row['item_id']!r} cannot be judged: {problem}") from None

    def judge(self) -> Judge:
        if self._judge is None:
            self._judge = self.spec.load()
        return self._judge

    def _look_up(self, pairs: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, NDArray[np.float32]]:
        described = self._catalogue.describe(pairs)
        queries = described.select(pl.col("query").unique())
        queries = queries.with_columns(asked=hashed(queries["query"]))
        described = described.join(queries, on="query", maintain_order="left").with_columns(
            pair=pl.col("key") + pl.col("asked")
        )
        # In the keys' order an item's pairs lie together, the store is read and written in one sweep, and a run that
        # resumes makes the batches that the killed one would have made.
        distinct = described.drop_nulls("pair").unique("pair").sort("pair").with_row_index("row")
        chances = np.empty((distinct.height, 5), np.float32)
        for start in range(0, distinct.height, _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            chances[some] = self._store.get(distinct["pair"][some].to_list())
        return described, distinct, chances

    def _judge_all(self, lacking: pl.DataFrame, chances: NDArray[np.float32]) -> dict[bytes, str]:
        """Fill in `chances`, and return the problem of each item whose image cannot be decoded."""
        unreadable: dict[bytes, str] = {}
        with closing(self._prepare(lacking, unreadable)) as works:
            if (first := next(works, None)) is None:
                return unreadable
            judge = self.judge()
            started = time.monotonic()
            waiting: deque[tuple[bytes, int]] = deque()

            def cases() -> Iterator[Case]:
                for work in chain([first], works):
                    waiting.extend(zip(work.keys, work.rows, strict=True))
                    yield work.case

            with closing(Progress("Judging", lacking.height, "pair")) as progress:
                for batch in batches(cases(), judge.batch_pairs, getattr(judge, "batch_pictures", None)):
                    keys, rows = zip(*(waiting.popleft() for case in batch for _ in case.queries), strict=True)
                    chances[list(rows)] = self._store.put(keys, judge.grade(batch))
                    progress.advance(len(keys))
                    self._timed_pairs += len(keys)
        self._timed_seconds += time.monotonic() - started
        if self._timed_pairs >= _PAIRS_FOR_A_RATE and self._timed_seconds > 0:
            self._store.put_rate(self._timed_pairs / self._timed_seconds)
        return unreadable

    def _prepare(self, lacking: pl.DataFrame, unreadable: dict[bytes, str]) -> Generator[_Work, None, None]:
        def prepare(item: tuple) -> _Work | None:
            key, fields, image, digest, queries, keys, rows = item
            try:
                return _Work(self._case(fields, image, digest, queries), keys, rows)
            except ImageProblem as problem:
                unreadable[key] = str(problem)
                return None

        items = chain.from_iterable(
            part.group_by("key", maintain_order=True)
            .agg(pl.col("fields", "image", "digest").first(), "query", "pair", "row")
            .iter_rows()
            for part in lacking.iter_slices(_ROWS_AT_ONCE)
        )
        if lacking["digest"].is_null().all():
            yield from filter(None, map(prepare, items))
        else:
            with closing(ahead(prepare, items, threads=4, distance=_PICTURES_AHEAD)) as works:
                yield from filter(None, works)

    def _case(self, fields: str, image: str, digest: str | None, queries: list[str]) -> Case:
        picture = self._images.picture(image, digest, self.spec.image_size or 0) if digest else None
        return Case(json.loads(fields), picture, queries)


def require_labels(labels: pl.DataFrame) -> None:
    """A table from `Labeller.label` with almost no label means the wrong files, not a few missing labels."""
    problems = count_problems(labels)
    if problems and sum(problems.values()) >= 0.99 * labels.height:
        problem = next(iter(problems))
        example = labels.filter(pl.col("problem") == problem)["item_id"][0]
        raise InputError(
            f"{sum(problems.values()):,} of the {labels.height:,} pairs cannot be judged. For {problems[problem]:,} of "
            f"them, such as the item {example!r}, {problem}. Check the items table and its images, then run again"
        )


def count_problems(labels: pl.DataFrame) -> dict[str, int]:
    """Each problem with its number of pairs, the commonest first."""
    counts = labels["problem"].drop_nulls().value_counts()
    return dict(counts.sort("count", "problem", descending=[True, False]).iter_rows())
