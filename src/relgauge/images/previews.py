"""Items as a page shows them: their text and a small picture. Nothing here imports torch."""

import base64
import io
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

import polars as pl

from relgauge.common.background import ahead
from relgauge.common.text import Fields
from relgauge.images.fetching import CONNECTIONS, ImageProblem, is_url
from relgauge.images.loader import Images
from relgauge.images.versions import ImageVersion, ImageVersions
from relgauge.tables.hashing import hashed
from relgauge.tables.items import items_for_pairs, read_items, text_fields
from relgauge.tables.source import Source


@dataclass(frozen=True)
class Preview:
    fields: Fields
    jpeg: bytes | None  # None when the item has no image, or its image cannot be used

    @property
    def data_url(self) -> str | None:
        return f"data:image/jpeg;base64,{base64.b64encode(self.jpeg).decode()}" if self.jpeg else None


class Thumbnails:
    """Small JPEGs of items' images. Safe to call from many threads, and a slow image delays only its own call."""

    def __init__(self, headers: Sequence[str] = (), *, retry: bool = True) -> None:
        self._images = Images(headers, retry=retry)
        self._versions: dict[str, ImageVersion | None] = {}

    def close(self) -> None:
        self._images.close()

    def expect(self, references: Iterable[str]) -> None:
        """Check that the headers are safe for these images, and look up the versions that a judge last saw."""
        new = pl.Series([reference for reference in references if reference not in self._versions], dtype=pl.String)
        self._images.fetcher.expect(filter(is_url, new))
        keys = hashed(new).to_list()
        with closing(ImageVersions()) as store:
            self._versions.update(zip(new, map(store.image_versions(keys).get, keys), strict=True))

    def jpeg(self, reference: str, size: int) -> bytes:
        """At most `size` pixels a side. Raises `ImageProblem`."""
        version = self._versions.get(reference)
        # The download that the judge saw is the one to show, and it costs no request.
        if not (version and self._images.is_cached(version)):
            version = self._versions[reference] = self._images.version(reference, version)
        picture = self._images.picture(reference, version.digest, size)
        picture.thumbnail((size, size))
        picture.save(jpeg := io.BytesIO(), "JPEG", quality=78)
        return jpeg.getvalue()


def previews(
    items: Source, ids: Iterable[str], *, size: int = 160, columns: Sequence[str] = (), headers: Sequence[str] = ()
) -> dict[str, Preview]:
    """Previews by item id, for the ids that are in the catalogue."""
    rows = read_items(items, ids, columns=columns)
    rows = items_for_pairs(rows, rows.select("item_id").unique(maintain_order=True), strict=False)
    return dict(zip(rows["item_id"], preview_rows(rows, size=size, headers=headers), strict=True))


def preview_rows(rows: pl.DataFrame, *, size: int = 160, headers: Sequence[str] = ()) -> list[Preview]:
    """A preview for each row of a table of items."""
    references = rows["image"].drop_nulls().unique()
    with closing(Thumbnails(headers)) as thumbnails:
        thumbnails.expect(references)

        def thumbnail(reference: str) -> bytes | None:
            with suppress(ImageProblem):
                return thumbnails.jpeg(reference, size)
            return None

        threads = CONNECTIONS if any(map(is_url, references)) else 2
        jpegs = dict(zip(references, ahead(thumbnail, references, threads=threads, distance=256), strict=True))
    return [Preview(fields, jpegs.get(image)) for fields, image in zip(text_fields(rows), rows["image"], strict=True)]
