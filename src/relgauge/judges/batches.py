"""Split cases into batches with a bounded number of pairs and pictures."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from relgauge.judges.protocol import Case

Graded = tuple[NDArray[np.integer], NDArray[np.float32]]  # rows, and their probabilities


class Batch(NamedTuple):
    rows: NDArray[np.integer]  # where its pairs' labels belong
    cases: Sequence[Case]


def batches(cases: Iterable[Case], max_pairs: int, max_pictures: int | None = None) -> Iterator[list[Case]]:
    """The pairs keep their order. An item is split across batches only if it alone has more than `max_pairs`."""
    batch: list[Case] = []
    pairs = pictures = 0
    for case in cases:
        for start in range(0, len(case.queries), max_pairs):
            part = (
                case
                if len(case.queries) <= max_pairs
                else replace(case, queries=case.queries[start : start + max_pairs])
            )
            if pairs + len(part.queries) > max_pairs or pictures == max_pictures:
                yield batch
                batch, pairs, pictures = [], 0, 0
            batch.append(part)
            pairs += len(part.queries)
            pictures += part.image is not None
    if batch:
        yield batch
