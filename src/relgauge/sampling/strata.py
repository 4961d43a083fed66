"""The strata of a population: every combination of its dimensions, with the smallest combinations merged."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from relgauge.stats.arrays import Floats, Indices, sum_by

MIN_STRATUM_DRAWS = 5
"""A stratum whose share of the sample is under this many draws is merged."""

_OTHER = "other"


@dataclass(frozen=True)
class Strata:
    dimensions: list[str]
    cells: pl.DataFrame  # the dimensions, VOLUME and STRATUM (a number): one row per combination that was searched for
    names: list[str]

    @classmethod
    def of(cls, population: pl.DataFrame, dimensions: list[str], size: int) -> Strata:
        """Merge small strata by ignoring their last dimension, then the one before, until they are large enough."""
        cells = population.group_by(dimensions).agg(VOLUME=pl.sum("count")).sort(dimensions)
        least = MIN_STRATUM_DRAWS * cells["VOLUME"].sum() / size
        kept = pl.Series(np.full(cells.height, len(dimensions)))
        for depth in range(len(dimensions), 0, -1):
            small = _grouped(cells, dimensions, kept).select(pl.sum("VOLUME").over("GROUP") < least).to_series()
            kept = kept.set(small & (kept == depth), depth - 1)
        cells = _grouped(cells, dimensions, kept)
        groups = cells.group_by("GROUP", maintain_order=True).agg(pl.sum("VOLUME"), pl.first("NAME"))
        lightest = groups.sort("VOLUME", maintain_order=True).head(2)
        if groups.height > 1 and lightest["VOLUME"][0] < least:
            merged = pl.col("GROUP").is_in(lightest["GROUP"].implode())
            cells = cells.with_columns(
                GROUP=pl.when(merged).then(pl.lit(lightest["GROUP"][1])).otherwise("GROUP"),
                NAME=pl.when(merged).then(pl.lit(f"{lightest['NAME'][1]} + rest")).otherwise("NAME"),
            )
        cells = cells.with_columns(STRATUM=pl.min("index").over("GROUP").rank("dense").cast(pl.Int64) - 1)
        names = cells.unique("STRATUM", keep="first").sort("STRATUM")["NAME"].to_list()
        names = [name if names.count(name) == 1 else f"{name} ({number + 1})" for number, name in enumerate(names)]
        return cls(dimensions, cells.select(*dimensions, "VOLUME", "STRATUM"), names)

    def numbers(self, rows: pl.DataFrame) -> Indices:
        """Each row's stratum, or -1."""
        cells = self.cells.cast(rows.select(self.dimensions).schema)
        found = rows.select(self.dimensions).join(cells, on=self.dimensions, how="left", maintain_order="left")
        return found["STRATUM"].fill_null(-1).to_numpy()

    def volumes(self) -> Floats:
        return sum_by(self.cells["STRATUM"].to_numpy(), self.cells["VOLUME"].to_numpy(), 0)

    def members(self) -> Indices:
        """How many combinations each stratum holds."""
        return np.bincount(self.cells["STRATUM"].to_numpy())


def _grouped(cells: pl.DataFrame, dimensions: list[str], kept: pl.Series) -> pl.DataFrame:
    values = [
        pl.when(kept > place).then(pl.col(name).cast(pl.String)).alias(name) for place, name in enumerate(dimensions)
    ]
    name = pl.concat_str([value.fill_null(_OTHER) for value in values], separator=" / ")
    return cells.with_row_index().with_columns(GROUP=pl.min("index").over(values), NAME=name)
