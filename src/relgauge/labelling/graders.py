"""Where an experiment's grades come from: a table of labels, or a judge."""

from typing import TYPE_CHECKING, Protocol

import numpy as np
import polars as pl

from relgauge.common.errors import InputError
from relgauge.experiment.alignment import by_id, query_keys, refuse_two_markets, require_overlap
from relgauge.experiment.experiment import Experiment, indices
from relgauge.labelling.problems import require_labels
from relgauge.labelling.query_text import in_words
from relgauge.stats.arrays import Floats, Indices
from relgauge.stats.metric import LOWEST_GRADE
from relgauge.tables.labels import AS_JUDGED, Scale

if TYPE_CHECKING:
    from relgauge.labelling.labeller import Labeller


class Grader(Protocol):
    def grade(self, pairs: Indices) -> pl.DataFrame:
        """A row a pair: label and perhaps score (on 1 to 5, null if there is none), problem, image_gone and new."""
        ...


def as_grades(labels: pl.DataFrame, scale: Scale, texts: pl.DataFrame | None) -> pl.DataFrame:
    """query, [market], item_id, label and perhaps score and as_judged, on 1 to 5."""
    keys = [*query_keys(labels), "item_id"]
    grades = [name for name in ("label", "score", AS_JUDGED) if name in labels.columns]
    return by_id(labels.select(*keys, **{name: scale.to_grades(pl.col(name)) for name in grades}), texts, every_id=True)


class TableGrader:
    """Several raters' labels for a pair count as their mean."""

    def __init__(self, experiment: Experiment, labels: pl.DataFrame, *, check_each_arm: bool) -> None:
        if labels.is_empty():
            raise InputError("the table of labels has no label")
        names = experiment.names
        names = names.with_columns(query="query_id") if "query_id" in names.columns else names
        keys = query_keys(names, labels)
        if "market" in labels.columns and "market" not in keys:
            refuse_two_markets(labels, "the labels", "the arms", "item_id")
        grades = [name for name in ("label", "score") if name in labels.columns]
        found = (
            labels.lazy()
            .join(names.lazy().select(keys).with_row_index("query_no"), on=keys, nulls_equal=True)
            .join(experiment.pairs.lazy().with_row_index("pair"), on=["query_no", "item_id"])
            .select("pair", *grades)
            .collect()
        )
        pair, pairs = indices(found["pair"]), experiment.pairs.height
        ratings = np.bincount(pair, minlength=pairs)
        sums = {name: np.bincount(pair, found[name].to_numpy(), pairs) for name in grades}
        self._grades = pl.DataFrame({n: total / np.where(ratings, ratings, np.nan) for n, total in sums.items()})

        # Where a missing label counts as the lowest, one arm with damaged ids would silently lose.
        sides = {"the arms' list of results": np.ones(pairs, bool)}
        if check_each_arm:
            slots = experiment.slots
            for name, rows in (("control", ~slots["treated"]), ("treatment", slots["treated"])):
                sides[name] = np.bincount(indices(slots["pair"].filter(rows)), minlength=pairs) > 0
        for name, listed_pairs in sides.items():
            if (shared := np.count_nonzero(ratings[listed_pairs])) < listed_pairs.sum() / 2:
                chosen = experiment.pairs.filter(listed_pairs)
                own = names.select(keys)[chosen["query_no"]].with_columns(chosen["item_id"])
                require_overlap(int(shared), "pairs", {name: own, "the table of labels": labels})

    def grade(self, pairs: Indices) -> pl.DataFrame:
        return (
            self._grades[pairs]
            .fill_nan(None)
            .with_columns(
                problem=pl.when(pl.col("label").is_null()).then(pl.lit("the table of labels lacks the pair")),
                image_gone=False,
                new=False,
            )
        )


class JudgeGrader:
    def __init__(self, experiment: Experiment, labeller: "Labeller") -> None:
        self._experiment, self._labeller, self._has_labels = experiment, labeller, False
        names = experiment.names[experiment.pairs["query_no"].unique()]
        if "query_id" in names.columns:
            texts = names.select(id="query_id", text="query").filter(pl.col("id") != pl.col("text")).unique("id")
            in_words(names.select(query="query_id"), texts)
        else:
            in_words(names, None)

    def grade(self, pairs: Indices) -> pl.DataFrame:
        named = self._experiment.named_pairs(pairs)
        labels = self._labeller.label(named)
        if not self._has_labels:
            require_labels(labels)
            self._has_labels = True
        return self._without_a_blinded_arm(pairs, labels).drop(named.columns)

    def _without_a_blinded_arm(self, pairs: Indices, labels: pl.DataFrame) -> pl.DataFrame:
        """Text alone stands in for a few lost images. Where one arm lost many, that would be the whole difference."""
        from relgauge.labelling.catalogue import GONE_LIMIT

        if not labels["image_gone"].any():
            return labels
        seen = labels.with_columns(pair=pl.Series(pairs, dtype=pl.UInt32)).join(self._experiment.slots, on="pair")
        shares = seen.unique(["treated", "item_id"]).group_by("treated").agg(pl.mean("image_gone"))["image_gone"]
        if not (shares >= GONE_LIMIT).any():
            return labels
        why = f"the image is gone (404), as are {GONE_LIMIT:.0%} or more of one arm's: too many to judge on text"
        return labels.with_columns(
            pl.when(~pl.col("image_gone")).then(pl.col("label", "score", r"^p\d$")),
            problem=pl.when("image_gone").then(pl.lit(why)).otherwise("problem"),
            new=pl.col("new") & ~pl.col("image_gone"),
            image_gone=False,
        )


class LabelCache:
    """The labels that an experiment has asked for so far. Each pair is asked for once."""

    def __init__(self, pairs: int, grader: Grader, *, use: str, unlabelled: str) -> None:
        self.grades: Floats = np.full(pairs, np.nan)
        self._asked = np.zeros(pairs, bool)
        self._grader, self._use = grader, use
        self._instead = LOWEST_GRADE if unlabelled == "lowest" else None
        self._parts: list[pl.DataFrame] = []

    def ask(self, pairs: Indices) -> Floats:
        pairs = pairs[~self._asked[pairs]]
        if len(pairs):
            part = self._grader.grade(pairs).with_columns(pair=pairs, grade=pl.col(self._use).cast(pl.Float64))
            part = part.with_columns(pl.coalesce("grade", pl.lit(self._instead, pl.Float64)))
            self._parts.append(part)
            self._asked[pairs], self.grades[pairs] = True, part["grade"].to_numpy()
        return self.grades

    def table(self) -> pl.DataFrame:
        """The grader's rows, with pair, and grade: the value that counts."""
        if not self._parts:
            numbers = {"pair": pl.Int64, "label": pl.Float64, "grade": pl.Float64}
            return pl.DataFrame(schema={**numbers, "problem": pl.String, "image_gone": pl.Boolean, "new": pl.Boolean})
        labels = pl.concat(self._parts)
        return labels if labels["pair"].is_sorted() else labels.sort("pair")
