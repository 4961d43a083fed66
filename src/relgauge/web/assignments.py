"""Who labels which pair next. `correct` can use an audit only up to its first gap, so pairs go out in order."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import polars as pl

from relgauge.auditing.answers import JOURNAL, LABELS, Answer, append_answer, copy_labels, standing_answers
from relgauge.common.errors import InputError
from relgauge.common.text import tell

HOLD_SECONDS = 90  # after this long without a word from a rater, their pairs go to the others
_IN_HAND = 2  # the pair on the screen, and the one that loads behind it
_LONGEST_NAME = 60


@dataclass(frozen=True)
class Progress:
    pairs: int
    answered: int
    skipped: int  # those of the answered that no one has labelled
    raters: dict[str, int]  # each one's labels


@dataclass(frozen=True)
class Assignment:
    """What one rater's page needs to go on."""

    hand: list[str]
    last: Answer | None  # pair, query and label of the answer that an undo would take back
    own_skips: int
    progress: Progress


class AssignmentQueue:
    """Safe to call from many threads. An answer is in the journal before anything else knows of it."""

    def __init__(
        self,
        folder: Path,
        pairs: pl.DataFrame,
        in_sheet: Collection[str] = (),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`pairs` are the audit's, in order, and `in_sheet` those that were answered in the spreadsheet."""
        self._folder, self._in_sheet, self._clock = folder, set(in_sheet), clock
        self._pairs = {row["pair"]: row for row in pairs.iter_rows(named=True)}
        self._standing = standing_answers(folder / JOURNAL)
        self._hands: dict[str, tuple[list[str], float]] = {}
        self._reopened: dict[str, set[str]] = defaultdict(set)
        self._lock = threading.Lock()
        self._copy()

    def turn(self, rater: str) -> Assignment:
        with self._lock:
            return self._deal(_checked(rater))

    def answer(self, rater: str, pair: str, label: int | None) -> Assignment:
        """None is a skip."""
        if label is not None and (type(label) is not int or label not in LABELS):
            raise InputError("a label is a whole number from 1 to 5")
        with self._lock:
            self._record(_checked(rater), pair, label=label)
            return self._deal(rater)

    def undo(self, rater: str, pair: str) -> Assignment:
        with self._lock:
            self._record(_checked(rater), pair, label=None, undo=True)
            return self._deal(rater, pair)

    def reopen_skips(self, rater: str) -> Assignment:
        """Deal this rater's skips again. Each stands until it has another answer."""
        with self._lock:
            self._reopened[_checked(rater)] = self._skipped()
            return self._deal(rater)

    def progress(self) -> Progress:
        with self._lock:
            return self._progress()

    def _record(self, rater: str, pair: str, **verdict: int | None) -> None:
        if pair not in self._pairs:
            raise InputError("that pair is not in this audit")
        answer = self._pairs[pair] | {"rater": rater} | verdict
        append_answer(self._folder / JOURNAL, answer)
        self._standing.pop((pair, rater), None)
        if not answer.get("undo"):
            self._standing[pair, rater] = answer
        self._reopened[rater].discard(pair)
        self._copy()

    def _copy(self) -> None:
        try:
            copy_labels(self._folder, self._standing.values())
        except OSError as error:  # such as a spreadsheet that holds the file open
            tell(f"The answers are safe in {JOURNAL}, but their table could not be updated: {error}")

    def _deal(self, rater: str, *first: str) -> Assignment:
        """Free pairs first, then those that others skipped, and at the very end those that others hold."""
        now, answered, skipped = self._clock(), self._answered(), self._skipped()
        holders = (hand for name, (hand, seen) in self._hands.items() if name != rater and now - seen < HOLD_SECONDS)
        held = set(chain.from_iterable(holders))
        fresh = {pair for pair in skipped if (pair, rater) not in self._standing or pair in self._reopened[rater]}
        wanted = chain(
            (pair for pair in self._pairs if pair not in answered and pair not in held),
            (pair for pair in self._pairs if pair in fresh and pair not in held),
            (pair for pair in self._pairs if pair not in answered and pair in held),
        )
        hand = list(islice(chain(first, (pair for pair in wanted if pair not in first)), _IN_HAND))
        self._hands[rater] = hand, now
        own = (
            answer for (pair, name), answer in reversed(self._standing.items()) if name == rater and pair in self._pairs
        )
        last = next(({name: answer.get(name) for name in ("pair", "query", "label")} for answer in own), None)
        return Assignment(hand, last, len(skipped - fresh), self._progress())

    def _answered(self) -> set[str]:
        return self._in_sheet | {pair for pair, _ in self._standing if pair in self._pairs}

    def _skipped(self) -> set[str]:
        labelled = {pair for (pair, _), answer in self._standing.items() if answer["label"] is not None}
        return self._answered() - labelled - self._in_sheet

    def _progress(self) -> Progress:
        raters = Counter(rater for (_, rater), answer in self._standing.items() if answer["label"] is not None)
        return Progress(len(self._pairs), len(self._answered()), len(self._skipped()), dict(raters))


def _checked(rater: str) -> str:
    if not (rater.strip() and rater.isprintable() and len(rater) <= _LONGEST_NAME):
        raise InputError(f"a rater's name takes 1 to {_LONGEST_NAME} printable characters")
    return rater
