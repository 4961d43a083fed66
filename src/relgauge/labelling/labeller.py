"""Labels for query-item pairs: read from the store where it has them, and asked of the judge where it does not."""

import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from relgauge.common.errors import InputError
from relgauge.common.numbers import duration
from relgauge.common.progress import Progress, quiet_progress
from relgauge.common.text import tell
from relgauge.images.fetching import ImageProblem, is_url
from relgauge.images.loader import Images
from relgauge.judges.protocol import Case, Judge, JudgeSpec
from relgauge.judges.store import LabelStore
from relgauge.judges.usage import Price, TokenUsage
from relgauge.labelling.cases import CaseLoader
from relgauge.labelling.catalogue import Catalogue
from relgauge.labelling.dry_run import DryRun, Workload, estimate
from relgauge.labelling.loading import JudgeLoader
from relgauge.labelling.questions import Questions, Rows
from relgauge.labelling.table import grade_columns
from relgauge.tables.labels import JUDGE_ERROR
from relgauge.tables.source import Source

SLOW_SECONDS = 300
_ROWS_AT_ONCE = 20_000
_MIN_TIMED_PAIRS = 20
_MIN_TIMED_SECONDS = 5
_PAIRS_TO_ANNOUNCE = 100
_PAIRS_TO_PROBE = 32
_ITEMS_IN_A_SAMPLE = 64
_LARGE_CATALOGUE_BYTES = 20_000_000  # a smaller one is read too fast for loading the model meanwhile to help
_FIRST_SENTENCE = re.compile(r".{20,}?[.!?](?= [A-Z])")


