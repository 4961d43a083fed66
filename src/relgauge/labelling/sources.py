"""Where a run's labels come from: people's tables, a judge, a table of a model's labels, or people and a model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import polars as pl

from relgauge.common import options
from relgauge.common.errors import InputError
from relgauge.common.text import notice
from relgauge.experiment.alignment import with_matching_ids
from relgauge.experiment.experiment import AlignedArms, indices
from relgauge.judges.validation import Validation, read_validation
from relgauge.labelling.blindness import LARGEST_P, LEAST_DROP, BlindnessCheck, check_blindness
from relgauge.labelling.error_model import ErrorModel
from relgauge.labelling.graders import Grader, JudgeGrader, LabelCache, MixedGrader, TableGrader, as_grades
from relgauge.labelling.options import JudgeOptions
from relgauge.labelling.table import label_table
from relgauge.stats.arrays import Floats
from relgauge.stats.label_error import DEFAULT_JUDGE_ERROR
from relgauge.stats.metric import LOWEST_GRADE, TOP_GRADE
from relgauge.tables.labels import GRADES, JUDGE_ERROR, PROBABILITIES, Scale, read_labels_and_scale
from relgauge.tables.source import Source, digest, name_of

if TYPE_CHECKING:
    from relgauge.labelling.labeller import Labeller

_LEAST_SPREAD = LEAST_DROP / 2  # the standard deviation of two equal groups of grades that are LEAST_DROP apart


@dataclass(frozen=True)
class LabelOptions:
    """The options that choose a run's labels. Any job with a parameter of one of these names passes it."""

    labels: Source | Sequence[Source] | None = None
    judge: Any = None
    judged: Source | None = None
    items: Source | None = None
    scale: str | None = None
    judged_scale: str | None = None
    use: str | None = None
    unlabelled: str = "bound"
    validation: str | Path | None = None
    judge_error: float | None = None
    columns: Sequence[str] = ()

    @classmethod
    def pick(cls, arguments: Mapping[str, Any]) -> Self:
        return cls(**{field.name: arguments[field.name] for field in fields(cls) if field.name in arguments})

    def __post_init__(self) -> None:
        options.not_both(judge=self.judge, judged=self.judged)
        options.one_of(self.unlabelled, "--unlabelled", "bound", "lowest")
        options.one_of(self.use or "score", "--use", "score", "label")
        if self.judge_error is not None and not 0 <= self.judge_error <= TOP_GRADE - LOWEST_GRADE:
            raise InputError(f"--judge-error takes a number of grades from 0 to 4, such as 0.3, not {self.judge_error}")
        if self.asks_a_judge and self.items is None:
            raise InputError("give --items, the catalogue for a judge to read, or --labels that you already have")

    @property
    def tables(self) -> list[Source]:
        given: Any = self.labels
        return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]

    @property
    def asks_a_judge(self) -> bool:
        return self.judge is not None or (not self.tables and self.judged is None)


@dataclass(frozen=True)
class LabelTable:
    name: str
    grades: pl.DataFrame  # as `as_grades` gives them
    scale: Scale

    @classmethod
    def read(cls, source: Source, scale: str | None, texts: pl.DataFrame | None, columns: Sequence[str]) -> Self:
        labels, used_scale = read_labels_and_scale(source, scale, columns=columns)
        return cls(name_of(source), as_grades(labels, used_scale, texts), used_scale)

    @classmethod
    def joined(cls, tables: Sequence[LabelTable]) -> LabelTable | None:
        """A pair that is in several tables has several raters."""
        if len({"market" in table.grades.columns for table in tables}) > 1:
            raise InputError("some tables of --labels have a market column and some do not. Add it to all, or to none")
        if not tables:
            return None
        grades = pl.concat([table.grades for table in tables], how="diagonal_relaxed")
        return cls(" and ".join(table.name for table in tables), grades, tables[0].scale)

    def as_model_labels(self) -> LabelTable:
        """Add score and p1 to p5. These columns mark the run's labels.csv as a model's when it is read back."""
        grades = self.grades if "score" in self.grades.columns else self.grades.with_columns(score="label")
        if "p1" not in grades.columns:
            nearness = {name: 1 - (pl.col("score") - grade).abs() for grade, name in enumerate(PROBABILITIES, 1)}
            grades = grades.with_columns(**{name: share.clip(0, 1) for name, share in nearness.items()})
        return LabelTable(self.name, grades, self.scale)


