"""Labels for query-item pairs: read from the store where it has them, and asked of the judge where it does not."""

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
from relgauge.labelling.table import grade_columns
from relgauge.models.devices import has_cuda
from relgauge.tables.source import Source

_ROWS_AT_ONCE = 20_000
_PAIRS_FOR_A_RATE = 20
_PAIRS_TO_ANNOUNCE = 100


class _Prepared(NamedTuple):
    case: Case | ImageProblem
    questions: list[int]


class Labeller:
    """One judge over one catalogue. The model is loaded at most once, and only if a label is not stored."""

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
        """The pairs, in order, with the `grade_columns` (or nulls and a problem), image_gone and new."""
        items, item_rows = self._catalogue.locate(pairs)
        questions = Questions(items, item_rows, pairs["query"].cast(pl.String))
        probabilities = self._stored(questions)
        missing = np.isnan(probabilities[:, 0])
        unreadable = self._judge_all(questions, np.flatnonzero(missing[:-1]), probabilities)

        question_of_pair = _question_of_pair(questions)
        del questions  # at scale, as large as the result
        grades = grade_columns(probabilities[question_of_pair], self.spec.stretch)
        labelled = grades["label"].is_not_null()
        failed = np.flatnonzero(~labelled)
        failures = pl.Series(question_of_pair[failed]).replace_strict(
            unreadable, default="the judge gave no grade", return_dtype=pl.String
        )
        problems = items["problem"].gather(item_rows[failed]).fill_null(failures)
        return pairs.with_columns(
            *grades,
            problem=problems.gather(pl.select(pl.when(~labelled).then((~labelled).cum_sum() - 1)).to_series()),
            image_gone=items["gone"].gather(item_rows) & labelled,
            new=labelled & pl.Series(missing[question_of_pair]),
        )

    def allow_single_pair(self, pairs: pl.DataFrame, *, check_headers: bool) -> None:
        """Prepare to judge just one of `pairs`.

        One missing image is then no sign of a wrong address. Headers are still checked against all the pairs' hosts.
        """
        self._catalogue.counts_gone = False
        if check_headers:
            self._catalogue.check_headers(pairs["item_id"])

    def rate(self) -> float | None:
        """Pairs a second when this judge last ran on this machine."""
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

    def _stored(self, questions: Questions) -> NDArray[np.float32]:
        """Each question's stored probabilities, or NaN. One more row of NaN serves the pairs that cannot be asked."""
        probabilities = np.full((len(questions) + 1, 5), np.nan, np.float32)
        for start in range(0, len(questions), _ROWS_AT_ONCE):
            keys = questions.keys(slice(start, start + _ROWS_AT_ONCE))
            probabilities[start : start + len(keys)] = self._store.get(keys)
        return probabilities

    def _judge_all(self, questions: Questions, missing: Rows, probabilities: NDArray[np.float32]) -> dict[int, str]:
        """Fill in `probabilities`, and return the problem of each question whose image cannot be decoded."""
        if len(missing) > _PAIRS_TO_ANNOUNCE:
            rate = self.rate()
            wait = f"about {duration(len(missing) / rate)}" if rate else "the first few will show how long that takes"
            tell(f"{len(questions):,} labels are needed, and {len(missing):,} of them are new: {wait}.")
        unreadable: dict[int, str] = {}
        waiting: deque[int] = deque()

        def readable(prepared_items: Iterator[_Prepared]) -> Iterator[Case]:
            for case, numbers in prepared_items:
                if isinstance(case, ImageProblem):
                    unreadable.update(dict.fromkeys(numbers, str(case)))
                else:
                    waiting.extend(numbers)
                    yield case

        with closing(self._prepare(questions, missing)) as prepared_items:
            cases = readable(prepared_items)
            if (first := next(cases, None)) is None:
                return unreadable
            judge = self.judge()
            started = time.monotonic()
            planned = (
                Batch(np.array([waiting.popleft() for case in batch for _ in case.queries]), batch)
                for batch in batches(chain([first], cases), judge.batch_pairs, getattr(judge, "batch_pictures", None))
            )
            one_by_one = ((batch.rows, judge.grade(batch.cases)) for batch in planned)
            with closing(Progress("Judging", len(missing), "pair")) as progress:
                for rows, graded in judge.grade_all(planned) if hasattr(judge, "grade_all") else one_by_one:
                    probabilities[rows] = self._store.put(questions.keys(rows), graded)
                    progress.advance(len(rows))
                    self._timed_pairs += len(rows)
        self._timed_seconds += time.monotonic() - started
        usual = getattr(judge, "at_usual_speed", lambda: True)()
        if usual and self._timed_pairs >= _PAIRS_FOR_A_RATE and self._timed_seconds > 0:
            self._store.put_rate(self._timed_pairs / self._timed_seconds)
        return unreadable

    def _prepare(self, questions: Questions, missing: Rows) -> Generator[_Prepared, None, None]:
        def prepare(item: tuple) -> _Prepared:
            fields, image, digest, queries, numbers = item
            try:
                return _Prepared(self._case(fields, image, digest, queries), numbers)
            except ImageProblem as problem:
                return _Prepared(problem, numbers)

        items = chain.from_iterable(
            zip(
                json.loads(f"[{rows['fields'].str.join(',').item()}]"),
                rows["image"],
                rows["digest"],
                *asked,
                strict=True,
            )
            for rows, *asked in questions.by_item(missing)
        )
        if not questions.has_pictures:
            yield from map(prepare, items)
        else:
            # A GPU's next batch must be decoded whole while it reads this one.
            threads, distance = (16, 256) if has_cuda() else (4, 64)
            with closing(ahead(prepare, items, threads=threads, distance=distance)) as prepared_items:
                yield from prepared_items

    def _case(self, fields: Fields, image: str, digest: str | None, queries: list[str]) -> Case:
        picture = self._images.picture(image, digest, self.spec.image_size or 0) if digest else None
        return Case(fields, picture, queries)


def _question_of_pair(questions: Questions) -> Rows:
    numbers = np.full(len(questions.askable), len(questions))
    numbers[questions.askable] = questions.of_pair
    return numbers
