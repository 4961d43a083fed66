"""Two arms whose results people labelled, scored by people and by a judge."""

import numpy as np
import polars as pl

from relgauge.analysis.estimates import per_query_table
from relgauge.experiment.build import build_experiment
from relgauge.experiment.experiment import Experiment, indices
from relgauge.experiment.inputs import choose_k
from relgauge.labelling.budget import Graded
from relgauge.labelling.graders import find_pairs
from relgauge.stats.arrays import Floats, Mask, sum_by
from relgauge.validation.human_labels import HumanLabels

SCORES = "control", "treatment", "delta"


class LabelledArms:
    def __init__(self, experiment: Experiment, people: HumanLabels) -> None:
        self.experiment = experiment
        self._rows, self._pairs = find_pairs(experiment, people.named_pairs)
        self._people_query = np.full(experiment.queries.height, -1)
        self._people_query[indices(experiment.pairs["query_no"])[self._pairs]] = people.query[self._rows]
        self.human = self.scores(people.ratings.grade)

    @classmethod
    def build(
        cls, arms: list[pl.DataFrame], k: int | None, people: HumanLabels, texts: pl.DataFrame | None, seed: int
    ) -> LabelledArms:
        k, rng = choose_k(dict(zip(SCORES, arms, strict=False)), k, short_lists=True), np.random.default_rng(seed)
        experiment, _ = build_experiment(*arms, k=k, traffic=None, segments=None, texts=texts, absent="bound", rng=rng)
        return cls(experiment, people)

    def scores(self, grades: Floats) -> Floats:
        """[query, SCORES], from a grade for each of people's pairs. NaN where a label that is needed is missing."""
        own = np.full(self.experiment.pairs.height, np.nan)
        own[self._pairs] = grades[self._rows]
        return per_query_table(Graded(self.experiment, own)).select(SCORES).to_numpy()

    def among(self, people_queries: Mask) -> Mask:
        """The arms' queries that are among these queries of people's."""
        return np.r_[people_queries, False][self._people_query]

    def moved(self) -> Floats:
        """For each query, how far its sDCG would change if the results that rose were one grade better."""
        rankings = self.experiment.rankings
        total = sum_by(rankings.match_query[rankings.match], np.abs(rankings.moves), rankings.queries)
        return total / rankings.query_matches / 2

    def per_query(self, judges: list[str], all_scores: list[Floats | None]) -> pl.DataFrame:
        """Each judge's scores beside people's."""
        human = pl.DataFrame(self.human, [f"human_{name}" for name in SCORES], orient="row")
        return pl.concat(
            self.experiment.names.with_columns(*human, *pl.DataFrame(scores, SCORES, orient="row"), judge=pl.lit(name))
            for name, scores in zip(judges, all_scores, strict=True)
        ).fill_nan(None)
