"""Which rater labels which pair next. Pairs go out in order, since `correct` uses an audit only up to its first gap."""

import math
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import chain, count

import polars as pl

from relgauge.auditing.answers import Answer, AnswerLog, answers_table
from relgauge.auditing.raters import Agreement, rater_agreement
from relgauge.common.errors import InputError

HOLD_SECONDS = 90  # a rater who is idle for this long loses their reserved pairs to the others
_RESERVED = 2  # the pair on the screen, and the next one, which is preloaded
_LONGEST_NAME = 60


@dataclass(frozen=True)
class Rater:
    name: str
    device: str  # a random id that the browser keeps, which tells apart two people who give the same name


@dataclass(frozen=True)
class Overlap:
    share: float = 0.0  # of the pairs
    raters: int = 2  # how many label each of those pairs

    def raters_for(self, position: int) -> int:
        """The shared pairs are evenly spaced, starting with the first."""
        return self.raters if math.ceil((position + 1) * self.share) > math.ceil(position * self.share) else 1


@dataclass(frozen=True)
class Progress:
    pairs: int
    answered: int
    skipped: int  # answered pairs that no one has labelled
    awaiting_overlap: int  # answered pairs that still need another rater
    raters: dict[str, int]  # each one's number of labels


@dataclass(frozen=True)
class Assignment:
    """The state of one rater's page."""

    rater: str
    next_pairs: list[str]
    last: Answer | None  # pair, query and label of the answer that an undo would take back
    own_skips: int
    progress: Progress


class NameInUse(Exception):
    """Another browser uses this name. The page asks whether that is the same person."""

    def __init__(self, name: str, answers: int, suggestion: str) -> None:
        self.details = {"name": name, "answers": answers, "suggestion": suggestion}