@dataclass(frozen=True)
class LabelSource:
    """A run has people's labels, a model's, or both. The model is a judge that is asked, or a table."""

    people: LabelTable | None
    model_table: LabelTable | None
    labeller: Labeller | None
    validation: Validation | None
    options: LabelOptions

    @property
    def kind(self) -> Literal["people", "model", "mixed"]:
        return "model" if not self.people else "mixed" if self.model_table or self.labeller else "people"

    @property
    def name(self) -> str:
        parts = (self.people, self.model_table, self.labeller and self.labeller.spec)
        return " and ".join(part.name for part in parts if part)

    @property
    def use(self) -> str:
        return self.options.use or ("label" if self.kind == "people" else "score")

    @property
    def scale(self) -> Scale:
        """The scale that the team's labels are on."""
        table = self.people or self.model_table
        return Scale.parse(self.options.scale) if self.options.scale else table.scale if table else GRADES

    @property
    def is_constant(self) -> bool:
        return self.people is not None and self.people.grades["label"].n_unique() == 1

    @property
    def guideline(self) -> str | None:
        return self.labeller.spec.identity.get("guideline") if self.labeller else None

    def rate(self) -> float | None:
        return self.labeller.rate() if self.labeller else None

    def inputs(self) -> dict[str, Any]:
        """Hashes and settings with which the run can be repeated."""
        tables = {f"labels {n}" if n > 1 else "labels": table for n, table in enumerate(self.options.tables, 1)}
        found = {name: digest(t) for name, t in (tables | {"judged": self.options.judged}).items() if t is not None}
        if self.labeller:
            found |= {"items": self.labeller.items_digest(), "judge": self.labeller.spec.fingerprint}
        return found | ({"scale": str(self.scale)} if self.options.scale or self.people or self.model_table else {})

    def label_table(self, arms: AlignedArms, labels: pl.DataFrame) -> pl.DataFrame:
        """The labels of a run, with their queries and items, as a table that --labels reads back."""
        if self.kind == "mixed" and labels.height:
            # Write calibrated scores: when this table is read back, it has no pair with both labels to calibrate on.
            labels = labels.with_columns(score="grade")
        return label_table(arms.named_pairs(indices(labels["pair"])), labels)

    def matched_with(self, arms: Mapping[str, pl.DataFrame]) -> tuple[dict[str, pl.DataFrame], LabelSource]:
        """The arms and these labels, with ids that pandas saved as 7.0 rewritten as 7 if that makes them match."""
        own = {name: table for name in ("people", "model_table") if (table := getattr(self, name))}
        frames = [*arms.values(), *(table.grades for table in own.values())]
        frames = with_matching_ids(frames, items=self.options.items, columns=self.options.columns)
        tables = {name: replace(own[name], grades=frame) for name, frame in zip(own, frames[len(arms) :], strict=True)}
        return dict(zip(arms, frames, strict=False)), replace(self, **tables)

    def grader(self, experiment: AlignedArms) -> Grader:
        check = self.options.unlabelled == "lowest" and self.kind != "mixed"
        people, model = (
            table and TableGrader(experiment, table.grades, check_each_arm=check)
            for table in (self.people, self.model_table)
        )
        judge = JudgeGrader(experiment, self.labeller) if self.labeller else model
        return MixedGrader(people, judge) if people and judge else people or judge  # type: ignore[return-value]

    def open(self, experiment: AlignedArms, rng: np.random.Generator) -> tuple[LabelCache, ErrorModel]:
        """The experiment's labels, to be asked for as they are needed, and what is known about their errors."""
        grader, given = self.grader(experiment), self.options.judge_error
        by_model, overlap = np.full(experiment.pairs.height, self.kind == "model"), None
        if isinstance(grader, MixedGrader):
            by_model, overlap = ~grader.has_human_label, grader.overlap(experiment, self.use, rng)
        cache = LabelCache(len(by_model), grader, use=self.use, unlabelled=self.options.unlabelled, by_model=by_model)
        measured = self.validation.judge_error if self.validation else None
        stated = measured if given is None else given
        return cache, ErrorModel(
            judge_error=self._default_judge_error(experiment) if stated is None else stated,
            people_error=given if given and self.kind == "people" else 0.0,
            noisy=given != 0,
            validation=self.validation if given != 0 and measured is not None else None,
            overlap=overlap,
        )

    def _default_judge_error(self, experiment: AlignedArms) -> float:
        if self.model_table and JUDGE_ERROR in self.model_table.grades.columns:
            judged = self.model_table.grades.drop_nulls("p1")
            stated = judged.select(pl.col(JUDGE_ERROR).fill_null(DEFAULT_JUDGE_ERROR).mean().round(6)).item()
            return stated or DEFAULT_JUDGE_ERROR
        own = self.labeller and self.labeller.spec.judge_error and self.labeller.judge_error(experiment.named_pairs())
        return own or DEFAULT_JUDGE_ERROR

    def check(
        self, experiment: AlignedArms, grades: Floats, rng: np.random.Generator
    ) -> tuple[BlindnessCheck | None, str | None]:
        """Run the blindness check if there is a judge. Also returns why the labels are unreliable, if they are."""
        blindness = None
        if self.labeller and not np.isnan(grades).all():
            blindness = check_blindness(experiment, self.labeller, grades, self.use, rng)
        if self.validation and self.validation.fitness == "not_fit":
            return blindness, f"The judge failed its validation. {self.validation.statement}"
        if blindness and not blindness.passed:
            return blindness, _why_blind(blindness)
        if self.model_table and self.model_table.grades[self.use].to_numpy().std() < _LEAST_SPREAD:
            return None, "The judge that wrote this table gave nearly every pair one grade, so it may be blind."
        return blindness, None


