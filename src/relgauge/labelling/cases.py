"""Turns `Questions` into the `Case`s that a judge reads, and decodes their pictures in the background."""

import json
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import chain
from typing import Any

import numpy as np

from relgauge.common.background import ahead
from relgauge.common.text import Fields
from relgauge.images.fetching import ImageProblem
from relgauge.images.loader import ImageReference, Images
from relgauge.judges.batches import Batch, batches
from relgauge.judges.protocol import Case, Judge, JudgeSpec
from relgauge.labelling.questions import Questions, Rows
from relgauge.models.devices import device_type

NumberedCase = tuple[Case, list[int]]  # with the number of each query's question


class CaseLoader:
    """A question whose image cannot be decoded is left out, and its problem is put into `unreadable`."""

    def __init__(self, spec: JudgeSpec, images: Images, judge: Callable[[], Judge]) -> None:
        self._spec, self._images, self._judge = spec, images, judge

    def case(self, fields: Fields, image: str, digest: str | None, queries: list[str]) -> Case:
        load: Any = ImageReference if self._images.decodes_on_workers else self._images.picture
        return Case(fields, load(image, digest, self._spec.image_size or 0) if digest else None, queries)

    def batches(self, questions: Questions, wanted: Rows, unreadable: dict[int, str]) -> Generator[Batch]:
        """The wanted questions, in batches of the judge's size. The judge is loaded only if there is a batch."""
        waiting: deque[int] = deque()

        def without_numbers(cases: Iterator[NumberedCase]) -> Iterator[Case]:
            for case, numbers in cases:
                waiting.extend(numbers)
                yield case

        with closing(self.cases(questions, wanted, unreadable)) as cases:
            if first := next(cases, None):
                judge = self._judge()
                limits = judge.batch_pairs, getattr(judge, "batch_pictures", None)
                for batch in batches(without_numbers(chain([first], cases)), *limits):
                    yield Batch(np.array([waiting.popleft() for case in batch for _ in case.queries]), batch)

    def cases(self, questions: Questions, wanted: Rows, unreadable: dict[int, str]) -> Generator[NumberedCase]:
        """One case for each item, with all of its wanted queries."""

        def prepare(item: tuple) -> NumberedCase | None:
            fields, image, digest, queries, numbers = item
            try:
                return self.case(fields, image, digest, queries), numbers
            except ImageProblem as problem:
                unreadable.update(dict.fromkeys(numbers, str(problem)))
                return None

        items = chain.from_iterable(
            zip(
                json.loads(f"[{rows['fields'].str.join(',').item()}]"),
                rows["image"],
                rows["digest"],
                *asked,
                strict=True,
            )
            for rows, *asked in questions.by_item(wanted)
        )
        if self._images.decodes_on_workers or not (questions.has_pictures and len(wanted)):
            yield from filter(None, map(prepare, items))
        else:
            # Prefetch enough to decode a GPU's whole next batch while it works on this one.
            threads, distance = (4, 64) if device_type() == "cpu" else (16, 256)
            with closing(ahead(prepare, items, threads=threads, distance=distance)) as prepared:
                yield from filter(None, prepared)
