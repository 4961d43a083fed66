"""The version of each image that was last seen, so that an unchanged image is not read again."""

from collections.abc import Sequence
from typing import NamedTuple

from relgauge.common.database import STORE_FILE, Database

_SCHEMA = "CREATE TABLE IF NOT EXISTS images (reference BLOB PRIMARY KEY, digest TEXT, stamp TEXT) WITHOUT ROWID;"


class ImageVersion(NamedTuple):
    """An image as it was last seen: the hash of its bytes, and a stamp that changes when they do, if there is one."""

    digest: str
    stamp: str | None


class ImageVersions(Database):
    """The label store's table of images. Its keys are hashes, so it holds no address."""

    def __init__(self, other_tables: str = "") -> None:
        super().__init__(STORE_FILE, _SCHEMA + other_tables)

    def image_versions(self, references: Sequence[bytes]) -> dict[bytes, ImageVersion]:
        rows = self._read_many("SELECT reference, digest, stamp FROM images WHERE reference", references)
        return {reference: ImageVersion(digest, stamp) for reference, digest, stamp in rows}

    def put_image_versions(self, versions: dict[bytes, ImageVersion]) -> None:
        self._write("REPLACE INTO images VALUES (?, ?, ?)", [(key, *seen) for key, seen in versions.items()])