@contextmanager
def open_labels(chosen: LabelOptions, judge: JudgeOptions, texts: pl.DataFrame | None) -> Iterator[LabelSource]:
    tables = [LabelTable.read(source, chosen.scale, texts, chosen.columns) for source in chosen.tables]
    people = LabelTable.joined([table for table in tables if "p1" not in table.grades.columns])
    model = LabelTable.joined([table.as_model_labels() for table in tables if "p1" in table.grades.columns])
    if model and (chosen.judge is not None or chosen.judged is not None):
        raise InputError(
            f"{model.name} has the columns p1 to p5, so it holds a model's labels, and a run takes one model. "
            "With --judge or --judged, --labels is for people's labels"
        )
    if chosen.judged is not None:
        model = LabelTable.read(
            chosen.judged, chosen.judged_scale or chosen.scale, texts, chosen.columns
        ).as_model_labels()
    if people and not (model or chosen.asks_a_judge) and chosen.use == "score":
        raise InputError(f"--use score needs a table that `relgauge label` wrote, and {people.name} is not one")
    with ExitStack() as stack:
        labeller, validation = None, None
        if chosen.asks_a_judge and chosen.items is not None:
            labeller = stack.enter_context(judge.open(chosen.judge, chosen.items))
        if chosen.validation is not None and (labeller or model):
            spec, table = labeller.spec if labeller else None, model.name if model else None
            validation = read_validation(
                chosen.validation, judge=spec, table=table, grades=model.grades if model else None
            )
        elif chosen.validation is not None:
            notice("--validation is not used, since the labels are people's. For a model's table, use --judged.")
        yield LabelSource(people, model, labeller, validation, chosen)


def _why_blind(check: BlindnessCheck) -> str:
    if check.drop is None:
        return "The judge could not be checked for blindness: that takes two queries, and results in the top three."
    return (
        f"The judge may be blind: {check.pairs} top results scored only {check.drop:.2f} grades lower when shown with "
        f"another query (p = {check.p_value:.2g}), and the check requires a drop of {LEAST_DROP} with p < {LARGEST_P}. "
        "Use another judge, or `relgauge train` this one."
    )
