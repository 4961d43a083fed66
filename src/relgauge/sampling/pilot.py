"""Each stratum's standard deviation of delta, estimated from a pilot run, for Neyman allocation."""

import polars as pl

from relgauge.analysis.run import Run
from relgauge.common.errors import InputError
from relgauge.experiment.alignment import query_keys
from relgauge.experiment.build import NO_SEGMENT
from relgauge.sampling.strata import Strata
from relgauge.stats.allocation import shrunk_sds
from relgauge.stats.arrays import Floats


def pilot_queries(run: Run, population: pl.DataFrame) -> pl.DataFrame:
    """The run's queries, with DELTA and SHARE, and their dimensions in this log or else in that run."""
    graded, experiment = run.graded, run.experiment
    keys = query_keys(experiment.names, population)
    measured = ~graded.rankings.absent
    pilot = experiment.names.select(keys).with_columns(
        DELTA=graded.measures.delta.point.value, SHARE=experiment.shares, ROW=pl.int_range(pl.len())
    )
    found = pilot.filter(measured).join(population, on=keys, how="left", maintain_order="left")
    earlier = experiment.query_segments
    if not found["count"].count() and "popularity" not in earlier.columns:
        raise InputError(f"--prior: none of the queries of {run.folder} is in this log")
    return found.with_columns(
        pl.coalesce(
            pl.col(name).cast(pl.String),
            earlier[name].gather(found["ROW"]) if name in earlier.columns else None,
            pl.lit("single" if name == "popularity" else NO_SEGMENT),
        )
        for name in population.drop(*keys, "count").columns
    )


def pilot_sds(pilot: pl.DataFrame, strata: Strata) -> Floats | None:
    stratum = strata.numbers(pilot)
    known = pilot.filter(stratum >= 0)
    if known.is_empty():
        return None
    deltas, shares = (known[name].to_numpy() for name in ("DELTA", "SHARE"))
    return shrunk_sds(stratum[stratum >= 0], deltas, shares, len(strata.names))
