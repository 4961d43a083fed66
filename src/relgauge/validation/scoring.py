"""One judge's figures: over all pairs, and in each group of queries."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from relgauge.analysis.estimates import per_query_table
from relgauge.common.numbers import counted
from relgauge.experiment.experiment import Experiment, indices
from relgauge.labelling.budget import Graded
from relgauge.labelling.graders import TableGrader
from relgauge.labelling.query_text import with_texts
from relgauge.stats import agreement
from relgauge.stats.agreement import DELTAS, FEWEST_QUERIES, LEVELS, QueryScores
from relgauge.stats.arrays import Floats, Indices, Mask
from relgauge.validation.fitness import fitness
from relgauge.validation.human_labels import HumanLabels, groups
from relgauge.validation.judge_labels import JudgeLabels
from relgauge.validation.results import Bin, Disagreement, Error, JudgeAgreement, SegmentAgreement

SCORES = "control", "treatment", "delta"
_WORST = 12
_BIN_WIDTH = 1 / 8  # of the scale


class Arms:
    """An experiment whose pairs people labelled."""

    def __init__(self, experiment: Experiment, people: HumanLabels) -> None:
        self.experiment = experiment
        # The grader's work is to find each of the arms' pairs in a table, so it is asked for their rows' numbers.
        numbered = people.pairs.select(*people.keys, "item_id", label=pl.int_range(pl.len()))
        found = TableGrader(experiment, numbered, check_each_arm=False).grade(np.arange(experiment.pairs.height))
        self._rows = indices(found["label"].fill_null(-1))
        self._row_of_query = np.full(experiment.queries.height, -1)
        np.maximum.at(self._row_of_query, indices(experiment.pairs["query_no"]), self._rows)
        self.human = self.scores(people.pairs["label"].to_numpy())

    def scores(self, grades: Floats) -> Floats:
        """[query, SCORES], from a grade for each of people's pairs."""
        return per_query_table(Graded(self.experiment, np.r_[grades, np.nan][self._rows])).select(SCORES).to_numpy()

    def queries_of(self, pairs: Mask) -> Mask:
        return np.r_[pairs, False][self._row_of_query]


