"""What `label` returns."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import polars as pl

from relgauge.common.files import home, replacing
from relgauge.common.result import Result
from relgauge.judges.usage import TokenUsage
from relgauge.labelling.labeller import Labeller
from relgauge.labelling.problems import count_problems
from relgauge.tables.labels import PROBABILITIES


@dataclass(frozen=True, repr=False)
class Shown(Result):
    """One pair's prompt, image and answer, for `--show`."""

    query: str
    item_id: str
    prompt: str
    image: str | None
    label: int | None
    score: float | None
    probabilities: list[float] | None
    reason: str | None

    @classmethod
    def of(cls, labeller: Labeller, labels: pl.DataFrame) -> Self:
        row = labels.row(0, named=True)
        judge, case = labeller.judge(), labeller.case(labels)
        given = f"{row['query']}\n{dict(case.fields)}", case.image
        prompt, picture = judge.explain(case) if hasattr(judge, "explain") else given
        path = None
        if picture is not None:
            path = home() / "shown" / f"{hashlib.sha256(picture.tobytes()).hexdigest()[:12]}.png"
            with replacing(path) as draft:
                picture.save(draft)
        probabilities = None if row["label"] is None else [row[name] for name in PROBABILITIES]
        image = str(path) if path else None
        return cls(
            row["query"], row["item_id"], prompt, image, row["label"], row["score"], probabilities, row.get("reason")
        )

    def summary(self) -> str:
        answer = "no grade"
        if self.probabilities:
            shares = "  ".join(f"{grade}: {share:.3f}" for grade, share in enumerate(self.probabilities, 1))
            answer = f"label {self.label}, score {self.score:.2f}   ({shares})"
        reason = f"\nReason: {self.reason}" if self.reason else ""
        return f"{self.prompt}\n\nImage:  {self.image or 'none'}\nAnswer: {answer}{reason}"


@dataclass(frozen=True, repr=False)
class Labelling(Result):
    judge: str
    pairs: int
    labels_new: int
    labels_missing: int
    images_gone: int
    grades: list[int]  # how many pairs have each label, from 1 to 5
    problems: dict[str, int]
    tokens: TokenUsage | None  # of a server judge
    notices: list[str]  # how the input files were read
    out: str | None
    shown: Shown | None
    labels: pl.DataFrame = field(repr=False)

    @classmethod
    def of(
        cls,
        labeller: Labeller,
        labels: pl.DataFrame,
        table: pl.DataFrame,
        out: str | Path | None,
        notices: list[str],
        *,
        show: bool,
    ) -> Self:
        problems = count_problems(labels)
        return cls(
            judge=labeller.spec.name,
            pairs=labels.height,
            labels_new=int(labels["new"].sum()),
            labels_missing=sum(problems.values()),
            images_gone=int(labels["image_gone"].sum()),
            grades=[int((labels["label"] == grade).sum()) for grade in range(1, 6)],
            problems=problems,
            tokens=labeller.usage(),
            notices=notices,
            out=None if out is None else str(out),
            shown=Shown.of(labeller, labels) if show else None,
            labels=table if problems else table.drop("problem"),
        )

    def summary(self) -> str:
        if self.shown:
            return self.shown.summary() + (f"\n{self.tokens}" if self.tokens else "")
        labelled = self.pairs - self.labels_missing
        lines = [
            f"Labelled {labelled:,} of {self.pairs:,} pairs with the judge {self.judge}: "
            f"{self.labels_new:,} new, {labelled - self.labels_new:,} from the store.",
            "Labels  " + "   ".join(f"{grade}: {count:,}" for grade, count in enumerate(self.grades, 1)),
        ]
        if self.images_gone:
            lines.append(f"{self.images_gone:,} judged on their text alone: the image is gone.")
        for problem, count in self.problems.items():
            items = self.labels.filter(pl.col("problem") == problem)["item_id"].unique(maintain_order=True)
            more = f" and {len(items) - 3:,} more" if len(items) > 3 else ""
            lines.append(f"{count:,} with no label: {problem} (items {', '.join(map(repr, items[:3]))}{more}).")
        if "reason" in self.labels.columns:
            lines.append(f"{self.labels['reason'].count():,} have a reason.")
        if self.tokens:
            lines.append(str(self.tokens))
        lines.append(f"Written to {self.out}" if self.out else "Name a file with --out to write them as a table.")
        return "\n".join(lines)
