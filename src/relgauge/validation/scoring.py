"""Measure judges against people's labels: over all pairs, in each segment, and against each other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from relgauge.common.numbers import counted
from relgauge.labelling.query_text import with_texts
from relgauge.stats import agreement
from relgauge.stats.agreement import MIN_QUERIES
from relgauge.stats.arrays import Floats, Mask, sum_by
from relgauge.stats.popularity import CLASSES
from relgauge.validation.arms import SCORES, LabelledArms
from relgauge.validation.fitness import fitness, judge_error, overstatement
from relgauge.validation.human_labels import HumanLabels
from relgauge.validation.judge_labels import JudgeLabels
from relgauge.validation.results import (
    Agreement,
    Bin,
    Difference,
    Disagreement,
    Error,
    JudgeAgreement,
    PairedTest,
    SegmentAgreement,
    Validations,
)

_MAX_SEGMENTS = 50
_WORST = 12
_BINS = 8  # steps from one end of the scale to the other
_COMPARED = "within_correlation", "qwk", "rmse"


@dataclass(frozen=True)
class Scorer:
    people: HumanLabels
    arms: LabelledArms | None
    segments: pl.DataFrame  # a row for each of people's queries, and a column for each kind of segment
    texts: pl.DataFrame | None
    use: str
    seed: int

    def validate(
        self, judges: Sequence[JudgeLabels], notices: list[str], out: str | None, file: str | None
    ) -> Validations:
        people, arms = self.people, self.arms
        scores = [arms.scores(labels.ratings(self.use).grade) if arms else None for labels in judges]
        measured = list(map(self._measure, judges, scores, strict=True))
        return Validations(
            human=people.name,
            scale=str(people.scale),
            levels=np.linspace(people.scale.low, people.scale.high, people.levels).tolist(),
            pairs=people.pairs.height,
            queries=people.queries.height,
            k=arms.experiment.k if arms else None,
            use=self.use,
            passed=all(judge.fit_to_gate for judge in measured),
            raters=people.raters(),
            judges=measured,
            paired_tests=self._paired_tests(judges),
            notes=[*notices, *self._notes(judges)],
            seed=self.seed,
            out=out,
            file=file,
            per_query=arms.per_query([labels.name for labels in judges], scores) if arms else None,
        )

    def _measure(self, labels: JudgeLabels, list_scores: Floats | None) -> JudgeAgreement:
        """`list_scores` are the judge's scores of the arms."""
        people, known = self.people, labels.known
        sums = self._pair_sums(labels, known)

        def figures(queries: Mask) -> dict[str, Any]:
            of_pairs, of_lists = self._pair_figures(labels, sums, queries), self._list_figures(list_scores, queries)
            intervals, notes = of_pairs["intervals"] | of_lists["intervals"], of_pairs["notes"] + of_lists["notes"]
            return of_pairs | of_lists | {"intervals": intervals, "notes": notes}

        overall = Agreement(name=labels.name, **figures(np.ones(people.queries.height, bool)))
        (fit, statement), error = fitness(overall), judge_error(overall)
        if error is not None and self.arms and list_scores is not None:
            predicted = max(overall.within_slope or 0, 0) * list_scores[:, 2]
            error = max(error, overstatement(self.arms.human[:, 2], predicted, self.arms.moved()))
        levels = people.ratings.level[known], labels.level[known]
        bins = self._calibration(people.ratings.grade[known], labels.score[known])
        return JudgeAgreement(
            **vars(overall),
            model=labels.model,
            fitness=fit,
            fit_to_gate=fit == "fit",
            statement=statement,
            judge_error=error,
            pairs_per_second=labels.pairs_per_second,
            left_out=labels.left_out,
            confusion=agreement.confusions(0 * levels[0], *levels, people.levels)[0].astype(int).tolist(),
            calibration=bins,
            calibration_error=sum(each.pairs * abs(each.judged - each.human) for each in bins) / overall.pairs,
            worst=self._worst(labels.score),
            segments=[
                SegmentAgreement(name=name, dimension=dimension, **figures(queries))
                for dimension, name, queries in self._segments()
            ],
        )

    def _paired_tests(self, judges: Sequence[JudgeLabels]) -> list[PairedTest]:
        """Every two judges on the pairs that both labelled, with the same queries resampled for both."""

        def differences(sums: Floats) -> dict[str, Floats]:
            first, second = map(self._pair_statistics, np.split(sums, 2, axis=-1))
            return {f"{name} difference": first[name] - second[name] for name in _COMPARED}

        tests = []
        for first, second in combinations(judges, 2):
            shared = first.known & second.known
            sums = np.hstack([self._pair_sums(labels, shared) for labels in (first, second)])
            values, intervals = agreement.bootstrap(differences, sums[sums[:, 0] > 0], self._rng())
            found = [Difference(value, *intervals.get(name, (None, None))) for name, value in values.items()]
            low, high = intervals.get("within_correlation difference") or intervals.get("qwk difference") or (0, 0)
            better = first.name if low > 1e-9 else second.name if high < -1e-9 else None
            tests.append(PairedTest(first.name, second.name, int(shared.sum()), better, *found))
        return tests

    def _notes(self, judges: Sequence[JudgeLabels]) -> list[str]:
        people = self.people
        notes = [
            f"There are no figures by {column.name}, which has over {_MAX_SEGMENTS} values."
            for column in self.segments
            if column.n_unique() > _MAX_SEGMENTS
        ]
        # A judge with probabilities has whole labels on 1-5, whatever people's scale is.
        tables = {people.name: people.given} | {each.name: each.label for each in judges if each.label is each.score}
        notes += [
            f"{name} has {counted(count, 'label')} between the {people.levels} levels of the scale {people.scale}. "
            "Exact, within one, QWK, recall and the confusion matrix round them to the nearest level. RMSE, the "
            "correlations, the slopes and sDCG use them unrounded."
            for name, grades in tables.items()
            if (count := people.count_fractional(grades))
        ]
        if self.arms and (lacking := int(np.isnan(self.arms.human[:, 2]).sum())):
            notes.append(
                f"{lacking:,} of the arms' {len(self.arms.human):,} queries are left out of the paired figures: an arm "
                f"lacks them, or people did not label all that moved in their top {self.arms.experiment.k}. "
                "A lower --k may keep more."
            )
        if any((each.known != judges[0].known).any() for each in judges):
            notes.append("The judges did not all label the same pairs. The paired tests use only those in common.")
        return notes

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def _segments(self) -> Iterator[tuple[str, str, Mask]]:
        for column in self.segments:
            names = column.unique().sort().to_list()
            if 1 < len(names) <= _MAX_SEGMENTS:
                for name in sorted(names, key=lambda name: CLASSES.index(name) if name in CLASSES else len(CLASSES)):
                    yield column.name, name, (column == name).to_numpy()

    def _pair_sums(self, labels: JudgeLabels, rows: Mask) -> Floats:
        people, judged = self.people, labels.ratings(self.use).of(rows)
        return agreement.pair_sums(
            people.query[rows], people.ratings.of(rows), judged, people.levels, people.queries.height
        )

    def _pair_statistics(self, sums: Floats) -> dict[str, Floats]:
        figures, scale = agreement.pair_statistics(sums), self.people.scale
        return figures | {"rmse": figures["rmse"] * (scale.high - scale.low) / 4}

    def _pair_figures(self, labels: JudgeLabels, sums: Floats, queries: Mask) -> dict[str, Any]:
        sums, rows = sums[queries & (sums[:, 0] > 0)], queries[self.people.query] & labels.known
        figures, intervals = agreement.bootstrap(self._pair_statistics, sums, self._rng())
        if np.count_nonzero(sums[:, 0] > 1) < MIN_QUERIES:
            for name in ("within_correlation", "within_slope", "residual_sd"):
                intervals.pop(name, None)
        human, score, notes = self.people.median[rows], labels.score[rows], []
        if not len(human):
            notes.append("The judge labelled none of these pairs.")
        elif figures["qwk"] is None:
            notes.append("People gave all these pairs one label, so QWK is undefined.")
        elif np.ptp(labels.level[rows]) == 0:
            notes.append("The judge gave all these pairs one label.")
        elif figures["within_correlation"] is None:
            notes.append("No query has two results that people graded differently, so nothing is known within queries.")
        if 0 < len(sums) < MIN_QUERIES:
            size = f"{counted(len(human), 'pair')} of {counted(len(sums), 'query', 'queries')}"
            notes.append(f"Only {size}: too few for a confidence interval.")
        ranks = agreement.rank_correlations(human, score)
        return figures | {
            "pairs": len(human),
            "queries": len(sums),
            "tau_c": ranks["tau_c"],
            "pair_spearman": ranks["spearman_rho"],
            "intervals": intervals,
            "notes": notes,
        }

    def _list_figures(self, scores: Floats | None, queries: Mask) -> dict[str, Any]:
        human = judged = np.empty((0, len(SCORES)))
        if self.arms and scores is not None:
            usable = self.arms.among(queries) & np.isfinite(self.arms.human + scores).any(axis=1)
            human, judged = self.arms.human[usable], scores[usable]
        figures, intervals = agreement.bootstrap(
            agreement.list_statistics, agreement.list_sums(human, judged), self._rng()
        )
        ranks, rank_intervals = agreement.bootstrap_ranks(human[:, :2], judged[:, :2], self._rng())
        errors, notes = (judged - human).round(12), []
        paired = np.isfinite(errors[:, 2])
        if (changed := np.count_nonzero(human[paired, 2].round(12))) < MIN_QUERIES and self.arms:
            intervals.pop("slope", None)
            notes.append(f"The slope of deltas needs {MIN_QUERIES} fully labelled queries that changed, not {changed}.")
        return ranks | {
            "slope": figures["slope"],
            "paired_queries": int(paired.sum()),
            "query_error": _error(errors[:, :2]),
            "paired_error": _error(errors[:, 2]),
            "human_delta": float(human[paired, 2].mean()) if paired.any() else None,
            "judge_delta": float(judged[paired, 2].mean()) if paired.any() else None,
            "intervals": rank_intervals | intervals,
            "notes": notes,
        }

    def _calibration(self, human: Floats, judged: Floats) -> list[Bin]:
        place = np.rint((judged - 1) / 4 * _BINS).astype(np.int64)
        totals = zip(np.bincount(place), sum_by(place, judged, 0), sum_by(place, human, 0), strict=True)
        on_scale = self.people.scale.from_grades
        return [Bin(int(n), float(on_scale(own / n)), float(on_scale(theirs / n))) for n, own, theirs in totals if n]

    def _worst(self, judged: Floats) -> list[Disagreement]:
        """The widest gaps, at most one for each query, so that one odd query does not fill the list."""
        people, human = self.people, self.people.ratings.grade
        gaps = np.nan_to_num(np.abs(human - judged))
        widest = np.maximum.reduceat(gaps, np.flatnonzero(np.diff(people.query, prepend=-1)))
        queries = [n for n in np.argsort(-widest, kind="stable")[:_WORST] if widest[n] > 2 / (people.levels - 1)]
        rows = np.array([np.argmax(gaps * (people.query == query)) for query in queries], np.int64)
        named = with_texts(people.named_pairs[rows], self.texts).iter_rows(named=True)
        grades = people.scale.from_grades(np.column_stack([human[rows], judged[rows]])).tolist()
        return [
            Disagreement(pair["query"], pair.get("market"), pair["item_id"], *both)
            for pair, both in zip(named, grades, strict=True)
        ]


def _error(errors: Floats) -> Error | None:
    errors = errors[np.isfinite(errors)]
    return Error(float(errors.mean()), *np.quantile(errors, [0.1, 0.9]).tolist()) if len(errors) else None
