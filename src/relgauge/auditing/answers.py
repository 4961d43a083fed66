"""Grades that people give in the browser: an append-only journal, and a copy of it as a table of labels.

A line is {"format", "pair", "query", ["query_id"], ["market"], "item_id", "rater", "label", "scale", "time"}. A null
label is a skip. A line with "undo": true takes back that rater's answer for the pair. A rater's last line for a pair
counts. Format 1 has no scale, and is on 1 to 5.
"""

import hashlib
import json
import os
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from relgauge.analysis.run import Run
from relgauge.analysis.run_folder import run_lock
from relgauge.common.errors import InputError
from relgauge.common.text import tell
from relgauge.tables.labels import GRADES, Scale
from relgauge.tables.output import Output

FORMAT = 2
JOURNAL = "answers.jsonl"
TABLE = "human.csv"

Answer = dict[str, Any]


@dataclass(frozen=True)
class AnswerFiles:
    journal: Path
    table: Path
    lock: AbstractContextManager[Any] = field(default_factory=nullcontext)  # held while writing
    marker: str | None = None  # a column that is true in every row of the table

    @classmethod
    def of_audit(cls, folder: Path) -> AnswerFiles:
        return cls(folder / JOURNAL, folder / TABLE, run_lock(folder))

    @classmethod
    def of_overrides(cls, folder: Path) -> AnswerFiles:
        """Grades set in the explorer. The marker makes every command but `train` refuse the table."""
        return cls(folder / "overrides.jsonl", folder / "overrides.csv", run_lock(folder), "set_in_explorer")

    @classmethod
    def beside(cls, table: Path) -> AnswerFiles:
        return cls(table.with_name(f"{table.name}.{JOURNAL}"), table)


class AnswerLog:
    """Not thread-safe. `current` holds the answers that count, by pair and rater, oldest first."""

    def __init__(self, files: AnswerFiles, scale: Scale) -> None:
        self.files, self.scale = files, scale
        self.current = current_answers(files.journal)
        if self.current:  # a crash may have left the table behind the journal
            with files.lock:
                self._update_table()

    def record(self, answer: Answer) -> None:
        """The answer is synced to disk before this returns."""
        answer = answer | {"scale": str(self.scale)}
        with self.files.lock:
            _append(self.files.journal, answer)
            _apply(self.current, answer)
            self._update_table()

    def _update_table(self) -> None:
        labels, output = self._labels(), Output(self.files.table, "annotate")
        try:
            if labels.height or output.writer() == output.command:
                output.write_table(labels)
        except OSError as error:  # such as a spreadsheet that holds the file open
            tell(f"The answers are safe in {self.files.journal}, but their table could not be updated: {error}")

    def _labels(self) -> pl.DataFrame:
        labels = answers_table(self.current.values(), "query", "market", "item_id", "label", "rater")
        labels = labels.drop_nulls("label").with_columns(self.scale.from_grades(pl.col("label")).round(6))
        if (labels["label"] == labels["label"].round()).all():
            labels = labels.cast({"label": pl.Int64})
        if words := self.scale.words:
            labels = labels.with_columns(label=pl.Series(words).gather(labels["label"].round().cast(pl.Int64) - 1))
        if self.scale != GRADES or self.files.marker:  # as "1 to 4": a spreadsheet would make a date of "1-4"
            labels = labels.with_columns(scale=pl.lit(",".join(words) or f"{self.scale.low:g} to {self.scale.high:g}"))
        if self.files.marker:
            labels = labels.drop("rater").with_columns(pl.lit(True).alias(self.files.marker))
        return labels if labels["market"].count() else labels.drop("market")


def with_pair_ids(named: pl.DataFrame) -> pl.DataFrame:
    """Puts `pair`, a hash of the row, before query, [query_id], [market] and item_id."""
    # The letter keeps a spreadsheet from reading an id as a number or a date, as it may the query and the item's id.
    ids = ["p" + hashlib.sha256(json.dumps(row).encode()).hexdigest()[:12] for row in named.iter_rows()]
    return named.select(pl.Series("pair", ids, pl.String), pl.all())


def read_answers(run: Run) -> pl.DataFrame:
    """pair, rater, label: each rater's current answers to the run's audit, oldest first."""
    return answers_table(current_answers(run.folder / JOURNAL).values(), "pair", "rater", "label")


def answers_table(answers: Collection[Answer], *names: str) -> pl.DataFrame:
    """These fields of the answers. `label` is a grade on 1 to 5 whatever the answer's scale, or null for a skip."""
    columns = {
        name: [grade_of(answer) if name == "label" else answer.get(name) for answer in answers] for name in names
    }
    return pl.DataFrame(columns, {name: pl.Float64 if name == "label" else pl.String for name in names})


def scale_of(answer: Answer) -> Scale:
    return Scale.parse(answer["scale"]) if "scale" in answer else GRADES


def grade_of(answer: Answer) -> float | None:
    return None if answer["label"] is None else scale_of(answer).to_grades(answer["label"])


def current_answers(journal: Path) -> dict[tuple[str, str], Answer]:
    """By pair and rater, oldest first."""
    current: dict[tuple[str, str], Answer] = {}
    for number, line in enumerate(journal.read_bytes().splitlines() if journal.exists() else (), 1):
        try:
            answer = json.loads(line)
        except ValueError:
            # A crash cut this write short. The page got no confirmation, so it asked for the pair again.
            if line.strip():
                tell(f"{journal}, line {number} is incomplete, and is ignored.")
            continue
        _check(answer, f"{journal}, line {number}")
        _apply(current, answer)
    return current


def _apply(current: dict[tuple[str, str], Answer], answer: Answer) -> None:
    current.pop((answer["pair"], answer["rater"]), None)
    if not answer.get("undo"):
        current[answer["pair"], answer["rater"]] = answer


def _check(answer: Any, place: str) -> None:
    match answer:
        case {"format": int(version)} if version > FORMAT:
            raise InputError(f"{place} was written by a newer relgauge: upgrade to read it")
        case {"format": int(), "pair": str(), "rater": str(), "label": None | int()}:
            with suppress(InputError):
                if (grade := grade_of(answer)) is None or GRADES.low <= grade <= GRADES.high:
                    return
    raise InputError(f"{place} is not an answer with a pair, a rater and a label on its scale. Fix or remove the line")


def _append(journal: Path, answer: Answer) -> None:
    stamped = {"format": FORMAT, **answer, "time": datetime.now(UTC).isoformat(timespec="seconds")}
    with journal.open("a+b") as file:
        is_new = not file.tell()
        file.seek(max(file.tell() - 1, 0))
        opening = b"" if file.read(1) in (b"", b"\n") else b"\n"  # ends a line that a crash cut short
        file.write(opening + json.dumps(stamped).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())
    if is_new and os.name == "posix":
        folder = os.open(journal.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
