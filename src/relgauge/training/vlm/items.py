"""Turns rows of examples into tokens and image features, one batch at a time."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import torch
from accelerate import PartialState
from PIL.Image import Image
from safetensors.torch import load, save
from torch import Tensor

from relgauge.common.background import ahead
from relgauge.common.errors import InputError
from relgauge.common.files import replacing
from relgauge.common.progress import Progress
from relgauge.common.text import tell
from relgauge.images.fetching import ImageProblem
from relgauge.judges.vlm.batch_limits import BatchLimits
from relgauge.judges.vlm.packing import Branch
from relgauge.judges.vlm.reader import Reader
from relgauge.models.workers import Workers
from relgauge.training.examples import Examples
from relgauge.training.vlm.plan import Group

_PICTURES_AT_ONCE = 24


@dataclass(frozen=True)
class TrainingItem:
    """One item with some of its queries."""

    rows: Group
    branch: Branch
    picture: Tensor | Image | None  # its features, if they were kept
    targets: Tensor


class TrainingItems:
    def __init__(self, reader: Reader, examples: Examples, kept: Path) -> None:
        self.examples, self._reader, self._kept = examples, reader, kept
        self._targets = examples.targets

    def stream(self, steps: Iterator[list[Group]]) -> Iterator[list[TrainingItem]]:
        """Made in the background, a few steps ahead."""
        return ahead(lambda groups: [self._item(rows) for rows in groups], steps, threads=4, distance=4)

    def keep_features(self, workers: Workers, limits: BatchLimits, state: PartialState) -> None:
        """The vision tower is frozen, so each picture passes it once, unless the features would fill the disk."""
        family = self._reader.family
        pictures = self.examples.table.select("image", "digest").drop_nulls().unique("digest", maintain_order=True)
        mine = pictures.gather_every(state.num_processes, state.process_index)
        mine = mine.filter(
            pl.Series([not (self._kept / digest).exists() for digest in mine["digest"]], dtype=pl.Boolean)
        )
        needed = mine.height * state.num_processes * family.feature_bytes()
        self._kept.mkdir(parents=True, exist_ok=True)
        if needed > shutil.disk_usage(self._kept).free / 2:
            tell(f"Image features would take {needed / 1e9:,.0f} GB of disk, so they are worked out in each epoch.")
            return

        def keep(batch: Sequence[tuple[str, Image]]) -> None:
            for (digest, picture), features in zip(batch, family.features([p for _, p in batch]), strict=True):
                with replacing(self._kept / digest) as draft:
                    draft.write_bytes(save({"features": features.clone(), "grid": torch.tensor(family.grid(picture))}))

        def keep_all(some: Sequence[tuple[str, Image]]) -> None:
            with workers.pool() as pool:
                list(pool.map(keep, (some[n : n + limits.pictures] for n in range(0, len(some), limits.pictures))))

        decoded = ahead(
            self._decoded, mine.iter_slices(max(_PICTURES_AT_ONCE, 4 * limits.pictures)), threads=4, distance=4
        )
        with closing(Progress("Image features", mine.height, "image")) as progress:
            for some in decoded:
                limits.run(lambda: keep_all(some))  # noqa: B023 (called at once)
                progress.advance(len(some))

    def _decoded(self, pictures: pl.DataFrame) -> list[tuple[str, Image]]:
        return [(digest, self._picture(image, digest)) for image, digest in pictures.rows()]

    def _picture(self, image: str, digest: str) -> Image:
        try:
            return self.examples.images.picture(image, digest, self._reader.family.size)
        except ImageProblem as problem:
            raise InputError(f"{problem} ({image[:200]}): put it back, and run again to resume") from None

    def _item(self, rows: Group) -> TrainingItem:
        reader, table = self._reader, self.examples.table
        fields, image, digest = (table[name][int(rows[0])] for name in ("fields", "image", "digest"))
        picture: Tensor | Image | None = None
        grid = None
        if digest and (self._kept / digest).exists():
            stored = load((self._kept / digest).read_bytes())
            picture, grid = stored["features"], (int(stored["grid"][0]), int(stored["grid"][1]))
        elif digest:
            picture = self._picture(image, digest)
            grid = reader.family.grid(picture)
        queries = [reader.query_tokens(table["query"][int(row)]) or [] for row in rows]
        return TrainingItem(
            rows, reader.branch(json.loads(fields), grid, queries), picture, torch.tensor(self._targets[rows])
        )
