"""Grade pairs, and write the labels to a table."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import polars as pl

from relgauge.common.errors import InputError
from relgauge.common.files import home, replacing
from relgauge.common.options import RAY_HELP, not_both
from relgauge.common.result import Result
from relgauge.judges.distributed.spec import chosen_judge
from relgauge.labelling.labeller import CHANCES, Labeller
from relgauge.labelling.problems import count_problems, require_labels
from relgauge.labelling.query_text import in_words
from relgauge.tables.arms import read_pairs
from relgauge.tables.labels import AS_JUDGED
from relgauge.tables.queries import read_queries
from relgauge.tables.source import Source
from relgauge.tables.write import check_writable, refuse_replacing, write_table


@dataclass(frozen=True, repr=False)
class Shown(Result):
    """One pair, as the judge met it."""

    query: str
    item_id: str
    prompt: str
    image: str | None
    label: int | None
    score: float | None
    probabilities: list[float] | None

    def summary(self) -> str:
        answer = "no grade"
        if self.probabilities:
            chances = "  ".join(f"{grade}: {chance:.3f}" for grade, chance in enumerate(self.probabilities, 1))
            answer = f"label {self.label}, score {self.score:.2f}   ({chances})"
        return f"{self.prompt}\n\nImage:  {self.image or 'none'}\nAnswer: {answer}"


@dataclass(frozen=True, repr=False)
class Labelling(Result):
    judge: str
    pairs: int
    labels_new: int
    labels_missing: int
    images_gone: int
    grades: list[int]  # how many pairs have each label, from 1 to 5
    problems: dict[str, int]
    out: str | None
    shown: Shown | None
    labels: pl.DataFrame = field(repr=False)

    def summary(self) -> str:
        if self.shown:
            return self.shown.summary()
        labelled = self.pairs - self.labels_missing
        lines = [
            f"Labelled {labelled:,} of {self.pairs:,} pairs with the judge {self.judge}: "
            f"{self.labels_new:,} new, {labelled - self.labels_new:,} from the store.",
            "Labels  " + "   ".join(f"{grade}: {count:,}" for grade, count in enumerate(self.grades, 1)),
        ]
        if self.images_gone:
            lines.append(f"{self.images_gone:,} judged on their text alone: the image is gone (404).")
        for problem, count in self.problems.items():
            items = self.labels.filter(pl.col("problem") == problem)["item_id"].unique(maintain_order=True)
            more = f" and {len(items) - 3:,} more" if len(items) > 3 else ""
            lines.append(f"{count:,} with no label: {problem} (items {', '.join(map(repr, items[:3]))}{more}).")
        lines.append(f"Written to {self.out}" if self.out else "Name a file with --out to write them as a table.")
        return "\n".join(lines)


def label(
    pairs: Annotated[Source, "a table of query and item_id, such as an arm"],
    *,
    items: Annotated[Source, "the catalogue: item_id, image and text columns"],
    judge: Annotated[str | Path, "default, a hub model id, a trained judge's folder or a server's URL"] = "default",
    out: Annotated[str | Path | None, "the table to write: query, item_id, label, score and p1 to p5"] = None,
    queries: Annotated[Source | None, "id and text, for pairs that name queries by id"] = None,
    show: Annotated[int | None, "judge only pair number SHOW, from 1, and show its prompt, image and answer"] = None,
    guideline: Annotated[str | Path | None, "a text file that tells a VLM judge what the five grades mean"] = None,
    image_size: Annotated[int | None, "the pixels a side that a VLM judge sees"] = None,
    precision: Annotated[
        str | None, "int8 or float8 for speed, or float32, bfloat16, float16 (default: by machine)"
    ] = None,
    ray: Annotated[str | int | None, RAY_HELP] = None,
    headers: Annotated[Sequence[str], "'Name: value' or 'HOST Name: value', sent for images at URLs"] = (),
    columns: Annotated[Sequence[str], "your names for columns, as ours=yours"] = (),
) -> Labelling:
    """Grade each distinct pair from 1 to 5. A pair that cannot be judged gets a problem, never a grade."""
    not_both(show=show, out=out)
    wanted = everything = read_pairs(pairs, columns=columns)
    if show is not None:
        if not 1 <= show <= wanted.height:
            raise InputError(f"--show takes the number of a pair, from 1 to {wanted.height:,}")
        wanted = wanted[show - 1]
    if out is not None:
        check_writable(out)
        refuse_replacing(out, pairs, items, queries)
    worded = in_words(wanted, None if queries is None else read_queries(queries, columns=columns))

    with (
        chosen_judge(judge, ray=ray, guideline=guideline, image_size=image_size, precision=precision) as spec,
        Labeller(spec, items, columns=columns, headers=headers) as labeller,
    ):
        if show is not None:
            labeller.take_one_of(everything, with_headers=bool(headers))
        labels = labeller.label(worded)
        shown = None if show is None else _show(labeller, labels)
    require_labels(labels)
    problems = count_problems(labels)
    added = (
        [pl.Series(AS_JUDGED, spec.stretch.place(labels["score"].to_numpy())).fill_nan(None)] if spec.stretch else []
    )
    added += [labels["problem"]] if problems else []
    table = wanted.hstack(labels.select("label", "score", *CHANCES, *added))
    if out is not None:
        write_table(table.with_columns(pl.col("score", *CHANCES, f"^{AS_JUDGED}$").round(6)), out)
    return Labelling(
        judge=spec.name,
        pairs=labels.height,
        labels_new=int(labels["new"].sum()),
        labels_missing=sum(problems.values()),
        images_gone=int(labels["image_gone"].sum()),
        grades=[int((labels["label"] == grade).sum()) for grade in range(1, 6)],
        problems=problems,
        out=None if out is None else str(out),
        shown=shown,
        labels=table,
    )


def _show(labeller: Labeller, labels: pl.DataFrame) -> Shown:
    row = labels.row(0, named=True)
    case = labeller.case(labels)
    prompt, picture = labeller.judge().explain(case)
    path = None
    if picture is not None:
        path = home() / "shown" / f"{hashlib.sha256(picture.tobytes()).hexdigest()[:12]}.png"
        with replacing(path) as draft:
            picture.save(draft)
    chances = None if row["label"] is None else [row[name] for name in CHANCES]
    return Shown(row["query"], row["item_id"], prompt, str(path) if path else None, row["label"], row["score"], chances)
