"""One treatment against the control: labels are spent, and the result is put together."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from relgauge.analysis.estimates import Evidence, count_gaps, labels_table, per_query_table
from relgauge.analysis.results import Comparison
from relgauge.analysis.sources import LabelTable, ModelJudge
from relgauge.experiment.build import Coverage
from relgauge.experiment.experiment import Experiment
from relgauge.labelling.budget import BudgetSampler, Graded
from relgauge.labelling.graders import LabelCache


@dataclass(frozen=True)
class Judged:
    result: Comparison  # still to be finished, with those of the other treatments
    graded: Graded
    labels: pl.DataFrame


@dataclass(frozen=True)
class ComparisonSettings:
    """What the treatments of one comparison share."""

    source: LabelTable | ModelJudge
    budget: int | None
    mde: float | None
    margin: float
    alpha: float
    unlabelled: str
    seed: int
    hashes: dict[str, Any]

    def judge(self, name: str, experiment: Experiment, coverage: Coverage, folder: Path | None) -> Judged:
        source, (budget_rng, sight_rng) = self.source, np.random.default_rng(self.seed).spawn(2)
        grader = source.grader(experiment, self.unlabelled)
        ledger = LabelCache(experiment.pairs.height, grader, use=source.use, unlabelled=self.unlabelled)
        spender = BudgetSampler(experiment, ledger, budget_rng)
        if self.mde:
            graded = spender.until(self.mde, self.alpha)
        else:
            graded = spender.budget(self.budget) if self.budget else spender.everything()

        asked = ledger.table()
        figures = Evidence(experiment, graded.rankings, graded.measures, graded.draw).figures(
            source.margin(self.margin), self.alpha, has_level=asked.height > 0 or not experiment.pairs.height
        )
        result = Comparison(
            **figures,
            **source.credentials(graded, figures, sight_rng),
            name=name,
            use=source.use,
            labels_used=asked["label"].count(),
            labels_new=int(asked["new"].sum()),
            coverage=coverage,
            gaps=count_gaps(experiment, asked, self.unlabelled),
            seed=self.seed,
            inputs=self.hashes | source.inputs() | {"budget": self.budget, "mde": self.mde, "margin": self.margin},
            out=str(folder) if folder else None,
            per_query=per_query_table(graded),
            labels=labels_table(experiment, asked),
        )
        return Judged(result, graded, asked)
