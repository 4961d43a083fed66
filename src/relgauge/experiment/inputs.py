"""Reading the tables that describe an experiment: its arms, queries, traffic and segments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
import polars as pl

from relgauge.common import options
from relgauge.common.errors import InputError
from relgauge.experiment.build import Coverage, build_experiment
from relgauge.experiment.dimensions import read_dimensions
from relgauge.experiment.experiment import Experiment
from relgauge.experiment.traffic import Traffic
from relgauge.stats.popularity import THIRDS, Cuts
from relgauge.tables.logs import read_log
from relgauge.tables.queries import read_queries, read_sample
from relgauge.tables.source import Source, digest

DEFAULT_K = 25
_DEEPEST_K = 10_000


@dataclass(frozen=True)
class QueryTables:
    """What is known about the queries, whichever arms are run on them."""

    texts: pl.DataFrame | None  # id, text
    traffic: Traffic | None
    segments: pl.DataFrame | None
    hashes: dict[str, str]


@dataclass(frozen=True)
class Treatment:
    """One treatment, aligned with the control."""

    name: str
    control_name: str
    experiment: Experiment
    coverage: Coverage
    hashes: dict[str, str]


def align_treatments(
    arms: Mapping[str, pl.DataFrame], tables: QueryTables, *, k: int | None, short_lists: bool, absent: str, seed: int
) -> list[Treatment]:
    """The first arm is the control."""
    options.one_of(absent, "--absent", "bound", "empty", "skip")
    (control_name, control), *others = arms.items()
    k, treatments = choose_k(arms, k, short_lists=short_lists), []
    shared: dict[str, Any] = {"traffic": tables.traffic, "segments": tables.segments, "texts": tables.texts}
    for name, lists in others:
        experiment, coverage = build_experiment(
            control, lists, k=k, absent=absent, rng=np.random.default_rng(seed), **shared
        )
        treatments.append(Treatment(name, control_name, experiment, coverage, tables.hashes))
    return treatments


def read_query_tables(
    *,
    queries: Source | None = None,
    sample: Source | None = None,
    log: Source | None = None,
    cuts: str = THIRDS,
    segments: Source | None = None,
    columns: Sequence[str] = (),
    arms: Sequence[Source] = (),
) -> QueryTables:
    """`arms` are only hashed, the control first."""
    options.not_both(sample=sample, log=log)
    traffic = None
    if sample is not None:
        traffic = Traffic.of_sample(read_sample(sample, columns=columns))
    elif log is not None:
        traffic = Traffic.of_log(read_log(log, columns=columns), Cuts.parse(cuts))
    given = {"queries": queries, "sample": sample, "log": log, "segments": segments}
    given |= {("control", "treatment")[n] if n < 2 else f"treatment {n}": arm for n, arm in enumerate(arms)}
    return QueryTables(
        texts=None if queries is None else read_queries(queries, columns=columns),
        traffic=traffic,
        segments=read_dimensions(segments, log, columns),
        hashes={name: digest(source) for name, source in given.items() if source is not None},
    )


def choose_k(arms: Mapping[str, pl.DataFrame], k: int | None, *, short_lists: bool = False) -> int:
    """K is 25 by default, or the longest list if that is shorter.

    An arm that was exported less deep than another would lose for its empty slots, so that is refused unless
    `short_lists` says that its lists really are that short.
    """
    longest = {name: arm.select(pl.max("rank")).item() or 0 for name, arm in arms.items()}
    k = min(DEFAULT_K, max(*longest.values(), 1)) if k is None else options.whole(k, "--k", 1, _DEEPEST_K)
    for short, other in () if short_lists else permutations(sorted(arms, key=longest.__getitem__), 2):
        if longest[short] < min(k, longest[other]) and _share_longer(arms[other], longest[short]) >= 0.5:
            depth = longest[short]
            fair = f"Use --k {depth} to compare them fairly, or pass" if depth else "Pass"
            raise InputError(
                f"{short} has no list longer than {depth}, and most lists of {other} are longer, so {short} was "
                f"probably exported less deep. {fair} --short-lists if it really returns fewer results"
            )
    return k


def _share_longer(arm: pl.DataFrame, depth: int) -> float:
    lists = [name for name in ("query", "market", "search_id") if name in arm.columns]
    return arm.filter(pl.col("rank") > depth).n_unique(lists) / arm.n_unique(lists)
