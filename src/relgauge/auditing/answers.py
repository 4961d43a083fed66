"""People's answers from the labelling page: a journal that only grows, one JSON object a line.

A line is {"format", "pair", "query", ["query_id"], ["market"], "item_id", "rater", "label", "time"}. A null label is
a skip. A line with "undo": true takes back that rater's answer for the pair. A rater's last line for a pair counts.
"""

import json
import os
from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from relgauge.analysis.run import Run
from relgauge.common.errors import InputError
from relgauge.common.files import replacing, spare_name
from relgauge.common.text import tell
from relgauge.tables.write import write_table

FORMAT = 1
JOURNAL = "answers.jsonl"
TABLE = "human.csv"
LABELS = (1, 2, 3, 4, 5)

Answer = dict[str, Any]


def read_answers(run: Run) -> pl.DataFrame:
    """pair, rater, label: each rater's present answers, oldest first. The label of a skip is null."""
    return _table(standing_answers(run.folder / JOURNAL).values(), "pair", "rater", "label")


def copy_labels(folder: Path, answers: Collection[Answer]) -> None:
    """The answers as a table of labels, for `train` and `validate`. A file that is not our last copy is kept aside."""
    labels = _table(answers, "query", "market", "item_id", "label", "rater").drop_nulls("label")
    path, ours = folder / TABLE, folder / "state" / TABLE
    if labels.is_empty() and not ours.exists():
        return
    if path.exists() and not (ours.exists() and path.read_bytes() == ours.read_bytes()):
        aside = spare_name(path)
        path.rename(aside)
        tell(f"{path} was written or changed elsewhere, and is kept as {aside}.")
    with replacing(ours) as draft, replacing(path) as copy:
        write_table(labels if labels["market"].count() else labels.drop("market"), draft)
        copy.write_bytes(draft.read_bytes())


def _table(answers: Collection[Answer], *names: str) -> pl.DataFrame:
    columns = {name: [answer.get(name) for answer in answers] for name in names}
    return pl.DataFrame(columns, {name: pl.Int64 if name == "label" else pl.String for name in names})


def standing_answers(path: Path) -> dict[tuple[str, str], Answer]:
    """By pair and rater, oldest first."""
    standing: dict[tuple[str, str], Answer] = {}
    for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else (), 1):
        try:
            answer = json.loads(line)
        except ValueError:
            # A write that a crash cut short. The page never moved on from it, so the pair was asked again.
            if line.strip():
                tell(f"{path}, line {number} is cut short, and is passed over.")
            continue
        _check(answer, f"{path}, line {number}")
        standing.pop((answer["pair"], answer["rater"]), None)
        if not answer.get("undo"):
            standing[answer["pair"], answer["rater"]] = answer
    return standing


def _check(answer: Any, place: str) -> None:
    match answer:
        case {"format": int(version)} if version > FORMAT:
            raise InputError(f"{place} was written by a newer relgauge: upgrade to read it")
        case {"format": int(), "pair": str(), "rater": str(), "label": None | int() as label} if label in (
            None,
            *LABELS,
        ):
            return
    raise InputError(f"{place} is not an answer with a pair, a rater and a label from 1 to 5. Mend or remove the line")


def append_answer(path: Path, answer: Answer) -> None:
    """The answer is on the disk when this returns."""
    stamped = {"format": FORMAT, **answer, "time": datetime.now(UTC).isoformat(timespec="seconds")}
    with path.open("a+b") as journal:
        is_new = not journal.tell()
        journal.seek(max(journal.tell() - 1, 0))
        opening = b"" if journal.read(1) in (b"", b"\n") else b"\n"  # ends a line that was cut short
        journal.write(opening + json.dumps(stamped).encode() + b"\n")
        journal.flush()
        os.fsync(journal.fileno())
    if is_new and os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