class Labeller:
    """One judge over one catalogue. The model is loaded at most once, and only if a label is not stored.

    `in_process` says that the judge is one of ours and runs in this process. It may then be loaded on another thread,
    and timed by a dry run.
    """

    def __init__(
        self,
        spec: JudgeSpec,
        items: Source,
        *,
        columns: Sequence[str] = (),
        headers: Sequence[str] = (),
        price: Price | None = None,
        in_process: bool = False,
    ) -> None:
        self.spec, self._price, self._in_process = spec, price, in_process
        self.advice_if_slow: str | None = None  # printed once, if a call will take over SLOW_SECONDS
        self._images = (spec.open_images or Images)(headers)
        self._store = LabelStore(spec)
        self._catalogue = Catalogue(items, columns, self._images if spec.image_size else None, self._store)
        self._loader = JudgeLoader(spec)
        self._may_preload, self._knows_all_pairs = in_process, False
        self._is_large = isinstance(items, str | os.PathLike) and _size(items) > _LARGE_CATALOGUE_BYTES
        self._cases = CaseLoader(spec, self._images, self._loader.get)
        self._timed_pairs, self._timed_seconds = 0, 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._images.close()
        self._store.close()
        if error is not KeyboardInterrupt:
            self._loader.finish()

    def expect(self, pairs: pl.DataFrame) -> None:
        """Name every pair that later calls may ask for, so that the catalogue's file is parsed only once."""
        self._catalogue.expect(pairs["item_id"])
        self._knows_all_pairs = True

    def label(self, pairs: pl.DataFrame, *, quiet: bool = False) -> pl.DataFrame:
        """The pairs, in order, with the `grade_columns` (or nulls and a problem), image_gone and new."""
        with quiet_progress(quiet):
            if self._may_preload and pairs.height:
                self._may_preload = False
                self._preload_if_needed(pairs)
            items, item_rows, questions = self._questions(pairs)
            probabilities = self._stored(questions)
            missing = np.isnan(probabilities[:, 0])
            if not quiet:
                self._announce(len(questions), int(missing[:-1].sum()))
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
        if (judge_error := self.judge_error(pairs)) is not None:
            grades = grades.with_columns(pl.lit(judge_error).alias(JUDGE_ERROR))
        return pairs.with_columns(
            *grades,
            problem=problems.gather(pl.select(pl.when(~labelled).then((~labelled).cum_sum() - 1)).to_series()),
            image_gone=items["gone"].gather(item_rows) & labelled,
            new=labelled & pl.Series(missing[question_of_pair]),
        )

    def judge_error(self, pairs: pl.DataFrame) -> float | None:
        """The systematic error to allow for on such pairs, where the judge is known to need less than the default."""
        if self.spec.judge_error is None or pairs.is_empty():
            return None
        with quiet_progress(True):
            sample = self._catalogue.describe(pairs.gather_every(-(-pairs.height // _ITEMS_IN_A_SAMPLE)))
        rows = sample.filter(pl.col("problem").is_null()).select("fields", "query").rows()
        if sample["digest"].count() or not rows:
            return None
        return self.spec.judge_error([Case(json.loads(fields), None, [query]) for fields, query in rows])

    def reasons(self, pairs: pl.DataFrame, *, ask: bool = True) -> pl.Series:
        """The judge's reason for each pair's stored label. With `ask`, it is asked for those that are not stored."""
        if not (ask or self._store.has_reasons()):
            return pl.repeat(None, pairs.height, dtype=pl.String, eager=True).alias("reason")
        questions = self._questions(pairs)[2]
        grades = self._stored_grades(questions)
        reasons = self._stored_reasons(questions, grades)
        missing = np.flatnonzero(reasons.is_null().to_numpy() & (grades > 0))
        if ask and len(missing):
            with closing(Progress("Asking for reasons", len(missing), "pair")) as progress:
                for rows, cases in self._cases.batches(questions, missing, {}):
                    judge: Any = self.judge()
                    given = judge.reasons(cases, grades[rows].tolist())
                    self._store.put_reasons(questions.keys(rows), grades[rows].tolist(), list(map(_sentence, given)))
                    progress.advance(len(rows))
            reasons = self._stored_reasons(questions, grades)
        return reasons.gather(_question_of_pair(questions))

    def dry_run(self, pairs: pl.DataFrame, *, extra_labels: int = 0, reasons: bool = False) -> DryRun:
        """Estimate the cost of labelling the pairs, plus `extra_labels` and, if asked, a reason for each pair."""
        questions = self._questions(pairs)[2]
        grades = self._stored_grades(questions)
        missing = np.flatnonzero(grades[:-1] == 0)
        with closing(self._cases.cases(questions, missing if len(missing) else np.arange(len(questions)), {})) as cases:
            sample = [case for case, _ in islice(cases, _ITEMS_IN_A_SAMPLE)]
        work = Workload(
            pairs=pairs.height,
            stored=len(questions) - len(missing),
            impossible=int((~questions.askable).sum()),
            new=len(missing) + extra_labels,
            reasons=self._stored_reasons(questions, grades)[:-1].null_count() if reasons else 0,
            sample=sample,
        )
        return estimate(self.spec, self.judge(), work, self.rate(), self._price, may_time=self._in_process)

    def usage(self) -> TokenUsage | None:
        """The tokens that a server judge has used so far. None for any other judge."""
        if self.spec.identity.get("kind") != "server" or not hasattr(judge := self.judge(), "usage"):
            return None
        used: TokenUsage = judge.usage()
        if self._price and used.input_tokens is not None:
            return replace(used, cost=self._price.of(used.input_tokens, used.output_tokens or 0))
        return used

    def expect_one_of(self, pairs: pl.DataFrame) -> None:
        """Prepare to judge just one of `pairs`. If its image is gone, it is judged on its text whatever the share."""
        self._catalogue.applies_gone_limit = False
        self.expect(pairs)

    def rate(self) -> float | None:
        """The judge's last measured speed on this machine, in pairs a second. None on a Ray cluster."""
        return None if self._images.decodes_on_workers else self._store.rate()

    def items_digest(self) -> str:
        return self._catalogue.digest()

    def case(self, pair: pl.DataFrame) -> Case:
        """What the judge is given for a table's first pair."""
        row = self._catalogue.describe(pair).row(0, named=True)
        try:
            if row["problem"]:
                raise ImageProblem(row["problem"])
            return self._cases.case(json.loads(row["fields"]), row["image"], row["digest"], [row["query"]])
        except ImageProblem as problem:
            raise InputError(f"the item {row['item_id']!r} cannot be judged: {problem}") from None

    def judge(self) -> Judge:
        return self._loader.get()

    def _preload_if_needed(self, pairs: pl.DataFrame) -> None:
        """Load the judge in the background while a large catalogue or the pictures are read, if it will be needed."""
        if self._is_large and self._store.holds_fewer_than((pairs.height + 1) // 2):
            self._loader.preload()
        elif self.spec.image_size and pairs.height > 2 * _PAIRS_TO_PROBE:
            if not self._knows_all_pairs:
                self.expect(pairs)
            items, _, first = self._questions(pairs.head(_PAIRS_TO_PROBE))
            if first.has_pictures and not self._stored_grades(first)[:-1].all():
                # Files are read quickly, and cached embeddings may spare the image model altogether.
                self._loader.preload(image_model=any(map(is_url, items["image"].drop_nulls())))

    def _questions(self, pairs: pl.DataFrame) -> tuple[pl.DataFrame, Rows, Questions]:
        items, item_rows = self._catalogue.locate(pairs)
        return items, item_rows, Questions(items, item_rows, pairs["query"].cast(pl.String))

    def _stored(self, questions: Questions) -> NDArray[np.float32]:
        """Each question's stored probabilities, or NaN. An extra last row of NaN is for pairs that cannot be judged."""
        probabilities = np.full((len(questions) + 1, 5), np.nan, np.float32)
        for rows in _chunks(len(questions)):
            probabilities[rows] = self._store.get(questions.keys(rows))
        return probabilities

    def _stored_grades(self, questions: Questions) -> Rows:
        """Each question's stored label, or 0 if it has none."""
        return grade_columns(self._stored(questions), self.spec.stretch)["label"].fill_null(0).to_numpy()

    def _stored_reasons(self, questions: Questions, grades: Rows) -> pl.Series:
        found = (self._store.reasons(questions.keys(rows), grades[rows].tolist()) for rows in _chunks(len(questions)))
        return pl.Series("reason", [*chain.from_iterable(found), None], pl.String)

    def _announce(self, needed: int, new: int) -> None:
        if new > _PAIRS_TO_ANNOUNCE:
            rate = self.rate()
            wait = f"about {duration(new / rate)}" if rate else "the first few will show how long that takes"
            tell(f"{needed:,} labels are needed, and {new:,} of them are new: {wait}.")
            self._advise(new / rate if rate else 0)

    def _judge_all(self, questions: Questions, missing: Rows, probabilities: NDArray[np.float32]) -> dict[int, str]:
        """Fill in `probabilities`, and return the problem of each question whose image cannot be decoded."""
        unreadable: dict[int, str] = {}
        with closing(self._cases.batches(questions, missing, unreadable)) as planned:
            if (first := next(planned, None)) is None:
                return unreadable
            judge, every, started, done = self.judge(), chain([first], planned), time.monotonic(), 0
            one_by_one = ((batch.rows, judge.grade(batch.cases)) for batch in every)
            with closing(Progress("Judging", len(missing), "pair")) as progress:
                for rows, graded in judge.grade_all(every) if hasattr(judge, "grade_all") else one_by_one:
                    probabilities[rows] = self._store.put(questions.keys(rows), graded)
                    done += len(rows)
                    progress.advance(len(rows))
                    if (elapsed := time.monotonic() - started) > _MIN_TIMED_SECONDS:
                        self._advise(elapsed * len(missing) / done)
        unreadable |= getattr(judge, "unreadable", {})
        self._timed_pairs += done
        self._timed_seconds += time.monotonic() - started
        usual = getattr(judge, "at_usual_speed", lambda: True)()
        if usual and self._timed_pairs >= _MIN_TIMED_PAIRS and self._timed_seconds > 0:
            self._store.put_rate(self._timed_pairs / self._timed_seconds)
        return unreadable

    def _advise(self, seconds: float) -> None:
        if self.advice_if_slow and seconds > SLOW_SECONDS:
            tell(self.advice_if_slow)
            self.advice_if_slow = None


def _size(file: str | os.PathLike[str]) -> int:
    try:
        return Path(file).stat().st_size
    except OSError, ValueError:  # a URL, a pattern or a mistake, which the catalogue's reader will report
        return 0


def _chunks(count: int) -> Iterator[slice]:
    return (slice(start, min(start + _ROWS_AT_ONCE, count)) for start in range(0, count, _ROWS_AT_ONCE))


def _question_of_pair(questions: Questions) -> Rows:
    numbers = np.full(len(questions.askable), len(questions))
    numbers[questions.askable] = questions.of_pair
    return numbers


def _sentence(text: str | None) -> str | None:
    """A reason's first sentence, on one line. It never starts with a sign that a spreadsheet takes for a formula."""
    line = re.sub(r"^(?:[1-5][.:)]? )?[\s=+@*-]*", "", " ".join((text or "").replace("**", "").split()))
    first = match[0] if (match := _FIRST_SENTENCE.match(line)) else line
    return (first if len(first) <= 300 else first[:297] + "...") if any(map(str.isalpha, first)) else None
