"""The interface that every judge implements. Nothing here imports torch or a table library."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from relgauge.common.text import Fields
from relgauge.judges.stretch import Stretch

if TYPE_CHECKING:
    from PIL.Image import Image

    from relgauge.images.loader import Images

# For `reasons`: the user's turn that follows the grading prompt and the grade.
REASON_QUESTION = "Now answer in words, not with a digit: in one short sentence, why did you give that grade?"


@dataclass(frozen=True)
class Case:
    """One item, with every query to grade it under, so that a judge reads the item once."""

    fields: Fields
    image: "Image | None"  # RGB and upright
    queries: Sequence[str]


class Judge(Protocol):
    """Optional members, which the labeller uses if they exist:

    - `batch_pictures`: the most pictures in one batch, for a judge whose pictures cost far more than its pairs.
    - `grade_all(batches)`: grades several `Batch`es concurrently, and yields each one's result when it is ready.
    - `unreadable`: after `grade_all`, the problem of each row whose image it could not decode.
    - `load_image_model()`: for a judge that loads its models lazily. It is called while the pictures download.
    - `at_usual_speed()`: false while a cache makes the judge unusually fast, so that this speed is not recorded.
    - `reasons(cases, grades)`: for each query, a sentence that explains the grade it was given, or None.
    - `usage()`: the `TokenUsage` so far.
    """

    batch_pairs: int
    """How many pairs to give `grade` at once. Aim at a few seconds of work, since a killed run loses one batch."""

    def grade(self, cases: Sequence[Case]) -> NDArray[np.float32]:
        """The probabilities of grades 1 to 5: one row a query, in the cases' order. A row of NaN is no label."""
        ...

    def explain(self, case: Case) -> tuple[str, "Image | None"]:
        """The exact text and picture that the model is given for the case's first query."""
        ...


@dataclass(frozen=True)
class JudgeSpec:
    """A judge before it is loaded: enough to find its stored labels without importing torch."""

    name: str
    identity: Mapping[str, Any]  # everything that changes a label, as JSON values
    load: Callable[[], Judge] = field(repr=False)
    image_size: int | None = None  # the most pixels a side that the judge needs; None if it looks at no picture
    stretch: Stretch | None = None  # with none, the label is the likeliest grade
    gives_reasons: bool = False  # whether the judge has `reasons`
    judge_error: Callable[[Sequence[Case]], float | None] | None = field(default=None, repr=False)
    """Given a sample of items that have no picture, the systematic error to allow for, if it is not the default."""
    open_images: "Callable[[Sequence[str]], Images] | None" = field(default=None, repr=False)  # only for `--ray`

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.identity, sort_keys=True).encode()).hexdigest()
