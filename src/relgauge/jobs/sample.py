"""A query log in, a weighted, stratified sample out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl

from relgauge import options
from relgauge.errors import InputError
from relgauge.experiment.alignment import query_keys
from relgauge.experiment.comparison import Comparison
from relgauge.experiment.run import Run, open_run
from relgauge.report.numbers import counted, percent
from relgauge.report.terminal import paragraph, table
from relgauge.result import Result
from relgauge.sampling.interests import INTERESTS_HELP, TOPICS_HELP, Interests
from relgauge.sampling.population import own_interests, read_population, screen, with_segments
from relgauge.sampling.strata import THIN, Strata
from relgauge.stats.allocation import FEWEST_DRAWS, allocate, draw_by_volume, shrunk_spreads
from relgauge.stats.arrays import Floats, Indices, sum_by
from relgauge.stats.popularity import CUTS_HELP, THIRDS, Cuts
from relgauge.tables.queries import read_segments
from relgauge.tables.shapes import listed
from relgauge.tables.source import Source, is_file
from relgauge.tables.write import check_writable, write_table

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
    out: str | None
    table: pl.DataFrame = field(repr=False, compare=False)

    def summary(self) -> str:
        opening = (
            f"Drew {self.size:,} searches ({counted(self.queries, 'distinct query', 'distinct queries')}) from "
            f"{self.log_searches:,.0f} ({self.log_queries:,} distinct), in {counted(len(self.strata), 'stratum', 'strata')} "
            f"by {', '.join(self.stratified_by)}, with {self.allocation} allocation. A head query has {self.head_count:,.0f} "
            f"searches or more, and a torso query {self.torso_count:,.0f}."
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
        if any(
            is_file(given) and Path(str(given)).resolve() == Path(out).resolve() for given in (log, segments, interests)
        ):
            raise InputError(f"--out would replace {out}, which is an input. Name another file")
    rng, popularity, model = np.random.default_rng(seed), Cuts.parse(cuts), Interests.choose(interests, topics, columns)
    earlier = None if prior is None else open_run(prior)
    given = own_interests(log, columns) if segments is None else read_segments(segments, columns=columns)

    everything = read_population(log, popularity, columns)
    population = everything if given is None else with_segments(everything, given, check=True)
    pilot = None if earlier is None else _pilot(earlier, population)
    if model:
        population = screen(population, size, rng)
        both = population["query"] if pilot is None else pl.concat([population["query"], pilot["query"]])
        found = model.of(both, seed)
        pilot = None if pilot is None else pilot.with_columns(found[population.height :])
        population = population.with_columns(found[: population.height])

    keys = query_keys(everything)
    dimensions = [name for name in population.columns if name not in ("query", "count", "SCREENED")]
    strata = Strata.of(population, _stratified_by(stratify, dimensions), size)
    stratum, counts = strata.numbers(population), population["count"].to_numpy()
    screened = population["SCREENED"].to_numpy() if model else np.zeros(len(counts), bool)
    volumes = sum_by(stratum, counts, 0)
    members = np.split(
        np.argsort(stratum.astype(np.min_scalar_type(len(volumes))), kind="stable"),
        np.cumsum(np.bincount(stratum))[:-1],
    )
    # Screened searches are a sample already. Taking none twice leaves the draws as good as drawn from the log itself.
    once = [screened[rows].all() and np.ptp(counts[rows]) == 0 for rows in members]
    most = np.where(once, np.bincount(stratum), np.inf)
    draws = allocate(size, volumes / volumes.sum(), None if pilot is None else _spreads(pilot, strata), most)
    drawn = np.concatenate([_draw(*task, counts, rng) for task in zip(members, draws, most, strict=True)])

    own = stratum[drawn]
    rows = population[drawn].select(
        *keys,
        pl.Series("stratum", strata.names).gather(own),
        *(pl.col(name).cast(pl.String) for name in dimensions if name not in keys),
    )
    rows.insert_column(len(keys) + 1, pl.Series("weight", (volumes / draws)[own]))
    if screened.any():
        rows = rows.with_columns(weight_cv=(np.sqrt(sum_by(stratum, screened * counts**2, 0)) / volumes)[own])
    if out is not None:
        write_table(rows, out)
    head, torso = popularity.least_counts(everything["count"].to_numpy())
    return Sampling(
        size=size,
        queries=rows.n_unique(keys),
        log_searches=float(everything["count"].sum()),
        log_queries=everything.height,
        head_count=head,
        torso_count=torso,
        stratified_by=strata.dimensions,
        allocation="proportional" if pilot is None else "Neyman",
        weights_estimated=bool(screened.any()),
        strata=[
            Stratum(name, float(volume / volumes.sum()), int(n), int(cells) if cells > 1 else 0)
            for name, volume, n, cells in zip(strata.names, volumes, draws, strata.members(), strict=True)
        ],
        seed=seed,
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


def _pilot(run: Run, population: pl.DataFrame) -> pl.DataFrame:
    """The earlier run's queries that this log has too, with their dimensions here and their changes there."""
    graded = run.graded
    pilot = run.experiment.names.with_columns(DELTA=graded.measures.delta.typical.value, SHARE=run.experiment.shares)
    keys = query_keys(pilot, population)
    pilot = pilot.filter(~graded.rankings.absent).select(*keys, "DELTA", "SHARE")
    found = population.join(pilot, on=keys, maintain_order="left")
    if found.is_empty():
        raise InputError(f"--prior: none of the queries of {run.folder} is in this log")
    return found


def _spreads(pilot: pl.DataFrame, strata: Strata) -> Floats | None:
    stratum = strata.numbers(pilot)
    known = pilot.filter(stratum >= 0)
    if known.is_empty():
        return None
    return shrunk_spreads(
        stratum[stratum >= 0], known["DELTA"].to_numpy(), known["SHARE"].to_numpy(), len(strata.names)
    )


def _draw(rows: Indices, draws: int, most: float, counts: Floats, rng: np.random.Generator) -> Indices:
    if draws <= most < np.inf:
        return rng.choice(rows, draws, replace=False)
    return rows[draw_by_volume(counts[rows], draws, rng)]
