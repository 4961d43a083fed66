"""A run's audit: the order in which its pairs go to people, and which of them have been sent."""

import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from relgauge.analysis.run import Run, draw_table, table_draw, write_text
from relgauge.common.errors import InputError
from relgauge.stats.arrays import Floats, Indices
from relgauge.stats.budget import Draw, PriorityOrder, queue
from relgauge.stats.correction import Audit
from relgauge.stats.rankings import Rankings
from relgauge.stats.swaps import find_swaps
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

    @classmethod
    def new(cls, run: Run, seed: int) -> "AuditPlan":
        experiment, rankings = run.experiment, run.experiment.rankings.without_half_absent()
        if not rankings.moved_pairs.any():
            raise InputError("the arms gave the same results, so people's labels could not change the verdict")
        judged = run.graded.draw or Draw.everything(find_swaps(rankings))
        rng = np.random.default_rng([seed, _STREAM])
        order = queue(judged, rankings, experiment.shares, rng, experiment.segment_numbers())
        return cls(run, seed, judged, order, np.empty(0, np.int64))

    @classmethod
    def find(cls, run: Run) -> "AuditPlan | None":
        if not (run.state / "audit.json").exists():
            return None
        kept = json.loads((run.state / "audit.json").read_bytes())
        table = pl.read_parquet(run.state / "audit.parquet", glob=False)
        judged = table_draw(table)
        order = PriorityOrder(judged.swaps, table["size"].to_numpy(), table["key"].to_numpy())
        return cls(run, kept["seed"], judged, order, np.array(kept["sent"], np.int64))

    @classmethod
    def open(cls, run: Run) -> "AuditPlan":
        if plan := cls.find(run):
            return plan
        raise InputError(
            f"{run.folder} has no audit. Draw one with `relgauge audit {run.folder} --size 300`: only labels of pairs "
            "that were drawn with known chances can correct a verdict"
        )

    def extended(self, size: int) -> "AuditPlan":
        """Shuffle new pairs in small batches, so that raters cannot see which two results are being compared."""
        more = self.queue.pairs[len(self.sent) : size]
        rng = np.random.default_rng([self.seed, _STREAM, len(self.sent)])
        more = more[np.lexsort((rng.random(len(more)), np.arange(len(more)) // _BATCH))]
        return AuditPlan(self.run, self.seed, self.judged, self.queue, np.concatenate([self.sent, more]))

    def save(self) -> None:
        state = self.run.state
        write_table(
            draw_table(self.judged).with_columns(size=self.queue.size, key=self.queue.key), state / "audit.parquet"
        )
        write_text(
            state / "audit.json", json.dumps({"run": self.run.identity, "seed": self.seed, "sent": self.sent.tolist()})
        )

    @cached_property
    def rankings(self) -> Rankings:
        return self.run.experiment.rankings.without_half_absent()

    def audit(self, human: Floats, labels: int) -> Audit:
        """The first `labels` pairs of the order, with people's grades for those alone."""
        drawn = self.queue.take(labels)
        counted = np.full(len(human), np.nan)
        counted[drawn.pairs()] = human[drawn.pairs()]
        return Audit(self.rankings, self.run.experiment.shares, self.judged, self.run.graded.grades, drawn, counted)
