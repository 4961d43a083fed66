"""What there is to label: the audit of a run, or a sample of any table of pairs."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl

from relgauge.analysis.run import Run
from relgauge.auditing.answers import JOURNAL, AnswerFiles, current_answers, scale_of, with_pair_ids
from relgauge.auditing.plan import AuditPlan
from relgauge.auditing.sheet import SHEET, audit_pairs, read_human
from relgauge.auditing.stopping import Stopping, check_stopping, make_sequential
from relgauge.common.errors import InputError
from relgauge.common.text import tell
from relgauge.labelling.query_text import in_words
from relgauge.tables.arms import read_arm, read_pairs
from relgauge.tables.labels import GRADES, Scale
from relgauge.tables.shapes import ARM
from relgauge.tables.source import Source
from relgauge.tables.table import open_table
from relgauge.web.explored_run import modified
from relgauge.web.guideline import Guideline, build_guideline, described_scale, describes, is_built_in

MOST_PAIRS = 20_000
_SAMPLED_RANKS = 25
_PAIRS_PER_QUERY = 5  # `train` and `validate` learn most from results of the same query


@dataclass(frozen=True)
class LabellingTask:
    pairs: pl.DataFrame  # pair, query, [query_id], [market], item_id, in the order in which to label them
    files: AnswerFiles
    run: Run | None = None  # if this is its audit
    in_sheet: list[str] = field(default_factory=list)  # pairs that were answered in the audit's sheet
    audit_scale: Scale | None = None
    stopping: Callable[[], Stopping] | None = None  # for an audit that ends once its verdict is settled

    def identity(self, scale: Scale) -> str:
        """A hash of the task and scale, by which an open page detects that the server now has a different task."""
        return hashlib.sha256(f"{self.files.journal.resolve()} {scale}".encode()).hexdigest()

    def worded_pairs(self, texts: pl.DataFrame | None) -> pl.DataFrame:
        """Queries that are named by id get their text. Raters cannot judge an id, so one with no text is refused."""
        worded = in_words(self.pairs, texts)
        is_same = "query_id" in worded.columns or worded["query"].equals(self.pairs["query"])
        return worded if is_same else worded.with_columns(query_id=self.pairs["query"])

    def guideline(self, text: str | None, given_scale: str | None) -> Guideline:
        """The scale is that of the answers so far, else --scale, else the guideline's, the audit's or 1-5."""
        scale = None if given_scale is None else Scale.parse(given_scale)
        if answers := current_answers(self.files.journal):
            in_use = scale_of(next(reversed(answers.values())))
            if scale not in (None, in_use) and not self.in_sheet:  # otherwise --scale describes the sheet
                raise InputError(
                    f"the answers in {self.files.journal} are on the scale {in_use}, not {scale}. "
                    "Leave out --scale to continue, or move that file away to start again"
                )
            scale = in_use
        described = described_scale(text or "")
        if scale is None and self.audit_scale and (described is None or describes(described, self.audit_scale)):
            scale = self.audit_scale
        if self.run and text is None and not is_built_in(judges := self.run.guideline):
            text = judges if (described_scale(judges or "") or GRADES) == (scale or GRADES) else None
        return build_guideline(text, scale or described or GRADES)


def audit_task(run: Run, sheet_scale: str | None, *, until_verdict: bool) -> LabellingTask:
    if until_verdict:
        make_sequential(run)
    plan, pairs, in_sheet = AuditPlan.open(run), audit_pairs(run), []
    if (sheet := run.folder / SHEET).exists():
        in_sheet = pairs["pair"].filter(read_human(plan, sheet, sheet_scale).answered[plan.sent]).to_list()
    check = lru_cache(1)(lambda version: check_stopping(run, sheet_scale))
    stopping = (lambda: check(modified(run.folder, JOURNAL, SHEET))) if plan.sequential else None
    return LabellingTask(pairs, AnswerFiles.of_audit(run.folder), run, in_sheet, plan.scale, stopping)


def pairs_task(
    source: Source, out: Path, *, size: int | None, k: int | None, seed: int, columns: Sequence[str]
) -> LabellingTask:
    files = AnswerFiles.beside(out)
    if out.exists() and not files.journal.exists():
        raise InputError(f"{out} exists, and was not written by `annotate`. Name another --out")
    if k or (size and is_ranked(source, columns)):
        top = read_arm(source, columns=columns).filter(pl.col("rank") <= (k or _SAMPLED_RANKS))
        pairs = top.drop("rank", "search_id", strict=False).unique()
    else:
        pairs = read_pairs(source, columns=columns)
    if pairs.is_empty():
        raise InputError("the table has no pair of a query and an item to label")
    if size is None and pairs.height > MOST_PAIRS:
        tell(f"The table has {pairs.height:,} pairs, so a sample of {MOST_PAIRS:,} is offered. --size sets another.")
    out.parent.mkdir(parents=True, exist_ok=True)
    return LabellingTask(with_pair_ids(_shuffled(pairs, seed).head(size or MOST_PAIRS)), files)


def is_ranked(source: Source, columns: Sequence[str]) -> bool:
    return open_table(source, ARM, columns).has("rank")


def _shuffled(pairs: pl.DataFrame, seed: int) -> pl.DataFrame:
    """A few random results of each query in turn, so that any prefix is a fair sample and no rank can be guessed."""
    rng, keys = np.random.default_rng(seed), [name for name in pairs.columns if name != "item_id"]
    pairs = pairs.sort(pairs.columns)
    query = pairs.select(pl.struct(keys).rle_id()).to_series().to_numpy()
    pairs = pairs.with_columns(turn=rng.permutation(query.max() + 1)[query])[rng.permutation(pairs.height)]
    lap = pl.int_range(pl.len()).over("turn") // _PAIRS_PER_QUERY
    return pairs.sort(lap, "turn", maintain_order=True).drop("turn")
