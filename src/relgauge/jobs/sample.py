"""A query log in, a weighted, stratified sample out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl

from relgauge.analysis.results import Comparison
from relgauge.analysis.run import open_run
from relgauge.common import options
from relgauge.common.errors import InputError
from relgauge.common.numbers import counted, percent
from relgauge.common.result import Result
from relgauge.common.text import paragraph, table
from relgauge.experiment.alignment import query_keys
from relgauge.experiment.dimensions import read_dimensions
from relgauge.sampling.drawing import draw
from relgauge.sampling.interests import INTERESTS_HELP, TOPICS_HELP, Interests
from relgauge.sampling.pilot import pilot_queries, pilot_spreads
from relgauge.sampling.population import read_population, screen, with_segments
from relgauge.sampling.strata import THIN, Strata
from relgauge.stats.allocation import FEWEST_DRAWS
from relgauge.stats.popularity import CUTS_HELP, THIRDS, Cuts
from relgauge.tables.shapes import listed
from relgauge.tables.source import Source, digest
from relgauge.tables.write import check_writable, refuse_replacing, write_table

_LARGEST_SAMPLE = 10_000_000
_STRATA_SHOWN = 40


@dataclass(frozen=True)
class Stratum:
    name: str
    share: float  # of all searches
    draws: int
    merged: int  # how many thin strata it was made of, or 0


@dataclass(frozen=True, repr=False)
class Sampling(Result):
    size: int
    queries: int
    log_searches: float
    log_queries: int
    head_count: float  # the least count of a head query
    torso_count: float
    stratified_by: list[str]
    allocation: str
    weights_estimated: bool
    strata: list[Stratum]
    seed: int
    inputs: dict[str, str]  # hashes
    out: str | None
    table: pl.DataFrame = field(repr=False, compare=False)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """So that the result can be passed wherever its table can."""
        return self.table.__arrow_c_stream__(requested_schema)

    def summary(self) -> str:
        opening = (
            f"Drew {self.size:,} searches ({counted(self.queries, 'distinct query', 'distinct queries')}) from "
            f"{self.log_searches:,.0f} ({self.log_queries:,} distinct), in "
            f"{counted(len(self.strata), 'stratum', 'strata')} by {', '.join(self.stratified_by)}, with "
            f"{self.allocation} allocation. A head query has {self.head_count:,.0f} searches or more, and a torso "
            f"query {self.torso_count:,.0f}."
        )
        shown = sorted(self.strata, key=lambda stratum: -stratum.share)[:_STRATA_SHOWN]
        rows = [
            (s.name, percent(s.share), f"{s.draws:,}", f"{s.merged} merged" * bool(s.merged))
            for s in self.strata
            if s in shown
        ]
        notes = []
        if len(shown) < len(self.strata):
            notes.append(f"{len(self.strata) - len(shown):,} smaller strata are in --json.")
        if merged := sum(stratum.merged for stratum in self.strata):
            notes.append(f"{merged:,} strata were merged, so that each is due {THIN} draws or more.")
        if self.weights_estimated:
            notes.append("The interests' shares were estimated; `compare` takes their error from the weight_cv column.")
        notes.append(
            f"Written to {self.out}. Pass it to `compare --sample`." if self.out else "Add --out FILE to write it."
        )
        return "\n\n".join([paragraph(opening), table([("Stratum", "Searches", "Draws", ""), *rows]), "\n".join(notes)])


def sample(
    log: Annotated[Source, "query, and optionally count and market"],
    *,
    size: Annotated[int, "how many searches to draw"],
    segments: Annotated[Source | None, "query, then one column for each kind of segment, such as interest"] = None,
    interests: Annotated[Source | list[str] | None, INTERESTS_HELP] = None,
    topics: Annotated[int | None, TOPICS_HELP] = None,
    stratify: Annotated[Sequence[str], "the dimensions of the strata (default: market, popularity, interest)"] = (),
    cuts: Annotated[str, CUTS_HELP] = THIRDS,
    prior: Annotated[str | Path | Comparison | None, "a run: draw more where its changes varied most"] = None,
    seed: Annotated[int, "for the draw"] = 0,
    out: Annotated[str | Path | None, "the table to write: query, stratum, weight and the dimensions"] = None,
    columns: Annotated[Sequence[str], "your names for columns, as ours=yours"] = (),
) -> Sampling:
    """Draw searches in proportion to their volume, within strata of popularity, interest and market."""
    size, seed = options.whole(size, "--size", FEWEST_DRAWS, _LARGEST_SAMPLE), options.whole(seed, "--seed", 0)
    if out is not None:
        check_writable(out)
        refuse_replacing(out, log, segments, interests)
    rng, popularity, model = np.random.default_rng(seed), Cuts.parse(cuts), Interests.choose(interests, topics, columns)
    earlier = None if prior is None else open_run(prior)
    given = read_dimensions(segments, log, columns)

    everything = read_population(log, popularity, columns)
    population = everything if given is None else with_segments(everything, given, check=True)
    pilot = None if earlier is None else pilot_queries(earlier, population)
    if model:
        population = screen(population, size, rng)
        both = population["query"] if pilot is None else pl.concat([population["query"], pilot["query"]])
        found = model.of(both, seed)
        pilot = None if pilot is None else pilot.with_columns(found[population.height :])
        population = population.with_columns(found[: population.height])

    dimensions = [name for name in population.columns if name not in ("query", "count", "SCREENED")]
    strata = Strata.of(population, _stratified_by(stratify, dimensions), size)
    rows, draws = draw(population, strata, size, None if pilot is None else pilot_spreads(pilot, strata), rng)
    if out is not None:
        write_table(rows, out)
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
