"""What each item is now: its text, its image's bytes, and the key that its labels are stored under."""

import hashlib
from collections.abc import Sequence
from contextlib import closing

import numpy as np
import polars as pl
from numpy.typing import NDArray

from relgauge.common.background import ahead
from relgauge.common.progress import Progress
from relgauge.common.text import tell
from relgauge.images.fetching import CONNECTIONS, ImageGone, ImageProblem, Unreachable, is_url
from relgauge.images.loader import DECODING, Images
from relgauge.images.versions import ImageVersion
from relgauge.judges.store import LabelStore
from relgauge.tables.hashing import hashed
from relgauge.tables.items import fields_json, items_for_pairs, read_items
from relgauge.tables.source import Source

GONE_LIMIT = 0.05
_ROWS_AT_ONCE = 20_000
_IDS = ["item_id", "market"]
_SIGHTED = pl.Schema({"image": pl.String, "digest": pl.String, "problem": pl.String, "gone": pl.Boolean})


class Catalogue:
    """Each item is read, and its image checked, once: a run sees one version of it."""

    def __init__(self, source: Source, columns: Sequence[str], images: Images | None, store: LabelStore) -> None:
        self._source, self._columns, self._images, self._store = source, columns, images, store
        self.counts_gone = True  # one item alone says nothing of the share whose images are gone
        self._known = pl.DataFrame(
            schema={"item_id": pl.String, "market": pl.String, "fields": pl.String, **_SIGHTED, "key": pl.Binary}
        )

    def describe(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """For each pair, in order: query, fields (JSON), image, digest, gone, and its item's key or else a problem."""
        items, rows = self.locate(pairs)
        described = items[rows].with_columns(pairs["query"].cast(pl.String))
        return described.with_columns(key=pl.when(pl.col("problem").is_null()).then("key"))

    def locate(self, pairs: pl.DataFrame) -> tuple[pl.DataFrame, NDArray[np.uint32]]:
        """The items met so far, described, and each pair's row among them."""
        market = pl.col("market") if "market" in pairs.columns else pl.lit(None)
        pairs = pairs.select(
            pl.col("item_id").cast(pl.String), market.cast(pl.String).replace("", None).alias("market")
        )
        ids = _IDS if pairs["market"].count() or self._known["market"].count() else ["item_id"]  # one key is quicker
        first = pairs.with_row_index().select(pl.min("index").over(ids)).to_series().to_numpy()
        is_first = first == np.arange(len(first))
        distinct = pairs.filter(is_first)
        rows = self._rows_of(distinct, ids)
        if (unknown := distinct.filter(rows.is_null())).height:
            numbers = rows.is_null().cum_sum() + self._known.height - 1
            self._known = pl.concat([self._known, self._read(unknown).select(self._known.columns)])
            rows = rows.fill_null(numbers)
        rows = rows.gather(np.cumsum(is_first, dtype=np.uint32)[first] - 1)
        return self._known.with_columns(problem=pl.coalesce("problem", self._too_many_gone())), rows.to_numpy()

    def _rows_of(self, items: pl.DataFrame, ids: list[str]) -> pl.Series:
        numbered = self._known.select(ids).with_row_index().filter(pl.col("item_id").is_in(items["item_id"].implode()))
        return items.join(numbered, on=ids, how="left", nulls_equal=True, maintain_order="left")["index"]

    def check_headers(self, ids: pl.Series) -> None:
        if self._images:
            references = read_items(self._source, ids, columns=self._columns)["image"].drop_nulls()
            self._images.fetcher.expect(filter(is_url, references))

    def digest(self) -> str:
        digest = hashlib.sha256()
        for rows in self._known.select(*_IDS, "key").iter_slices(_ROWS_AT_ONCE):
            digest.update(rows.with_columns(pl.col("key").bin.encode("hex")).write_csv().encode())
        return digest.hexdigest()

    def _too_many_gone(self) -> pl.Expr:
        # So many 404s are likelier a wrong address than deletions, and text alone would then hide what users see.
        gone = self._known.filter("gone")["item_id"].n_unique()
        items = gone and self._known.filter(pl.col("fields").is_not_null())["item_id"].n_unique()
        if not (gone and self.counts_gone) or gone < GONE_LIMIT * items:
            return pl.lit(None, pl.String)
        why = f"the image is gone (404), as are those of {gone / items:.0%} of the items: too many to judge on text"
        return pl.when("gone").then(pl.lit(why))

    def _read(self, wanted: pl.DataFrame) -> pl.DataFrame:
        """A row for each that is wanted, in order."""
        items = read_items(self._source, wanted["item_id"], columns=self._columns)
        texts = [fields_json(part) for part in items.iter_slices(_ROWS_AT_ONCE)]
        items = items.select(
            pl.col("item_id", *({"market"} & set(items.columns))),
            image=pl.col("image") if self._images else pl.lit(None, pl.String),
        ).with_columns(fields=pl.concat([pl.Series(dtype=pl.String), *texts]))
        found = wanted.hstack(items_for_pairs(items, wanted).drop("item_id"))
        sighted = self._sight(found["image"].drop_nulls().unique().sort())
        found = found.join(sighted, on="image", how="left", maintain_order="left")
        blank = (pl.col("fields") == "{}") & pl.col("digest").is_null()
        found = found.with_columns(
            gone=pl.col("gone").fill_null(False),
            problem=pl.when(pl.col("fields").is_null())
            .then(pl.lit("the item is not in the catalogue"))
            .when(pl.col("problem").is_not_null())
            .then("problem")
            .when(blank & pl.col("gone"))
            .then(pl.lit("the image is gone (404), and the item has no text"))
            .when(blank)
            .then(pl.lit("the item has no text and no image" if self._images else "the item has no text")),
        )
        contents = found.select(pl.concat_str("fields", pl.col("digest") + f" {DECODING}", ignore_nulls=True))
        return found.with_columns(key=pl.when(pl.col("problem").is_null()).then(hashed(contents.to_series())))

    def _sight(self, references: pl.Series) -> pl.DataFrame:
        parts = [pl.DataFrame(schema=_SIGHTED)]
        if not self._images or references.is_empty():
            return parts[0]
        self._images.fetcher.expect(filter(is_url, references))
        with closing(Progress("Checking images", len(references), "image")) as progress:
            parts += [
                self._sight_some(self._images, references[start : start + _ROWS_AT_ONCE], progress)
                for start in range(0, len(references), _ROWS_AT_ONCE)
            ]
        return pl.concat(parts)

    def _sight_some(self, images: Images, references: pl.Series, progress: Progress) -> pl.DataFrame:
        keys = hashed(references).to_list()
        last = self._store.image_versions(keys)

        def look(task: tuple[str, bytes]) -> ImageVersion | ImageProblem:
            try:
                return images.version(task[0], last.get(task[1]))
            except ImageProblem as problem:
                return problem

        tasks = list(zip(references.to_list(), keys, strict=True))
        remote = any(is_url(reference) for reference, _ in tasks)
        outcomes = ahead(look, tasks, threads=CONNECTIONS, distance=2000) if remote else (look(task) for task in tasks)
        rows: list[tuple[str, str | None, str | None, bool]] = []
        changed: dict[bytes, ImageVersion] = {}
        unchecked = 0
        try:
            for (reference, key), outcome in zip(tasks, outcomes, strict=True):
                if isinstance(outcome, Unreachable) and key in last and images.is_cached(last[key]):
                    outcome, unchecked = last[key], unchecked + 1
                if isinstance(outcome, ImageVersion):
                    rows.append((reference, outcome.digest, None, False))
                    if outcome != last.get(key):
                        changed[key] = outcome
                else:
                    gone = isinstance(outcome, ImageGone)
                    rows.append((reference, None, None if gone else str(outcome), gone))
                progress.advance(1)
                if len(changed) >= 200:  # so that a killed run keeps its downloads
                    self._store.put_image_versions(changed)
                    changed = {}
        finally:
            outcomes.close()
        self._store.put_image_versions(changed)
        if unchecked:
            tell(f"{unchecked:,} images could not be checked for changes, so their last downloads are used.")
        return pl.DataFrame(rows, schema=_SIGHTED, orient="row")
