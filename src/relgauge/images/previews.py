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
from relgauge.images.versions import ImageVersions
from relgauge.tables.hashing import hashed
from relgauge.tables.items import read_items, text_fields
from relgauge.tables.source import Source


@dataclass(frozen=True)
class Preview:
    fields: Fields
    jpeg: bytes | None  # None when the item has no image, or it cannot be had

    @property
    def data_url(self) -> str | None:
        return f"data:image/jpeg;base64,{base64.b64encode(self.jpeg).decode()}" if self.jpeg else None


def previews(
    items: Source, ids: Iterable[str], *, size: int = 160, columns: Sequence[str] = (), headers: Sequence[str] = ()
) -> dict[str, Preview]:
    """By item id, for those in the catalogue. An item that differs by market is shown from its first row."""
    rows = read_items(items, ids, columns=columns).unique("item_id", keep="first", maintain_order=True)
    return dict(zip(rows["item_id"], preview_rows(rows, size=size, headers=headers), strict=True))


def preview_rows(rows: pl.DataFrame, *, size: int = 160, headers: Sequence[str] = ()) -> list[Preview]:
    """One for each row of items. A picture is at most `size` pixels a side."""
    references = rows["image"].drop_nulls().unique()
    with closing(ImageVersions()) as store, closing(Images(headers)) as images:
        keys = dict(zip(references, hashed(references), strict=True))
        judged = store.sightings(list(keys.values()))
        images.fetcher.expect(filter(is_url, references))

        def shrink(reference: str) -> bytes | None:
            with suppress(ImageProblem):
                last = judged.get(keys[reference])
                # The download that the judge saw is the one to show, and costs no request.
                seen = last if last and images.is_cached(last) else images.look(reference, last)
                picture = images.picture(reference, seen.digest, size)
                picture.thumbnail((size, size))
                picture.save(jpeg := io.BytesIO(), "JPEG", quality=78)
                return jpeg.getvalue()
            return None

        threads = CONNECTIONS if any(map(is_url, references)) else 2
        jpegs = dict(zip(references, ahead(shrink, references, threads=threads, distance=256), strict=True))
    return [Preview(fields, jpegs.get(image)) for fields, image in zip(text_fields(rows), rows["image"], strict=True)]
