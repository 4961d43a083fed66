"""What each query stands for: a stratified sample, a log's searches, or nothing but itself."""

from dataclasses import dataclass

import polars as pl

from relgauge.common.errors import InputError
from relgauge.experiment.alignment import query_keys
from relgauge.stats.popularity import CLASSES, Cuts
from relgauge.tables.shapes import quoted

_UNWEIGHTED = {"stratum": "all", "weight": 1.0, "repeats": 1.0, "weight_cv": 0.0, "sampled_share": 0.0}
DRAW_COLUMNS = list(_UNWEIGHTED)


@dataclass(frozen=True)
class Traffic:
    weighting: str
    draws: pl.DataFrame  # query, [market], DRAW_COLUMNS, then one column a dimension

    @classmethod
    def equal(cls, queries: pl.DataFrame) -> Traffic:
        return cls("equal", _filled(queries))

    @classmethod
    def of_log(cls, log: pl.DataFrame, cuts: Cuts) -> Traffic:
        broken = log.filter(pl.col("count") != pl.col("count").round())
        if broken.height:
            raise InputError(
                f"the log's count for {quoted(broken['query'][0])} is {broken['count'][0]:g}. A count is a whole "
                "number of searches, on which the interval rests. Pass shares or scores as the weights of --sample"
            )
        popularity = pl.Series("popularity", CLASSES).gather(cuts.classify(log["count"].to_numpy()))
        return cls("log", _filled(log.rename({"count": "repeats"}).with_columns(popularity)))

    @classmethod
    def of_sample(cls, sample: pl.DataFrame) -> Traffic:
        if sample.is_empty():
            raise InputError("the sample has no rows")
        sample = sample.drop("repeats", "sampled_share", strict=False)
        sample = sample.with_columns(_numbers(sample[name]) for name in ("weight_cv", "fpc") if name in sample.columns)
        if "fpc" in sample.columns:
            # As in survey software: the size of the stratum, or the share of it that was drawn.
            fpc, drawn = pl.col("fpc"), pl.len().over("stratum")
            sample = sample.with_columns(sampled_share=pl.when(fpc > 1).then(drawn / fpc).otherwise(fpc)).drop("fpc")
            if (sample["sampled_share"] > 1).any():
                raise InputError("the sample's fpc is the size of each stratum, but a stratum has more rows than that")
        return cls("sample", _filled(sample))


def _filled(draws: pl.DataFrame) -> pl.DataFrame:
    draws = draws.with_columns(**{n: pl.lit(value) for n, value in _UNWEIGHTED.items() if n not in draws.columns})
    leading = [*query_keys(draws), *DRAW_COLUMNS]
    return draws.select(*leading, pl.exclude(leading))


def _numbers(texts: pl.Series) -> pl.Series:
    numbers = texts.str.replace(",", ".").cast(pl.Float64, strict=False)
    wrong = texts.filter(texts.is_not_null() & ~(numbers.is_finite() & (numbers >= 0)).fill_null(False))
    if len(wrong):
        raise InputError(f"the sample's {texts.name} must be a number of 0 or more, not {quoted(wrong[0])}")
    return numbers.fill_null(0)
