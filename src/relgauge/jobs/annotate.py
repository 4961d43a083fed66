"""People label pairs in a browser: a run's audit, or any table of pairs."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from filelock import FileLock, Timeout

from relgauge.analysis.results import Comparison
from relgauge.analysis.run import open_run
from relgauge.analysis.run_folder import run_lock
from relgauge.auditing.answers import AnswerLog
from relgauge.auditing.raters import Agreement
from relgauge.common import options
from relgauge.common.errors import InputError
from relgauge.common.numbers import counted
from relgauge.common.result import Result
from relgauge.common.text import paragraph, table
from relgauge.jobs import options as opt
from relgauge.judges.choose import read_guideline
from relgauge.tables.items import read_items
from relgauge.tables.queries import read_queries
from relgauge.tables.source import Source
from relgauge.tables.write import check_writable, refuse_replacing
from relgauge.web.assignments import AssignmentQueue, Overlap
from relgauge.web.cards import CardLoader
from relgauge.web.labelling import labelling_routes
from relgauge.web.pictures import PictureLoader
from relgauge.web.server import serve
from relgauge.web.tasks import MOST_PAIRS, LabellingTask, audit_task, is_ranked, pairs_task

DEFAULT_PORT = 8737


@dataclass(frozen=True, repr=False)
class Annotation(Result):
    pairs: int
    answered: int
    skipped: int  # answered pairs that no one has labelled
    awaiting_overlap: int  # answered pairs that still need another rater
    raters: dict[str, int]  # each one's number of labels
    scale: str
    agreement: Agreement | None
    human: str | None  # the table of labels
    run: str | None

    def summary(self) -> str:
        words = [f"{self.answered:,} of {counted(self.pairs, 'pair')} are answered ({self.skipped:,} skipped)."]
        if self.awaiting_overlap:
            words.append(f"{self.awaiting_overlap:,} of them still need another rater.")
        if self.human:
            raters = ", ".join(f"{name} {labels:,}" for name, labels in self.raters.items())
            words.append(f"The labels ({raters}) are in {self.human}, on the scale {self.scale}.")
        if self.answered:
            uses = "`relgauge validate` and `relgauge train` take that table."
            words.append(f"For the verdict, run `relgauge correct {self.run}`." if self.run else uses)
        return "\n\n".join([paragraph(" ".join(words)), *(_agreement_text(self.agreement) if self.agreement else ())])


def annotate(
    run: Annotated[Source | Comparison, "a run that has an audit, or a table of query and item_id, such as an arm"],
    *,
    out: Annotated[str | Path | None, "for a table of pairs: the table of labels to write"] = None,
    size: Annotated[int | None, "for a table of pairs: label a random sample of this many"] = None,
    k: Annotated[int | None, "for an arm: take only the top K of each list (default with --size: 25)"] = None,
    scale: Annotated[
        str | None, "the raters' scale, such as 0-3 or bad,fair,good (default: the guideline's, the audit's, or 1-5)"
    ] = None,
    guideline: Annotated[str | Path | None, "a text file that tells raters what the labels mean"] = None,
    overlap: Annotated[str | float, "the share of pairs that several raters label, to measure their agreement"] = "0%",
    raters: Annotated[int, "how many raters label each pair of the overlap"] = 2,
    until: Annotated[Literal["verdict"] | None, "for an audit: stop raters once the verdict is settled"] = None,
    host: Annotated[str, "the address to listen on; 0.0.0.0 lets in raters who have the link's token"] = "127.0.0.1",
    port: Annotated[int | None, f"the port (default: {DEFAULT_PORT}, or any that is free)"] = None,
    items: opt.Items = None,
    queries: opt.Queries = None,
    seed: opt.Seed = 0,
    headers: opt.Headers = (),
    columns: opt.Columns = (),
) -> Annotation:
    """Serve a page on which people label pairs, until Ctrl-C. Every answer is saved as it is given."""
    if until not in (None, "verdict"):
        raise InputError(f"--until takes verdict, not {until!r}")
    sharing = Overlap(_share(overlap), options.whole(raters, "--raters", 2, 20))
    if isinstance(run, Comparison) or (isinstance(run, str | Path) and _is_run(Path(run).expanduser(), out)):
        _refuse_given("a table of pairs, not to a run's audit", out=out, size=size, k=k)
        scale = None if options.is_from_config("scale") else scale  # the audit has recorded its own
        task = audit_task(open_run(run), scale, until_verdict=until is not None)
    else:
        _refuse_given("a run's audit, not to a table of pairs", until=until)
        size = None if size is None else options.whole(size, "--size", 1, MOST_PAIRS)
        k, seed = None if k is None else options.whole(k, "--k", 1), options.whole(seed, "--seed", 0)
        if options.is_from_config("k") and not is_ranked(run, columns):
            k = None
        task = pairs_task(run, _output(out, run, items, queries), size=size, k=k, seed=seed, columns=columns)
        items = run if items is None else items

    pairs = task.worded_pairs(None if queries is None else read_queries(queries, columns=columns))
    rules = task.guideline(None if guideline is None else read_guideline(Path(guideline).expanduser()), scale)
    catalogue = task.run.items if task.run else None
    if items is not None:
        catalogue = read_items(items, pairs["item_id"].unique(), columns=columns, measurements=True)
    if catalogue is None:
        raise InputError("the run was made without a catalogue, and raters must see the items: give --items")
    cards = CardLoader(pairs, catalogue)

    with _only_server(task), closing(PictureLoader(headers)) as pictures:
        pictures.expect(catalogue["image"])
        queue = AssignmentQueue(AnswerLog(task.files, rules.scale), pairs, sharing, task.in_sheet)
        routes = labelling_routes(task.identity(rules.scale), queue, cards, pictures, rules, task.stopping)
        left = counted(pairs.height - queue.progress().answered, "pair")
        message = f"{left} to label on the scale {rules.scale}. Every answer is saved as it is given."
        serve(routes, host, port, default_port=DEFAULT_PORT, message=message)
    progress = queue.progress()
    return Annotation(
        **vars(progress),
        scale=str(rules.scale),
        agreement=queue.agreement(),
        human=str(task.files.table) if progress.raters else None,
        run=str(task.run.folder) if task.run else None,
    )


def _is_run(path: Path, out: object) -> bool:
    """A folder can also be a table, in several Parquet files."""
    return (path / "state").is_dir() or (out is None and not path.is_file() and not path.suffix)


def _refuse_given(applies_to: str, **given: object) -> None:
    for name, value in given.items():
        if value is not None and not options.is_from_config(name):
            raise InputError(f"--{name} applies to {applies_to}")


def _output(out: str | Path | None, *inputs: object) -> Path:
    if out is None:
        raise InputError("name the table of labels to write, as in --out labels.csv")
    check_writable(out)
    refuse_replacing(out, *inputs)
    return Path(out).expanduser()


def _share(overlap: str | float) -> float:
    return 1.0 if str(overlap).strip() == "100%" else options.fraction(overlap, "--overlap", zero=True)


@contextmanager
def _only_server(task: LabellingTask) -> Iterator[None]:
    """Two servers would hand out the same pairs. The system frees the lock if this process is killed."""
    table = task.files.table
    lock = run_lock(task.run.folder, "annotate") if task.run else FileLock(table.with_name(f".{table.name}.lock"))
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        raise InputError("another `relgauge annotate` serves these pairs: share its link, or stop it") from None
    with held:
        yield


def _agreement_text(agreement: Agreement) -> list[str]:
    kappa = "" if agreement.qwk is None else f" Quadratic weighted kappa is {agreement.qwk:.2f}."
    opening = (
        f"On the {counted(agreement.pairs, 'pair')} with several labels, two raters agree exactly "
        f"{agreement.accuracy:.0%} of the time, and within one level {agreement.within_one:.0%} of the time.{kappa}"
    )
    rows = [(r.name, f"{r.pairs:,}", f"{r.accuracy:.0%}", f"{r.mean_difference:+.2f}") for r in agreement.raters]
    return [paragraph(opening), table([("Rater", "Shared pairs", "Same label", "Mean difference"), *rows])]
