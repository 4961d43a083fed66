"""People's labels as examples to learn from: one row a pair, with its item as the raters saw it."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from relgauge.common.background import ahead
from relgauge.common.errors import InputError
from relgauge.common.progress import Progress
from relgauge.common.text import notice
from relgauge.images.fetching import ImageProblem
from relgauge.images.loader import Images
from relgauge.judges.folder import spread
from relgauge.judges.protocol import Case, JudgeSpec
from relgauge.judges.store import LabelStore
from relgauge.labelling.catalogue import Catalogue, hashed
from relgauge.tables.items import NOT_ITEM_COLUMNS, text_fields
from relgauge.tables.labels import Scale, read_labels_and_scale
from relgauge.tables.source import Source

MOST_LEVELS = 10
FEWEST_PAIRS = 12
HELD_OUT_SHARE = 0.1
HELD_OUT_PAIRS = 200, 20_000  # the minimum and the maximum; at most a third of the pairs are held out
SET_IN_EXPLORER = "set_in_explorer"
_ROWS_AT_ONCE = 20_000


@dataclass(frozen=True)
class Examples:
    """`table` has query, item_id, key, fields (JSON), image, digest, raters and target. An item's rows lie together."""

    table: pl.DataFrame
    images: Images

    def __len__(self) -> int:
        return self.table.height

    @property
    def targets(self) -> NDArray[np.float32]:
        """[pairs, levels]: the share of each pair's raters who chose each level."""
        return self.table["target"].to_numpy()

    @property
    def levels(self) -> int:
        return self.targets.shape[1]

    def cases(self, image_size: int | None) -> Iterator[Case]:
        """Every item with its queries, in the table's order. With no size, no picture is read."""

        def case(item: tuple) -> Case:
            _, fields, image, digest, queries = item
            picture = self.images.picture(image, digest, image_size) if digest and image_size else None
            return Case(json.loads(fields), picture, queries)

        items = chain.from_iterable(
            part.group_by("key", maintain_order=True).agg(pl.col("fields", "image", "digest").first(), "query").rows()
            for part in self.table.iter_slices(_ROWS_AT_ONCE)
        )
        yield from ahead(case, items, threads=4, distance=32)

    def where(self, wanted: pl.Expr | NDArray[np.bool_]) -> "Examples":
        return replace(self, table=self.table.filter(wanted))

    def has_pair(self) -> pl.Expr:
        """Whether a row of another table is one of these pairs."""
        pair = pl.struct("query", "item_id")
        return pair.is_in(self.table.select(pair).to_series().implode())

    def digest(self) -> str:
        digest = hashlib.sha256(self.targets.tobytes())
        for part in self.table.iter_slices(_ROWS_AT_ONCE):
            digest.update(part.select("query", "item_id", pl.col("key").bin.encode("hex")).write_csv().encode())
        return digest.hexdigest()


class Split(NamedTuple):
    training: Examples
    held_out: Examples
    left_out: dict[str, int]  # the number of unusable rows of labels, for each reason


MakeExamples = Callable[[pl.DataFrame], tuple[Examples, dict[str, int]]]


def read_training_labels(
    sources: Sequence[Source], scale: str | None, columns: Sequence[str]
) -> tuple[pl.DataFrame, Scale]:
    """All the tables as one, on the scale of the first. A table that states no scale is taken to be on that one."""
    first, used = read_labels_and_scale(sources[0], scale, columns=columns, for_training=True)
    tables = [first]
    for source in sources[1:]:
        table, own = read_labels_and_scale(source, columns=columns, for_training=True, expected=used)
        tables.append(table.with_columns(used.from_grades(own.to_grades(pl.col("label")))))
    return pl.concat(tables, how="diagonal_relaxed"), used


def split_examples(make: MakeExamples, labels: pl.DataFrame, holdout: pl.DataFrame | None, seed: int) -> Split:
    """With no `holdout`, some queries are held out. A grade set in the explorer replaces its pair's other labels."""
    labels, corrections = _set_corrections_apart(labels)
    split = _split(make, labels, holdout, seed)
    if corrections.is_empty():
        return split
    corrected, lost = make(corrections)
    training, held_out = (part.where(~corrected.has_pair()) for part in (split.training, split.held_out))
    table = pl.concat([training.table, corrected.table]).sort("key", "query", "item_id")
    left_out = dict(Counter(split.left_out) + Counter(lost))
    if not len(held_out):
        raise InputError("every held-out pair was also graded in the explorer: give other labels with --holdout")
    return Split(replace(training, table=table), held_out, left_out)


