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

from relgauge.common.background import ahead
from relgauge.common.errors import InputError
from relgauge.common.numbers import duration
from relgauge.common.progress import Progress
from relgauge.common.text import Fields, tell
from relgauge.images.fetching import ImageProblem
from relgauge.images.loader import Images
from relgauge.judges.batches import Batch, batches
from relgauge.judges.protocol import Case, Judge, JudgeSpec
from relgauge.judges.store import LabelStore
from relgauge.labelling.catalogue import Catalogue
from relgauge.labelling.questions import Questions, Rows
from relgauge.models.devices import has_cuda
from relgauge.tables.source import Source

CHANCES = ["p1", "p2", "p3", "p4", "p5"]
_ROWS_AT_ONCE = 20_000
_PAIRS_FOR_A_RATE = 20
_PAIRS_TO_ANNOUNCE = 100


class _Work(NamedTuple):
    case: Case | ImageProblem
    questions: list[int]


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
        items, item_rows = self._catalogue.locate(pairs)
        questions = Questions(items, item_rows, pairs["query"].cast(pl.String))
        # The last row is for the pairs that cannot be asked.
        chances = np.full((len(questions) + 1, 5), np.nan, np.float32)
        for start in range(0, len(questions), _ROWS_AT_ONCE):
            keys = questions.keys(slice(start, start + _ROWS_AT_ONCE))
            chances[start : start + len(keys)] = self._store.get(keys)
        lacking = np.isnan(chances[:, 0])
        unreadable = self._judge_all(questions, np.flatnonzero(lacking[:-1]), chances)

        asked = np.full(pairs.height, len(questions))
        asked[questions.askable] = questions.of_pair
        del questions
        grades = pl.DataFrame(
            {name: pl.Series(chances[asked, place]).fill_nan(None) for place, name in enumerate(CHANCES)}
        )
        labelled = grades["p1"].is_not_null()
        failures = pl.Series(asked[~labelled]).replace_strict(
            unreadable, default="the judge gave no grade", return_dtype=pl.String
        )
        problems = items["problem"].gather(item_rows[~labelled]).fill_null(failures)
        expected = sum(pl.col(name).cast(pl.Float64) * at for at, name in enumerate(CHANCES)) + pl.lit(1)
        scores, stretch = grades.select(score=expected.clip(1, 5))["score"], self.spec.stretch
        labels = stretch.label(scores.fill_null(1).to_numpy()) if stretch else chances.argmax(axis=1)[asked] + 1
        return pairs.with_columns(
            pl.when(labelled).then(pl.Series(labels)).alias("label"),
            scores,
            *grades,
            problem=problems.gather(pl.select(pl.when(~labelled).then((~labelled).cum_sum() - 1)).to_series()),
            image_gone=items["gone"].gather(item_rows) & labelled,
            new=labelled & pl.Series(lacking[asked]),
        )

    def take_one_of(self, pairs: pl.DataFrame, *, with_headers: bool) -> None:
        """For judging one of `pairs` alone: refuse the headers that judging them all would, and allow a lost image."""
        self._catalogue.counts_gone = False
        if with_headers:
            self._catalogue.check_headers(pairs["item_id"])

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
            return self._case(json.loads(row["fields"]), row["image"], row["digest"], [row["query"]])
        except ImageProblem as problem:
            raise InputError(f"the item {row['item_id']!r} cannot be judged: {problem}") from None

    def judge(self) -> Judge:
        if self._judge is None:
            self._judge = self.spec.load()
        return self._judge

    def _judge_all(self, questions: Questions, lacking: Rows, chances: NDArray[np.float32]) -> dict[int, str]:
        """Fill in `chances`, and return the problem of each question whose image cannot be decoded."""
        if len(lacking) > _PAIRS_TO_ANNOUNCE:
            rate = self.rate()
            wait = f"about {duration(len(lacking) / rate)}" if rate else "the first few will show how long that takes"
            tell(f"{len(questions):,} labels are needed, and {len(lacking):,} of them are new: {wait}.")
        unreadable: dict[int, str] = {}
        waiting: deque[int] = deque()

        def readable(works: Iterator[_Work]) -> Iterator[Case]:
            for case, numbers in works:
                if isinstance(case, ImageProblem):
                    unreadable.update(dict.fromkeys(numbers, str(case)))
                else:
                    waiting.extend(numbers)
                    yield case

        with closing(self._prepare(questions, lacking)) as works:
            cases = readable(works)
            if (first := next(cases, None)) is None:
                return unreadable
            judge = self.judge()
            started = time.monotonic()
            planned = (
                Batch(np.array([waiting.popleft() for case in batch for _ in case.queries]), batch)
                for batch in batches(chain([first], cases), judge.batch_pairs, getattr(judge, "batch_pictures", None))
            )
            one_by_one = ((batch.rows, judge.grade(batch.cases)) for batch in planned)
            with closing(Progress("Judging", len(lacking), "pair")) as progress:
                for rows, graded in judge.grade_all(planned) if hasattr(judge, "grade_all") else one_by_one:
                    chances[rows] = self._store.put(questions.keys(rows), graded)
                    progress.advance(len(rows))
                    self._timed_pairs += len(rows)
        self._timed_seconds += time.monotonic() - started
        usual = getattr(judge, "at_usual_speed", lambda: True)()
        if usual and self._timed_pairs >= _PAIRS_FOR_A_RATE and self._timed_seconds > 0:
            self._store.put_rate(self._timed_pairs / self._timed_seconds)
        return unreadable

    def _prepare(self, questions: Questions, lacking: Rows) -> Generator[_Work, None, None]:
        def prepare(item: tuple) -> _Work:
            fields, image, digest, queries, numbers = item
            try:
                return _Work(self._case(fields, image, digest, queries), numbers)
            except ImageProblem as problem:
                return _Work(problem, numbers)

        items = chain.from_iterable(
            zip(
                json.loads(f"[{rows['fields'].str.join(',').item()}]"),
                rows["image"],
                rows["digest"],
                *asked,
                strict=True,
            )
            for rows, *asked in questions.by_item(lacking)
        )
        if not questions.has_pictures:
            yield from map(prepare, items)
        else:
            # A GPU's next batch must be decoded whole while it reads this one.
            threads, distance = (16, 256) if has_cuda() else (4, 64)
            with closing(ahead(prepare, items, threads=threads, distance=distance)) as works:
                yield from works

    def _case(self, fields: Fields, image: str, digest: str | None, queries: list[str]) -> Case:
        picture = self._images.picture(image, digest, self.spec.image_size or 0) if digest else None
        return Case(fields, picture, queries)
