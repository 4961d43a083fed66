"""Cases in batches of a bounded cost."""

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


def batches(cases: Iterable[Case], most_pairs: int, most_pictures: int | None = None) -> Iterator[list[Case]]:
    """The pairs keep their order. An item is divided only if it alone has too many."""
    batch: list[Case] = []
    pairs = pictures = 0
    for case in cases:
        for start in range(0, len(case.queries), most_pairs):
            part = (
                case
                if len(case.queries) <= most_pairs
                else replace(case, queries=case.queries[start : start + most_pairs])
            )
            if pairs + len(part.queries) > most_pairs or pictures == most_pictures:
                yield batch
                batch, pairs, pictures = [], 0, 0
            batch.append(part)
            pairs += len(part.queries)
            pictures += part.image is not None
    if batch:
        yield batch