class AssignmentQueue:
    """Thread-safe. Every request can be repeated without harm, so a page can retry one whose reply it lost."""

    def __init__(
        self,
        log: AnswerLog,
        pairs: pl.DataFrame,
        overlap: Overlap = Overlap(),
        in_sheet: Collection[str] = (),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`pairs` are in the order in which to label them. Those `in_sheet` were answered in the audit's sheet."""
        self._log, self._in_sheet, self._clock = log, Counter(in_sheet), clock
        self._pairs = {row["pair"]: row for row in pairs.iter_rows(named=True)}
        self._wanted = {pair: overlap.raters_for(position) for position, pair in enumerate(self._pairs)}
        self._devices = {name: answer.get("device") for (_, name), answer in log.current.items()}
        self._reserved: dict[str, tuple[list[str], float]] = {}
        self._reopened: dict[str, set[str]] = defaultdict(set)
        self._lock = threading.Lock()

    def join(self, rater: Rater, *, take_over: bool = False) -> Assignment:
        """With `take_over`, the name moves to this browser, and the one that had it is asked for a name again."""
        with self._lock:
            return self._assign(self._identify(rater, take_over))

    def answer(self, rater: Rater, pair: str, label: int | None) -> Assignment:
        """None is a skip."""
        scale = self._log.scale
        if label is not None and (type(label) is not int or not scale.low <= label <= scale.high):
            raise InputError(f"a label is a whole number from {scale.low:g} to {scale.high:g}")
        with self._lock:
            name = self._identify(rater)
            self._log.record(self._row(pair) | {"rater": name, "device": rater.device, "label": label})
            self._reopened[name].discard(pair)
            return self._assign(name)

    def undo(self, rater: Rater, pair: str) -> Assignment:
        """Takes back the rater's answer for this pair, if there is one, and shows the pair again."""
        with self._lock:
            name, row = self._identify(rater), self._row(pair)
            if (pair, name) in self._log.current:
                self._log.record(row | {"rater": name, "label": None, "undo": True})
            return self._assign(name, pair)

    def reopen_skips(self, rater: Rater) -> Assignment:
        """Offers this rater's skips again. Each stays a skip until it gets another answer."""
        with self._lock:
            name = self._identify(rater)
            self._reopened[name] = self._own_skips(name, self._counts()[1])
            return self._assign(name)

    def progress(self) -> Progress:
        with self._lock:
            return self._progress(*self._counts())

    def agreement(self) -> Agreement | None:
        with self._lock:
            return rater_agreement(answers_table(self._log.current.values(), "pair", "rater", "label"), self._log.scale)

    def _row(self, pair: str) -> Answer:
        if pair not in self._pairs:
            raise InputError("that pair is not among those to label")
        return self._pairs[pair]

    def _identify(self, rater: Rater, take_over: bool = False) -> str:
        """The rater's name as it was first spelled: "sam" and "Sam" are one name."""
        if not (rater.name.strip() and rater.name.isprintable() and len(rater.name) <= _LONGEST_NAME):
            raise InputError(f"a rater's name takes 1 to {_LONGEST_NAME} printable characters")
        known = {name.casefold(): name for name in self._devices}
        name = rater.name if rater.name in self._devices else known.get(rater.name.casefold(), rater.name)
        if self._devices.get(name, rater.device) != rater.device and not take_over:
            numbered = (f"{name[: _LONGEST_NAME - 6]} ({number})" for number in count(2))
            answers = sum(own == name for _, own in self._log.current)
            raise NameInUse(name, answers, next(free for free in numbered if free.casefold() not in known))
        self._devices[name] = rater.device
        return name

    def _assign(self, name: str, *first: str) -> Assignment:
        answers, labels = self._counts()
        pairs = list(first)
        for pair in self._open_pairs(name, answers, labels):
            pairs += [] if pair in pairs else [pair]
            if len(pairs) == _RESERVED:
                break
        self._reserved[name] = pairs, self._clock()
        newest_first = reversed(self._log.current.items())
        own = (answer for (pair, rater), answer in newest_first if rater == name and pair in self._pairs)
        last = next(({key: answer.get(key) for key in ("pair", "query", "label")} for answer in own), None)
        skips = self._own_skips(name, labels) - self._reopened[name]
        return Assignment(name, pairs, last, len(skips), self._progress(answers, labels))

    def _open_pairs(self, name: str, answers: Counter[str], labels: Counter[str]) -> Iterator[str]:
        """Free pairs first, then those that others skipped, and at the very end those that others have reserved."""
        now, current, wanted = self._clock(), self._log.current, self._wanted
        active = (own for rater, (own, seen) in self._reserved.items() if rater != name and now - seen < HOLD_SECONDS)
        reserved = Counter(chain.from_iterable(active))
        for taken in (answers + reserved, labels + reserved, answers):
            for pair in self._pairs:
                if taken[pair] < wanted[pair] and ((pair, name) not in current or pair in self._reopened[name]):
                    yield pair

    def _counts(self) -> tuple[Counter[str], Counter[str]]:
        """Each pair's number of answers, and how many of those are labels and not skips."""
        given = [(pair, answer["label"]) for (pair, _), answer in self._log.current.items() if pair in self._pairs]
        answers, labels = Counter(pair for pair, _ in given), Counter(pair for pair, on in given if on is not None)
        return answers + self._in_sheet, labels + self._in_sheet

    def _own_skips(self, name: str, labels: Counter[str]) -> set[str]:
        skips = (key for key, answer in self._log.current.items() if answer["label"] is None)
        return {pair for pair, rater in skips if rater == name and labels[pair] < self._wanted.get(pair, 0)}

    def _progress(self, answers: Counter[str], labels: Counter[str]) -> Progress:
        raters = Counter(rater for (_, rater), answer in self._log.current.items() if answer["label"] is not None)
        awaiting = sum(given < self._wanted[pair] for pair, given in answers.items())
        return Progress(len(self._pairs), len(answers), len(answers) - len(labels), awaiting, dict(raters))
