"""Getting the grades of an experiment's pairs: from a table of labels, from a judge, or from people and a judge."""

from typing import TYPE_CHECKING, Protocol

import numpy as np
import polars as pl

from relgauge.common.errors import InputError
from relgauge.experiment.alignment import by_id, query_keys, refuse_respelled_ids, require_overlap
from relgauge.experiment.experiment import AlignedArms, Experiment, indices
from relgauge.experiment.lookup import match_pairs
from relgauge.labelling.error_model import Overlap
from relgauge.labelling.problems import require_labels
from relgauge.labelling.query_text import in_words
from relgauge.stats.arrays import Floats, Indices, Mask, sum_by
from relgauge.stats.label_error import rater_variance
from relgauge.stats.metric import LOWEST_GRADE
from relgauge.tables.labels import AS_JUDGED, JUDGE_ERROR, PROBABILITIES, Scale

if TYPE_CHECKING:
    from relgauge.labelling.labeller import Labeller

_GRADES = ("label", "score", AS_JUDGED)
_QUIET_PAIRS = 500  # after the first request, one for fewer pairs shows no progress
_CALIBRATION_PAIRS = 100, 1000  # the judge also labels this many human-labelled pairs: minimum, maximum


class Grader(Protocol):
    def grade(self, pairs: Indices) -> pl.DataFrame:
        """One row for each pair: label (on 1 to 5, or null), problem, image_gone and new.

        A model's rows also have score and p1 to p5. People's have variance, if enough pairs have several raters.
        """
        ...


def as_grades(labels: pl.DataFrame, scale: Scale, texts: pl.DataFrame | None) -> pl.DataFrame:
    """query, [market], item_id and label, on 1 to 5. A judge's table keeps score, as_judged, p1 to p5 and reason."""
    keys = [*query_keys(labels), "item_id"]
    grades = {name: scale.to_grades(pl.col(name)) for name in _GRADES if name in labels.columns}
    others = [*PROBABILITIES, f"^(reason|{JUDGE_ERROR})$"] if "p1" in labels.columns else []
    return by_id(labels.select(*keys, *others, **grades), texts, every_id=True)


def find_pairs(
    experiment: AlignedArms, table: pl.DataFrame, *, check_each_arm: bool = False
) -> tuple[Indices, Indices]:
    """Match a table of labels to the experiment's pairs. Returns the matching rows' numbers, and each one's pair."""
    names = experiment.names
    names = names.with_columns(query="query_id") if "query_id" in names.columns else names
    rows, pair = match_pairs(names, experiment.pairs, table, ("the arms", "the labels"))
    pairs = experiment.pairs.height
    labelled = np.bincount(pair, minlength=pairs) > 0
    if not labelled.all():
        results = names.select("query")[experiment.pairs["query_no"]].with_columns(experiment.pairs["item_id"])
        refuse_respelled_ids(results, table, ("the arms", "the labels"))

    # Where a missing label counts as the lowest, one arm with damaged ids would silently lose.
    sides = {"the arms' list of results": np.ones(pairs, bool)}
    if check_each_arm:
        slot_pairs, arms = indices(experiment.slots["pair"]), len(experiment.lacks)
        for arm in range(arms):
            name = ("control", "treatment")[arm] if isinstance(experiment, Experiment) else f"arm {arm + 1}"
            sides[name] = np.bincount(slot_pairs[experiment.slot_arms == arm], minlength=pairs) > 0
    for name, listed in sides.items():
        if (shared := np.count_nonzero(labelled[listed])) < listed.sum() / 2:
            chosen = experiment.pairs.filter(listed)
            own = names.select(query_keys(names, table))[chosen["query_no"]].with_columns(chosen["item_id"])
            require_overlap(int(shared), "pairs", {name: own, "the table of labels": table})
    return rows, pair


class TableGrader:
    """Looks up grades in a table of labels. A pair with several raters gets their mean."""

    def __init__(self, experiment: AlignedArms, labels: pl.DataFrame, *, check_each_arm: bool) -> None:
        if labels.is_empty():
            raise InputError("the table of labels has no label")
        rows, pair = find_pairs(experiment, labels, check_each_arm=check_each_arm)
        ratings = np.bincount(pair, minlength=experiment.pairs.height)
        self.has_label: Mask = ratings > 0
        divisor = np.where(self.has_label, ratings, np.nan)
        numbers = (*_GRADES, *PROBABILITIES, JUDGE_ERROR)
        values = {name: labels[name].to_numpy()[rows] for name in numbers if name in labels.columns}
        means = {name: sum_by(pair, column, len(ratings)) / divisor for name, column in values.items()}
        if "p1" not in means and len(pair) > (labelled := int(self.has_label.sum())):
            variance = rater_variance(values["label"] - means["label"][pair], labelled)
            means |= {} if variance is None else {"variance": variance / divisor}
        self._grades = pl.DataFrame(means)
        if "reason" in labels.columns:
            row_of_pair = pl.repeat(None, len(ratings), dtype=pl.Int64, eager=True).scatter(pair, rows)
            self._grades = self._grades.with_columns(labels["reason"].gather(row_of_pair))

    def grade(self, pairs: Indices) -> pl.DataFrame:
        problem = pl.when(pl.col("label").is_null()).then(pl.lit("the table of labels lacks the pair"))
        return self._grades[pairs].fill_nan(None).with_columns(problem=problem, image_gone=False, new=False)


