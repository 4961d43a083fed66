"""A run's audit: the order in which its pairs go to people, and which of them have been sent."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from relgauge.analysis.run import Run, draw_table, table_draw
from relgauge.common.errors import InputError
from relgauge.common.files import write_text
from relgauge.experiment.experiment import indices
from relgauge.judges.choose import trained_folder
from relgauge.judges.folder import trained_on
from relgauge.stats.arrays import Floats, Indices, Mask
from relgauge.stats.budget import Draw, PriorityOrder, queue
from relgauge.stats.correction import Audit, audit_order, ending_on_a_whole_swap, finished_labels
from relgauge.stats.rankings import Rankings
from relgauge.stats.swaps import find_swaps
from relgauge.tables.labels import Scale
from relgauge.tables.write import write_table

_BATCH = 10
_STREAM = 1  # keeps the audit's random numbers apart from those of a budget with the same seed


@dataclass(frozen=True)
class AuditPlan:
    run: Run
    seed: int
    judged: Draw
    queue: PriorityOrder
    sent: Indices  # the pairs that people were asked for, in the order in which they see them
    scale: Scale | None  # on which they were asked to label; None if the user named none, which reads as 1-5
    drawn_for: str | None  # the fingerprint of the run's judge at the time, if it asked one
    sequential: bool = False  # raters may stop as soon as the verdict is settled

    @classmethod
    def new(cls, run: Run, seed: int) -> Self:
        experiment, rankings = run.experiment, run.experiment.rankings.without_half_absent()
        if not rankings.moved_pairs.any():
            raise InputError("the arms gave the same results, so people's labels could not change the verdict")
        judged = run.graded.draw or Draw.everything(find_swaps(rankings))
        # These labels and this judge may stem from an earlier audit, whose sample must then not be drawn again.
        known, inputs = _known(run), run.result["inputs"]
        history = np.flatnonzero(known).tobytes() + inputs.get("judge", "").encode()
        salt = int.from_bytes(hashlib.sha256(history).digest()[:4]) if history else 0
        rng = np.random.default_rng([seed, _STREAM, salt])
        order = audit_order(queue(judged, rankings, experiment.shares, rng, experiment.segment_numbers()))
        plan = cls(run, seed, judged, order, np.empty(0, np.int64), _scale(inputs.get("scale")), inputs.get("judge"))
        if not len(plan.candidates):
            raise InputError(f"people labelled every pair that {run.folder} used, so there is nothing to audit")
        return plan

    @classmethod
    def find(cls, run: Run) -> Self | None:
        if not (run.state / "audit.json").exists():
            return None
        kept = json.loads((run.state / "audit.json").read_bytes())
        table = pl.read_parquet(run.state / "audit.parquet", glob=False)
        judged, sent = table_draw(table), np.array(kept["sent"], np.int64)
        order = PriorityOrder(judged.swaps, table["size"].to_numpy(), table["key"].to_numpy())
        scale, judge = _scale(kept.get("scale")), kept.get("judge", run.result["inputs"].get("judge"))
        plan = cls(run, kept["seed"], judged, order, sent, scale, judge, kept.get("sequential", False))
        if plan._has_seen_the_answers():
            raise InputError(
                f"since its audit was drawn, {run.folder} was run again with labels for the audit's pairs, or with a "
                "judge that was trained on them. They are then no random check of the judge, and would give a wrong "
                "interval. Run `compare` as it was when the audit was drawn, or use another --out and a new audit"
            )
        return plan

    @classmethod
    def open(cls, run: Run) -> Self:
        if plan := cls.find(run):
            return plan
        raise InputError(
            f"{run.folder} has no audit. Draw one with `relgauge audit {run.folder} --size 300`: only labels for a "
            "random sample of the pairs, with known inclusion probabilities, can correct a verdict"
        )

    def save(self) -> None:
        state, table = self.run.state, draw_table(self.judged).with_columns(size=self.queue.size, key=self.queue.key)
        settings = {"seed": self.seed, "scale": self.scale and str(self.scale), "sequential": self.sequential}
        settings["judge"] = self.drawn_for
        write_table(table, state / "audit.parquet")
        write_text(state / "audit.json", json.dumps({"run": self.run.identity, **settings, "sent": self.sent.tolist()}))

    def extended(self, size: int) -> Self:
        """The audit with `size` pairs, unless it has as many already."""
        if np.isin(self.candidates[:size], self.sent).all():
            return self
        plan = replace(self, queue=ending_on_a_whole_swap(self.queue, self._queue_pairs(size), self.known))
        more = plan.candidates[:size]
        more = more[~np.isin(more, self.sent)]
        # New pairs are shuffled in small batches, so that raters cannot see which two results are being compared.
        rng = np.random.default_rng([self.seed, _STREAM, len(self.sent)])
        more = more[np.lexsort((rng.random(len(more)), np.arange(len(more)) // _BATCH))]
        return replace(plan, sent=np.concatenate([self.sent, more]))

    @cached_property
    def rankings(self) -> Rankings:
        return self.run.experiment.rankings.without_half_absent()

    @cached_property
    def known(self) -> Mask:
        """The pairs that people had labelled, in a run where a judge labelled the rest. Nobody is asked again."""
        return _known(self.run)

    @cached_property
    def candidates(self) -> Indices:
        """The pairs that people could be asked for, in the order of the draw."""
        return self.queue.pairs[~self.known[self.queue.pairs]]

    @property
    def label_error(self) -> dict:
        """What the run allowed for. It is empty in a run of version 0.2."""
        return self.run.result.get("label_error") or {}

    @property
    def has_label_noise(self) -> bool:
        """As in `compare`: wherever queries count many times, unless the run had --judge-error 0."""
        exact = self.label_error.get("basis") == "option" and not self.label_error["judge_error"]
        return self.run.experiment.weighting != "equal" and not exact

    def finished(self, answered: Mask) -> int:
        """How many of the candidates count so far."""
        return finished_labels(answered[self.candidates])

    def audit(self, human: Floats, labels: int) -> Audit:
        """The first `labels` candidates, with people's grades for those alone."""
        drawn, grades = self.queue.take(self._queue_pairs(labels)), self.run.graded.grades
        counted, pairs = np.full(len(human), np.nan), drawn.pairs()
        counted[pairs] = np.where(self.known & np.isnan(human), grades, human)[pairs]
        return Audit(self.rankings, self.run.experiment.shares, self.judged, grades, drawn, counted, self.known)

    def _has_seen_the_answers(self) -> bool:
        if self.known[self.sent].any():
            return True
        result = self.run.result
        folder = result["inputs"].get("judge") != self.drawn_for and trained_folder(result["judge"].split(" and ")[-1])
        pairs = self.run.experiment.named_pairs(self.sent).select("query", "item_id")
        return bool(folder and trained_on(folder, pairs.iter_rows()).any())

    def _queue_pairs(self, labels: int) -> int:
        """The length of the queue's prefix that is labelled once `labels` candidates are, counting the known pairs."""
        places = np.flatnonzero(~self.known[self.queue.pairs])
        return int(places[labels]) if labels < len(places) else len(self.queue.pairs)


def _known(run: Run) -> Mask:
    known = np.zeros(run.experiment.pairs.height, bool)
    if (run.result.get("label_error") or {}).get("source") == "mixed":
        known[indices(run.labels.filter(~pl.col("by_model"), pl.col("label").is_not_null())["pair"])] = True
    return known


def _scale(text: str | None) -> Scale | None:
    return None if text is None else Scale.parse(text)
