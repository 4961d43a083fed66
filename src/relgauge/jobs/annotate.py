"""People label a run's audit in a browser."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from filelock import FileLock, Timeout

from relgauge.analysis.results import Comparison
from relgauge.analysis.run import Run, open_run
from relgauge.auditing.answers import TABLE
from relgauge.auditing.plan import AuditPlan
from relgauge.auditing.sheet import SHEET, audit_pairs, read_human
from relgauge.common import options
from relgauge.common.errors import InputError
from relgauge.common.numbers import counted
from relgauge.common.result import Result
from relgauge.common.text import paragraph
from relgauge.judges.choose import read_guideline
from relgauge.tables.items import read_items
from relgauge.tables.source import Source
from relgauge.web.assignments import AssignmentQueue
from relgauge.web.cards import CardLoader
from relgauge.web.guideline import for_people
from relgauge.web.labelling import labelling_routes
from relgauge.web.server import serve

DEFAULT_PORT = 8737


@dataclass(frozen=True, repr=False)
class Annotation(Result):
    pairs: int
    answered: int
    skipped: int  # those of the answered that no one has labelled
    raters: dict[str, int]  # each one's labels
    human: str | None
    run: str

    def summary(self) -> str:
        words = [f"{self.answered:,} of the audit's {self.pairs:,} pairs are answered ({self.skipped:,} skipped)."]
        if self.human:
            raters = ", ".join(f"{name} {labels:,}" for name, labels in self.raters.items())
            words.append(f"The page's labels ({raters}) are in {self.human}.")
        if self.answered:
            words.append(f"For the verdict, run `relgauge correct {self.run}`.")
        return paragraph(" ".join(words))


def annotate(
    run: Annotated[str | Path | Comparison, "a run for which `relgauge audit` has drawn pairs"],
    *,
    items: Annotated[Source | None, "the catalogue, if the run was made without one or its images have moved"] = None,
    guideline: Annotated[str | Path | None, "a text file that tells raters what the five grades mean"] = None,
    host: Annotated[str, "the address to listen on; 0.0.0.0 lets in raters who have the link's token"] = "127.0.0.1",
    port: Annotated[int | None, f"the port (default: {DEFAULT_PORT}, or any that is free)"] = None,
    scale: Annotated[str | None, "the scale of the labels already in RUN/audit.csv (default: 1-5)"] = None,
    headers: Annotated[Sequence[str], "'Name: value' or 'HOST Name: value', sent for images at URLs"] = (),
    columns: Annotated[Sequence[str], "your names for columns, as ours=yours"] = (),
) -> Annotation:
    """Serve a page on which people label the run's audit, until Ctrl-C. Every answer is saved as it is given."""
    port = None if port is None else options.whole(port, "--port", 0, 65535)
    opened = open_run(run)
    pairs = audit_pairs(opened)
    catalogue = opened.items if items is None else read_items(items, pairs["item_id"].unique(), columns=columns)
    if catalogue is None:
        raise InputError(f"{opened.folder} was made without a catalogue, and raters must see the items: give --items")
    cards = CardLoader(pairs, catalogue, headers)
    rules = for_people(opened.guideline if guideline is None else read_guideline(Path(guideline).expanduser()))
    in_sheet: list[str] = []
    if (sheet := opened.folder / SHEET).exists():
        plan = AuditPlan.open(opened)
        in_sheet = pairs["pair"].filter(read_human(plan, sheet, scale).answered[plan.sent]).to_list()

    with _alone(opened):
        queue = AssignmentQueue(opened.folder, pairs, in_sheet)
        left = counted(pairs.height - queue.progress().answered, "pair")
        announcement = f"{left} to label at {{link}}\nEvery answer is saved as it is given. Ctrl-C stops the server."
        routes = labelling_routes(opened.identity, queue, cards, rules)
        serve(routes, host, port, default_port=DEFAULT_PORT, announcement=announcement)
        progress = queue.progress()
    human = str(opened.folder / TABLE) if progress.raters else None
    return Annotation(**asdict(progress), human=human, run=str(opened.folder))


@contextmanager
def _alone(run: Run) -> Iterator[None]:
    """Two servers would deal the same pairs. The system frees the lock if this process is killed."""
    try:
        held = FileLock(run.state / "annotate.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"another `relgauge annotate` serves {run.folder}: share its link, or stop it") from None
    with held:
        yield
