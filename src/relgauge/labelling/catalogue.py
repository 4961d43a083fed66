"""What a judge is given for each item (its text and its image), and the key that its labels are stored under."""

import hashlib
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from relgauge.common.text import notice
from relgauge.images.checker import ImageChecker
from relgauge.images.loader import DECODING, Images
from relgauge.images.placeholders import PlaceholderDetector
from relgauge.judges.store import LabelStore
from relgauge.tables.hashing import hashed
from relgauge.tables.items import fields_json, items_for_pairs, read_items
from relgauge.tables.source import Source

GONE_LIMIT = 0.05  # items with a deleted image are judged on their text, until they reach this share of the items
_ROWS_AT_ONCE = 20_000
_IDS = ["item_id", "market"]
_IMAGE_COLUMNS = pl.Schema(
    {"image": pl.String, "digest": pl.String, "image_problem": pl.String, "gone": pl.Boolean, "placeholder": pl.Boolean}
)
_TEXT_COLUMNS = dict.fromkeys(["item_id", "market", "fields", "problem"], pl.String)


class Catalogue:
    """Each item is read, and its image checked, once, so that a run sees a single version of it."""

    def __init__(self, source: Source, columns: Sequence[str], images: Images | None, store: LabelStore) -> None:
        """`images` is None for a judge that reads only text."""
        self._source, self._columns = source, columns
        self._checker = images and ImageChecker(images, store)
        self._placeholders: PlaceholderDetector | None = None
        self._expected_ids = self._loaded_ids = pl.Series("item_id", dtype=pl.String)
        self._loaded = pl.DataFrame()
        self._known = pl.DataFrame(schema={**_TEXT_COLUMNS, **_IMAGE_COLUMNS, "key": pl.Binary})
        self._has_reported_placeholder = False
        self.applies_gone_limit = True  # False when judging a single item, for which a share means nothing

    def expect(self, item_ids: pl.Series) -> None:
        """Name all the items that the run may ask for. The file is then parsed once, when the first is needed.

        Placeholder images are recognised among these items, so the result does not depend on which are asked for.
        """
        self._expected_ids = pl.concat([self._expected_ids, item_ids.cast(pl.String)]).unique()

    def describe(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """A row for each pair: query, fields (JSON), image, digest, gone, and either the item's key or a problem."""
        items, rows = self.locate(pairs)
        described = items[rows].with_columns(pairs["query"].cast(pl.String))
        return described.with_columns(key=pl.when(pl.col("problem").is_null()).then("key"))

    def locate(self, pairs: pl.DataFrame) -> tuple[pl.DataFrame, NDArray[np.uint32]]:
        """The pairs' distinct items, with the columns of `describe`, and each pair's row among them."""
        market = pl.col("market") if "market" in pairs.columns else pl.lit(None)
        pairs = pairs.select(
            pl.col("item_id").cast(pl.String), market.cast(pl.String).replace("", None).alias("market")
        )
        ids = _IDS if pairs["market"].count() or self._known["market"].count() else ["item_id"]  # one key is faster
        first = pairs.with_row_index().select(pl.min("index").over(ids)).to_series().to_numpy()
        is_first = first == np.arange(len(first))
        distinct = pairs.filter(is_first)
        rows = self._known_rows(distinct, ids)
        if (unknown := distinct.filter(rows.is_null())).height:
            rows = rows.fill_null(rows.is_null().cum_sum() + self._known.height - 1)
            self._known = pl.concat([self._known, self._describe_new(unknown).select(self._known.columns)])
        items = self._known if unknown.height == self._known.height else self._known[rows]
        items = items.with_columns(problem=pl.coalesce("problem", self._too_many_gone()))
        return items, np.cumsum(is_first, dtype=np.uint32)[first] - 1

    def digest(self) -> str:
        """A hash of the content of every item that was asked for."""
        digest = hashlib.sha256()
        for rows in self._known.select(*_IDS, "key").iter_slices(_ROWS_AT_ONCE):
            digest.update(rows.with_columns(pl.col("key").bin.encode("hex")).write_csv().encode())
        return digest.hexdigest()

    def _known_rows(self, items: pl.DataFrame, ids: list[str]) -> pl.Series:
        numbered = self._known.select(ids).with_row_index().filter(pl.col("item_id").is_in(items["item_id"].implode()))
        return items.join(numbered, on=ids, how="left", nulls_equal=True, maintain_order="left")["index"]

    def _too_many_gone(self) -> pl.Expr:
        # Many missing images more likely mean a wrong address than deletions, and text alone would hide what users see.
        gone = self._known.filter("gone")["item_id"].n_unique()
        items = gone and self._known.filter(pl.col("fields").is_not_null())["item_id"].n_unique()
        if not (gone and self.applies_gone_limit) or gone < GONE_LIMIT * items:
            return pl.lit(None, pl.String)
        share = f"; {gone / items:.0%} of the items' images are missing, which is too many to judge them on text"
        return pl.when("gone").then(pl.col("image_problem") + share)

    def _describe_new(self, wanted: pl.DataFrame) -> pl.DataFrame:
        """A row for each wanted item and market, in order."""
        rows = self._catalogue_rows(wanted["item_id"])
        texts = [fields_json(part) for part in rows.iter_slices(_ROWS_AT_ONCE)]
        rows = rows.select("item_id", "^market$", "image").with_columns(
            fields=pl.concat([pl.Series(dtype=pl.String), *texts])
        )
        found = wanted.hstack(items_for_pairs(rows, wanted).drop("item_id"))
        images = self._check_images(found["image"].drop_nulls().unique().sort().to_list())
        found = found.join(images, on="image", how="left", maintain_order="left")
        found = found.with_columns(pl.col("gone", "placeholder").fill_null(False)).with_columns(problem=self._problem())
        contents = found.select(pl.concat_str("fields", pl.col("digest") + f" {DECODING}", ignore_nulls=True))
        return found.with_columns(key=pl.when(pl.col("problem").is_null()).then(hashed(contents.to_series())))

    def _problem(self) -> pl.Expr:
        blank = (pl.col("fields") == "{}") & pl.col("digest").is_null()
        return (
            pl.when(pl.col("fields").is_null())
            .then(pl.lit("the item is not in the catalogue"))
            .when(pl.col("image_problem").is_not_null() & ~pl.col("gone"))
            .then("image_problem")
            .when(blank & pl.col("gone"))
            .then(pl.lit("the image is gone, and the item has no text"))
            .when(blank & pl.col("placeholder"))
            .then(pl.lit("the image is a placeholder, and the item has no text"))
            .when(blank)
            .then(pl.lit("the item has no text and no image" if self._checker else "the item has no text"))
        )

    def _catalogue_rows(self, item_ids: pl.Series) -> pl.DataFrame:
        # The few wanted ids are hashed and the many loaded ones scanned, since the reverse is far slower.
        if self._loaded_ids.is_in(item_ids.implode()).sum() < item_ids.n_unique():
            self.expect(item_ids)
            self._load()
        return self._loaded.filter(pl.col("item_id").is_in(item_ids.implode()))

    def _load(self) -> None:
        self._loaded_ids = self._expected_ids
        self._loaded = read_items(self._source, self._loaded_ids, columns=self._columns)
        if not self._checker:
            self._loaded = self._loaded.with_columns(image=pl.lit(None, pl.String))
        elif self._loaded["image"].count():
            pictured = self._loaded.select("item_id", "image").drop_nulls().sort("item_id", "image")
            self._checker.expect(pictured["image"].unique(maintain_order=True))
            self._placeholders = PlaceholderDetector(self._loaded, self._checker)

    def _check_images(self, references: list[str]) -> pl.DataFrame:
        rows = []
        if self._checker and self._placeholders:
            for reference, status in zip(references, self._checker.check(references), strict=True):
                is_placeholder = status.digest and self._placeholders.is_placeholder(reference, status.digest)
                rows.append((reference, None, None, False, True) if is_placeholder else (reference, *status, False))
        images = pl.DataFrame(rows, schema=_IMAGE_COLUMNS, orient="row")
        if images["placeholder"].any() and not self._has_reported_placeholder:
            self._has_reported_placeholder = True
            example = self._loaded.filter(pl.col("image") == images.filter("placeholder")["image"][0])["item_id"].min()
            notice(
                f"Many unrelated items, such as {example!r}, share one image. It is taken for a placeholder, so those "
                "items are judged on their text."
            )
        return images
