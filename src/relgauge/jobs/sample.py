"""Draw a weighted, stratified sample of searches from a query log."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl

from relgauge.analysis.results import Comparison
from relgauge.analysis.run import open_run
from relgauge.common import options
from relgauge.common.errors import InputError
from relgauge.experiment.alignment import query_keys
from relgauge.experiment.dimensions import read_dimensions
from relgauge.jobs import options as opt
from relgauge.models.devices import use_device
from relgauge.sampling.drawing import draw
from relgauge.sampling.interests import INTERESTS_HELP, TOPICS_HELP, Interests
from relgauge.sampling.pilot import pilot_queries, pilot_sds
from relgauge.sampling.population import read_population, screen, with_segments
from relgauge.sampling.results import Sampling, Stratum
from relgauge.sampling.strata import Strata
from relgauge.stats.allocation import MIN_DRAWS
from relgauge.stats.popularity import THIRDS, Cuts
from relgauge.tables.output import claim_output
from relgauge.tables.shapes import listed
from relgauge.tables.source import Source, digest

_MAX_SIZE = 10_000_000


def sample(
    log: Annotated[Source, "query, and optionally count and market"],
    *,
    size: Annotated[int, "how many searches to draw"],
    segments: opt.Segments = None,
    interests: Annotated[Source | list[str] | None, INTERESTS_HELP] = None,
    topics: Annotated[int | None, TOPICS_HELP] = None,
    stratify: Annotated[Sequence[str], "the dimensions of the strata (default: market, popularity, interest)"] = (),
    cuts: opt.Cuts = THIRDS,
    prior: Annotated[
        str | Path | Comparison | None, "a pilot run: draw more from the strata where its changes varied most"
    ] = None,
    seed: opt.Seed = 0,
    device: opt.Device = None,
    out: Annotated[str | Path | None, "the table to write: query, stratum, weight and the dimensions"] = None,
    columns: opt.Columns = (),
) -> Sampling:
    """Draw searches in proportion to their volume, within strata of popularity, interest and market."""
    size, seed = options.whole(size, "--size", MIN_DRAWS, _MAX_SIZE), options.whole(seed, "--seed", 0)
    output = (
        None if out is None else claim_output(out, "sample", log, segments, interests, columns=["stratum", "weight"])
    )
    rng, popularity, model = np.random.default_rng(seed), Cuts.parse(cuts), Interests.choose(interests, topics, columns)
    pilot_run = None if prior is None else open_run(prior)
    given = read_dimensions(segments, log, columns)

    everything = read_population(log, popularity, columns)
    population = everything if given is None else with_segments(everything, given)
    pilot = None if pilot_run is None else pilot_queries(pilot_run, population)
    if model:
        population = screen(population, size, rng)
        both = population["query"] if pilot is None else pl.concat([population["query"], pilot["query"]])
        with use_device(device):
            found = model.of(both, seed)
        pilot = None if pilot is None else pilot.with_columns(found[population.height :])
        population = population.with_columns(found[: population.height])

    dimensions = [name for name in population.columns if name not in ("query", "count", "SCREENED")]
    strata = Strata.of(population, _stratified_by(stratify, dimensions), size)
    rows, draws = draw(population, strata, size, None if pilot is None else pilot_sds(pilot, strata), rng)
    if output:
        output.write_table(rows)
    head, torso = popularity.least_counts(everything["count"].to_numpy())
    volumes = strata.volumes()
    return Sampling(
        size=size,
        queries=rows.n_unique(query_keys(rows)),
        log_searches=float(everything["count"].sum()),
        log_queries=everything.height,
        head_count=head,
        torso_count=torso,
        stratified_by=strata.dimensions,
        allocation="proportional" if pilot is None else "Neyman",
        weights_estimated="weight_cv" in rows.columns,
        strata=[
            Stratum(name, float(volume / volumes.sum()), int(n), int(cells) if cells > 1 else 0)
            for name, volume, n, cells in zip(strata.names, volumes, draws, strata.members(), strict=True)
        ],
        seed=seed,
        inputs={name: digest(source) for name, source in (("log", log), ("segments", segments)) if source is not None},
        out=None if out is None else str(out),
        table=rows,
    )


def _stratified_by(asked: Sequence[str], dimensions: list[str]) -> list[str]:
    names = [
        name.strip().lower() for text in ([asked] if isinstance(asked, str) else asked) for name in text.split(",")
    ]
    if unknown := [name for name in names if name not in dimensions]:
        raise InputError(f"--stratify: there is no dimension {listed(unknown)}. There are {listed(dimensions)}")
    own = [name for name in dimensions if name not in ("market", "popularity")]
    usual = ["market", "popularity", *(["interest"] if "interest" in own else own[:1])]
    return list(dict.fromkeys(names)) or [name for name in usual if name in dimensions]