@dataclass(frozen=True)
class Scorer:
    """Everything that a judge is held against."""

    people: HumanLabels
    arms: Arms | None
    dimensions: pl.DataFrame
    texts: pl.DataFrame | None
    use: str
    seed: int

    def judge(self, labels: JudgeLabels) -> tuple[JudgeAgreement, Floats | None]:
        """Also gives the judge's scores of each of the arms' queries."""
        people, known = self.people, np.isfinite(labels.label)
        level = labels.level
        scores = self.arms.scores(getattr(labels, self.use)) if self.arms else None

        def figures(rows: Mask) -> dict[str, Any]:
            found = self._pairs(level, labels.score, rows & known)
            lists = self._queries(scores, rows)
            joined = {"intervals": found["intervals"] | lists["intervals"], "notes": found["notes"] + lists["notes"]}
            return found | lists | joined

        overall = figures(np.ones(len(known), bool))
        human, judged = (
            people.scale.from_grades(grades) for grades in (people.pairs["label"].to_numpy(), labels.score)
        )
        bins = self._calibration(human[known], judged[known])
        fit, statement = fitness(overall, with_arms=self.arms is not None)
        confusion = agreement.confusions(np.zeros(known.sum(), int), people.level[known], level[known], people.levels)
        return JudgeAgreement(
            name=labels.name,
            **overall,
            fit_to_gate=fit,
            statement=statement,
            pairs_per_second=labels.pairs_per_second,
            left_out=labels.left_out,
            confusion=confusion[0].astype(int).tolist(),
            calibration=bins,
            calibration_error=sum(each.pairs * abs(each.judged - each.human) for each in bins) / int(known.sum()),
            worst=self._worst(human, judged),
            segments=[
                SegmentAgreement(name=name, dimension=kind, **figures(rows))
                for kind, name, rows in groups(self.dimensions)
            ],
        ), scores

    def _pairs(self, level: Indices, score: Floats, rows: Mask) -> dict[str, Any]:
        human = self.people.level[rows]
        cells = agreement.confusions(self.people.query[rows], human, level[rows], self.people.levels)
        notes = []
        if not len(human):
            notes.append("The judge labelled none of these pairs.")
        elif np.ptp(human) == 0:
            notes.append("People gave all these pairs one label, so QWK is undefined.")
        elif np.ptp(level[rows]) == 0:
            notes.append("The judge gave all these pairs one label.")
        if 0 < len(cells) < FEWEST_QUERIES:
            size = f"{counted(len(human), 'pair')} of {counted(len(cells), 'query', 'queries')}"
            notes.append(f"Only {size}: too few for an interval, or to trust.")

        def of_drawn(drawn: Indices) -> agreement.Figures:
            return agreement.pair_figures(np.tensordot(np.bincount(drawn, minlength=len(cells)), cells, 1))

        whole = agreement.pair_figures(cells.sum(axis=0))
        return whole | {
            "pairs": len(human),
            "queries": len(cells),
            "tau_c": agreement.tau_c(human, score[rows]),
            "pair_spearman": agreement.spearman(human, score[rows]),
            "intervals": agreement.resample(of_drawn, whole, len(cells), np.random.default_rng(self.seed)),
            "notes": notes,
        }

    def _queries(self, judged: Floats | None, rows: Mask) -> dict[str, Any]:
        scores, notes = QueryScores(*np.empty((2, 0, len(SCORES)))), []
        if self.arms and judged is not None:
            usable = self.arms.queries_of(rows) & np.isfinite(self.arms.human + judged).any(axis=1)
            scores = QueryScores(self.arms.human[usable], judged[usable])
        human_delta, judged_delta = agreement.known_scores(scores, DELTAS)
        figures = agreement.query_figures(scores)
        intervals = agreement.query_intervals(scores, np.random.default_rng(self.seed))
        if (changed := np.count_nonzero(human_delta)) < FEWEST_QUERIES and self.arms:
            intervals.pop("slope", None)
            notes.append(f"A slope needs {FEWEST_QUERIES} fully labelled queries that changed, not {changed}.")
        return figures | {
            "paired_queries": len(human_delta),
            "query_error": _error(*agreement.known_scores(scores, LEVELS)),
            "paired_error": _error(human_delta, judged_delta),
            "human_delta": float(human_delta.mean()) if len(human_delta) else None,
            "judge_delta": float(judged_delta.mean()) if len(human_delta) else None,
            "intervals": intervals,
            "notes": notes,
        }

    def _calibration(self, human: Floats, judged: Floats) -> list[Bin]:
        scale = self.people.scale
        place = np.rint((judged - scale.low) / (scale.high - scale.low) / _BIN_WIDTH)
        bins = (place == number for number in np.unique(place))
        return [Bin(int(rows.sum()), float(judged[rows].mean()), float(human[rows].mean())) for rows in bins]

    def _worst(self, human: Floats, judged: Floats) -> list[Disagreement]:
        """The widest gaps, one a query, so that one odd query does not fill the list."""
        scale, gap = self.people.scale, (pl.col("human") - pl.col("judged")).abs()
        pairs = self.people.pairs.with_columns(human=human, judged=pl.Series(judged).fill_nan(None))
        pairs = pairs.filter(gap > (scale.high - scale.low) / (self.people.levels - 1) / 2)
        worst = pairs.sort(gap, descending=True, maintain_order=True).unique(
            "query_no", keep="first", maintain_order=True
        )
        return [
            Disagreement(row["query"], row.get("market"), row["item_id"], row["human"], row["judged"])
            for row in with_texts(worst.head(_WORST), self.texts).iter_rows(named=True)
        ]


def _error(human: Floats, judged: Floats) -> Error | None:
    errors = judged - human
    return Error(float(errors.mean()), *np.quantile(errors, [0.1, 0.9]).tolist()) if len(errors) else None