class JudgeGrader:
    """Asks a judge for grades."""

    def __init__(self, experiment: AlignedArms, labeller: Labeller) -> None:
        self._experiment, self._labeller, self._has_labels = experiment, labeller, False
        names = experiment.names[experiment.pairs["query_no"].unique()]
        if "query_id" in names.columns:
            texts = names.select(id="query_id", text="query").filter(pl.col("id") != pl.col("text")).unique("id")
            in_words(names.select(query="query_id"), texts)
        else:
            in_words(names, None)

    def grade(self, pairs: Indices) -> pl.DataFrame:
        named = self._experiment.named_pairs(pairs)
        labels = self._labeller.label(named, quiet=self._has_labels and len(pairs) < _QUIET_PAIRS)
        if not self._has_labels:
            require_labels(labels)
            self._has_labels = True
        return self._without_text_only_labels(pairs, labels).drop(named.columns)

    def _without_text_only_labels(self, pairs: Indices, labels: pl.DataFrame) -> pl.DataFrame:
        """Discard the text-only labels of items whose image is gone, if an arm has enough of them to bias delta."""
        from relgauge.labelling.catalogue import GONE_LIMIT

        if not labels["image_gone"].any():
            return labels
        slots = self._experiment.slots.select("pair", arm=self._experiment.slot_arms)
        seen = labels.with_columns(pair=pl.Series(pairs, dtype=pl.UInt32)).join(slots, on="pair")
        shares = seen.unique(["arm", "item_id"]).group_by("arm").agg(pl.mean("image_gone"))["image_gone"]
        if not (shares >= GONE_LIMIT).any():
            return labels
        why = f"the image is gone (404), like {GONE_LIMIT:.0%} or more of one arm's images: too many to judge on text"
        return labels.with_columns(
            pl.when(~pl.col("image_gone")).then(pl.col("label", "score", r"^p\d$")),
            problem=pl.when("image_gone").then(pl.lit(why)).otherwise("problem"),
            new=pl.col("new") & ~pl.col("image_gone"),
            image_gone=False,
        )


class MixedGrader:
    """People's label where there is one, and otherwise the model's."""

    def __init__(self, people: TableGrader, model: Grader) -> None:
        self._people, self._model, self.has_human_label = people, model, people.has_label

    def grade(self, pairs: Indices) -> pl.DataFrame:
        by_people = self._people.has_label[pairs]
        parts = [self._people.grade(pairs[by_people]).with_columns(score="label")]
        if not by_people.all():
            parts.append(self._model.grade(pairs[~by_people]))
        return pl.concat(parts, how="diagonal_relaxed")[np.argsort(np.argsort(~by_people, kind="stable"))]

    def calibration_pairs(self, rng: np.random.Generator) -> Indices:
        """The human-labelled pairs on which the model is calibrated: all for a table, or a sample for a judge."""
        pairs = np.flatnonzero(self._people.has_label)
        if isinstance(self._model, TableGrader):
            return pairs
        size = 0 if self._people.has_label.all() else np.clip(len(pairs) // 2, *_CALIBRATION_PAIRS)
        return np.sort(rng.permutation(pairs)[:size])

    def overlap(self, experiment: AlignedArms, use: str, rng: np.random.Generator) -> Overlap:
        pairs = self.calibration_pairs(rng)
        people = self._people.grade(pairs)["label"].to_numpy()
        judge = self._model.grade(pairs)[use].cast(pl.Float64).to_numpy() if len(pairs) else people
        known = ~np.isnan(judge)
        return Overlap(indices(experiment.pairs["query_no"])[pairs[known]], people[known], judge[known])


class LabelCache:
    """The labels that an experiment has asked for so far. Each pair is asked for once."""

    def __init__(self, pairs: int, grader: Grader, *, use: str, unlabelled: str, by_model: Mask | bool = False) -> None:
        self.grades: Floats = np.full(pairs, np.nan)
        self.by_model: Mask = np.broadcast_to(by_model, pairs)
        self._asked = np.zeros(pairs, bool)
        self._grader, self._use = grader, use
        self._missing_grade = LOWEST_GRADE if unlabelled == "lowest" else None
        self._parts: list[pl.DataFrame] = []

    def ask(self, pairs: Indices) -> Floats:
        pairs = pairs[~self._asked[pairs]]
        if len(pairs):
            part = self._grader.grade(pairs)
            part = part.with_columns(
                pair=pairs,
                grade=pl.coalesce(pl.col(self._use).cast(pl.Float64), pl.lit(self._missing_grade, pl.Float64)),
                variance=_variance(part),
                by_model=self.by_model[pairs],
            )
            self._parts.append(part)
            self._asked[pairs], self.grades[pairs] = True, part["grade"].to_numpy()
        return self.grades

    def table(self) -> pl.DataFrame:
        """The grader's rows, with pair, grade (the value that counts), variance (or null) and by_model."""
        if not self._parts:
            numbers = {"pair": pl.Int64, "problem": pl.String} | dict.fromkeys(
                ("label", "grade", "variance"), pl.Float64
            )
            return pl.DataFrame(schema=numbers | dict.fromkeys(("image_gone", "new", "by_model"), pl.Boolean))
        labels = pl.concat(self._parts, how="diagonal_relaxed")
        self._parts = [labels if labels["pair"].is_sorted() else labels.sort("pair")]
        return self._parts[0]


def _variance(labels: pl.DataFrame) -> pl.Expr:
    """A label's variance: that of a judge's distribution over the five grades, or of the mean of people's ratings."""
    sources = [pl.col("variance")] if "variance" in labels.columns else []
    if "p1" in labels.columns:
        first, second = (sum(pl.col(p) * place**power for place, p in enumerate(PROBABILITIES)) for power in (1, 2))
        sources.append((pl.lit(0) + second - first * first).clip(0, None))
    return pl.coalesce(*sources, pl.lit(None)).cast(pl.Float64)