def _set_corrections_apart(labels: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Grades set in the explorer were chosen for disagreement, so they would bias the held-out figures."""
    is_set = labels.get_column(SET_IN_EXPLORER, default=pl.repeat(False, labels.height, eager=True)).fill_null(False)
    labels = labels.drop(SET_IN_EXPLORER, strict=False)
    if len(is_set) and is_set.all():
        notice("Every grade was set in the explorer, so the held-out figures do not describe typical pairs.")
        return labels, labels.clear()
    return labels.filter(~is_set), labels.filter(is_set)


def _split(make: MakeExamples, labels: pl.DataFrame, holdout: pl.DataFrame | None, seed: int) -> Split:
    examples, left_out = make(labels)
    check_enough(examples, left_out)
    if holdout is None:
        return Split(*hold_out(examples, seed), left_out)
    held_out, lost = make(holdout)
    check_enough(held_out, lost, "held-out labels")
    training, shared = without_held_out(examples, held_out)
    left_out = dict(Counter(left_out) + Counter(lost) + Counter(shared))
    check_enough(training, left_out)
    return Split(training, held_out, left_out)


def count_levels(scale: Scale) -> int:
    """One for each whole number. A finer scale, such as 0-100, is learned as five levels and the places between."""
    steps = scale.high - scale.low
    return int(steps) + 1 if steps == int(steps) and steps < MOST_LEVELS else 5


def make_examples(
    labels: pl.DataFrame, scale: Scale, items: Source | None, columns: Sequence[str], images: Images
) -> tuple[Examples, dict[str, int]]:
    """Also gives the number of rows that cannot be used, for each reason."""
    with closing(LabelStore(JudgeSpec("training", {"kind": "training"}, NotImplemented))) as store:
        rows = _from_catalogue(labels, items, columns, images, store)
        if carried := _item_columns(labels, rows):
            rows = _from_label_rows(rows, labels.select(carried), images, store)
    damaged = _damaged_images(rows, images)
    rows = rows.with_columns(
        pl.coalesce("problem", pl.col("digest").replace_strict(damaged, default=None, return_dtype=pl.String)),
        item_id=labels["item_id"],
        place=(labels["label"] - scale.low) / (scale.high - scale.low),
    )
    left_out = dict(rows["problem"].drop_nulls().value_counts().sort("count", "problem", descending=True).rows())
    rows = rows.filter(pl.col("problem").is_null())
    shares = pl.DataFrame(spread(rows["place"].to_numpy(), count_levels(scale)).astype(np.float32), orient="row")
    table = (
        rows.hstack(shares)
        .with_columns(key=hashed(rows.select(pl.concat_str("fields", "digest", ignore_nulls=True)).to_series()))
        .group_by("key", "query", "item_id")
        .agg(pl.col("fields", "image", "digest").first(), pl.mean(*shares.columns), raters=pl.len())
        .with_columns(target=pl.concat_arr(shares.columns))
        .drop(shares.columns)
        .sort("key", "query", "item_id")
    )
    return Examples(table, images), left_out


def hold_out(examples: Examples, seed: int) -> tuple[Examples, Examples]:
    """Training and held-out examples that share no query, not even in another case or spacing."""
    words = pl.col("query").str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars()
    queries = examples.table.group_by(words).len()
    if queries.height < 2:
        raise InputError("the labels have one query, so none can be held out: label more queries, or give --holdout")
    queries = queries.sort(hashed(f"{seed} " + queries["query"]))
    wanted = min(np.clip(HELD_OUT_SHARE * len(examples), *HELD_OUT_PAIRS), len(examples) / 3)
    # A query with more pairs than are wanted stays in training, unless all are like that.
    small = queries.filter(pl.col("len") <= max(wanted, queries["len"].to_numpy().min())).head(queries.height - 1)
    held = words.is_in(small.filter(pl.col("len").cum_sum() - pl.col("len") < wanted)["query"].implode())
    return examples.where(~held), examples.where(held)


def without_held_out(examples: Examples, held_out: Examples) -> tuple[Examples, dict[str, int]]:
    """Remove the held-out pairs from the training examples, and count the rows removed."""
    shared = held_out.has_pair()
    return examples.where(~shared), {"the pair is also held out": int(examples.table.filter(shared)["raters"].sum())}


def check_enough(examples: Examples, left_out: dict[str, int], name: str = "labels") -> None:
    lost, kept = sum(left_out.values()), examples.table["raters"].sum()
    if lost > 9 * kept:
        reason, rows = max(left_out.items(), key=lambda entry: entry[1])
        raise InputError(f"only {kept:,} of the {name} can be used. For {rows:,} rows, {reason}")
    if len(examples) < FEWEST_PAIRS:
        raise InputError(f"the {name} cover {len(examples)} pairs, and at least {FEWEST_PAIRS} are needed")
    if np.ptp(examples.targets, axis=0).max() == 0:
        raise InputError(f"the {name} are the same for every pair: a judge needs both good and bad results")


def _from_catalogue(
    labels: pl.DataFrame, items: Source | None, columns: Sequence[str], images: Images, store: LabelStore
) -> pl.DataFrame:
    names = "fields", "image", "digest", "problem"
    if items is not None:
        return Catalogue(items, columns, images, store).describe(labels).select("query", *names)
    unknown = labels.select("query").with_columns(pl.lit(None, pl.String).alias(name) for name in names)
    return unknown.with_columns(problem=pl.lit("the row does not carry its item, and there is no --items"))


def _item_columns(labels: pl.DataFrame, rows: pl.DataFrame) -> list[str]:
    """The labels' item columns, but for those that the catalogue lacks: they will be absent when judging."""
    carried = [name for name in labels.columns if name not in NOT_ITEM_COLUMNS]
    if carried and rows["fields"].count():
        known = {"image"} | {name for fields in rows["fields"].drop_nulls().unique() for name in json.loads(fields)}
        if ignored := [name for name in carried if name not in known]:
            notice(f"These columns of the labels are not in the catalogue, so they are not read: {', '.join(ignored)}")
        carried = [name for name in carried if name in known]
    if carried:
        notice(f"Items are read as the labels give them, in the columns {', '.join(carried)}")
    return carried


def _from_label_rows(rows: pl.DataFrame, carried: pl.DataFrame, images: Images, store: LabelStore) -> pl.DataFrame:
    """Replace the catalogue's values with those in each label's row, which are what its rater saw."""
    then = (fields for part in carried.iter_slices() for fields in text_fields(part))
    fields = [
        json.dumps(json.loads(now or "{}") | dict(old), separators=(",", ":")) if old else now
        for now, old in zip(rows["fields"], then, strict=True)
    ]
    # An item with no text at all in the catalogue has no problem once its row brings some.
    cured = pl.Series(fields, dtype=pl.String).ne_missing(rows["fields"]) & rows["image"].is_null()
    rows = rows.with_columns(fields=pl.Series(fields, dtype=pl.String), problem=pl.when(~cured).then("problem"))
    if "image" not in carried.columns or not carried["image"].count():
        return rows
    pictures = carried.select(
        "image", item_id=hashed(carried["image"].fill_null("")).bin.encode("hex"), query=pl.lit("")
    )
    listed = pictures.drop("query").drop_nulls().unique()
    seen = Catalogue(listed, (), images, store).describe(pictures)
    return rows.with_columns(
        pl.when(carried["image"].is_not_null()).then(seen[name]).otherwise(name).alias(name)
        for name in ("image", "digest", "problem")
    ).with_columns(pl.col("fields").fill_null("{}"))


def _damaged_images(rows: pl.DataFrame, images: Images) -> dict[str, str]:
    """Found before training starts, so that no trainer meets a picture that it cannot read."""

    def problem(picture: tuple[str, str]) -> tuple[str, str | None]:
        try:
            images.picture(*picture, 8)
        except ImageProblem as found:
            return picture[1], str(found)
        return picture[1], None

    pictures = rows.select("image", "digest").drop_nulls().unique("digest")
    damaged = {}
    with closing(Progress("Reading images", pictures.height, "image")) as progress:
        for digest, found in ahead(problem, pictures.iter_rows(), threads=8, distance=256):
            progress.advance(1)
            if found:
                damaged[digest] = found
    return damaged
