"""Two arms, their traffic and their segments, joined into an experiment in which no query vanishes."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from relgauge.common.errors import InputError
from relgauge.experiment.alignment import by_id, query_keys, refuse_two_markets, require_overlap
from relgauge.experiment.experiment import Experiment, indices
from relgauge.experiment.lists import drawn_slots, fixed_slots, is_personalised, pairs_and_slots
from relgauge.experiment.traffic import DRAW_COLUMNS, Traffic
from relgauge.stats.arrays import sum_by

NO_SEGMENT = "(none)"
_MOST_SEGMENTS = 500
_ALWAYS_SEGMENTS = 50  # above this, a column with a value for every other query is an id or a figure


@dataclass(frozen=True)
class Coverage:
    """The queries that an arm lacks, and what else the experiment leaves out."""

    absent: str  # bound, empty or skip
    absent_queries: int
    absent_share: float  # of the traffic
    control_lacks: int
    treatment_lacks: int
    absent_examples: list[str]
    unweighted_queries: int  # in the arms, but not in the log or the sample
    unused_dimensions: list[str]


def build_experiment(
    control: pl.DataFrame,
    treatment: pl.DataFrame,
    *,
    k: int,
    traffic: Traffic | None,
    segments: pl.DataFrame | None,
    texts: pl.DataFrame | None,
    absent: str,
    rng: np.random.Generator,
) -> tuple[Experiment, Coverage]:
    arms = _with_like_markets(by_id(control, texts), by_id(treatment, texts))
    keys = query_keys(*arms)
    asked = [arm.select(keys).unique() for arm in arms]
    searched = pl.concat(asked).unique()
    shared = asked[0].height + asked[1].height - searched.height
    require_overlap(shared, "queries", {"control": asked[0], "treatment": asked[1]})
    if searched.is_empty():
        raise InputError("the arms have no queries")

    traffic = traffic or Traffic.equal(searched)
    draws = _drawn_from(searched, by_id(traffic.draws, texts), traffic.weighting)
    draws = draws.sort(*keys, "stratum", "weight", nulls_last=True).with_columns(
        STRATUM_DRAWS=pl.sum("repeats").over("stratum")
    )
    for name, arm in zip(("CONTROL", "TREATMENT"), asked, strict=True):
        marked = arm.with_columns(pl.lit(False).alias(name))
        draws = _left_join(draws, marked, keys).with_columns(pl.col(name).fill_null(True))
    lacking = draws.filter(pl.col("CONTROL") | pl.col("TREATMENT"))
    absent_share = _volume(lacking) / _volume(draws)
    unweighted = searched.join(draws, on=keys, how="anti", nulls_equal=True).height
    if absent == "skip":
        draws = draws.filter(~pl.col("CONTROL") & ~pl.col("TREATMENT"))
        if draws.is_empty():
            raise InputError("--absent skip leaves nothing: no query is in both arms")

    draws = draws.with_columns(QUERY_NO=pl.struct(keys).rle_id().cast(pl.UInt32))
    queries = draws.filter(pl.col("QUERY_NO").is_first_distinct())
    numbers = queries.select(*keys, query_no="QUERY_NO")
    arms = [arm.join(numbers, on=keys, nulls_equal=True).drop(keys) for arm in arms]
    personalised = any(map(is_personalised, arms))
    if personalised:
        times_drawn = sum_by(indices(draws["QUERY_NO"]), draws["repeats"].to_numpy(), queries.height)
        arms, matches = drawn_slots(arms, times_drawn * (np.inf if traffic.weighting == "equal" else 1), rng)
    else:
        arms, matches = fixed_slots(arms), pl.DataFrame({"matches": np.ones(queries.height, np.int64)})
    pairs, slots = pairs_and_slots(arms, k)

    dimensions = _dimensions(draws, None if segments is None else by_id(segments, texts, every_id=True))
    unused = [
        names.name
        for names in dimensions
        if names.n_unique() > min(_MOST_SEGMENTS, max(queries.height / 2, _ALWAYS_SEGMENTS))
    ]
    experiment = Experiment(
        k=k,
        weighting=traffic.weighting,
        personalised=personalised,
        queries=_named(queries.select(keys), texts).with_columns(
            *matches,
            lacks_control=queries["CONTROL"] & (absent == "bound"),
            lacks_treatment=queries["TREATMENT"] & (absent == "bound"),
        ),
        draws=draws.select(pl.col("QUERY_NO").alias("query_no"), *DRAW_COLUMNS, stratum_draws="STRATUM_DRAWS"),
        segments=dimensions.drop(unused),
        pairs=pairs,
        slots=slots,
    )
    lacking = lacking.sort(pl.col("weight") * pl.col("repeats"), descending=True, maintain_order=True)
    lacking = lacking.unique(keys, keep="first", maintain_order=True)
    return experiment, Coverage(
        absent=absent,
        absent_queries=lacking.height,
        absent_share=absent_share,
        control_lacks=int(lacking["CONTROL"].sum()),
        treatment_lacks=int(lacking["TREATMENT"].sum()),
        absent_examples=_named(lacking.select(keys).head(3), texts)["query"].to_list(),
        unweighted_queries=unweighted,
        unused_dimensions=unused,
    )


# Working columns are in capitals, since users' dimensions are read in lower case.
_NOT_DIMENSIONS = ["query", *DRAW_COLUMNS, "STRATUM_DRAWS", "CONTROL", "TREATMENT", "QUERY_NO"]


def _left_join(left: pl.DataFrame, right: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    return left.join(right, on=keys, how="left", nulls_equal=True, maintain_order="left")


def _volume(draws: pl.DataFrame) -> float:
    return float((draws["weight"] * draws["repeats"]).sum())


def _with_like_markets(control: pl.DataFrame, treatment: pl.DataFrame) -> list[pl.DataFrame]:
    if ("market" in control.columns) == ("market" in treatment.columns):
        return [control, treatment]
    if "market" in control.columns:
        refuse_two_markets(control, "control", "treatment")
        return [control, _with_markets_of(treatment, control)]
    refuse_two_markets(treatment, "treatment", "control")
    return [_with_markets_of(control, treatment), treatment]


def _with_markets_of(table: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    return _left_join(table, other.select("query", "market").unique(), ["query"])


def _drawn_from(searched: pl.DataFrame, draws: pl.DataFrame, weighting: str) -> pl.DataFrame:
    """The draws, with a market if the arms have one. Where only the draws have one, it is just a dimension."""
    if "market" in searched.columns and "market" not in draws.columns:
        refuse_two_markets(searched, "the arms", f"the {weighting}")
        draws = _with_markets_of(draws, searched)
    keys = query_keys(searched)
    drawn = draws.select(keys).unique()
    shared = searched.join(drawn, on=keys, how="semi", nulls_equal=True).height
    require_overlap(shared, "queries", {"the arms' list of queries": searched, f"the {weighting}": drawn})
    return draws


def _dimensions(draws: pl.DataFrame, segments: pl.DataFrame | None) -> pl.DataFrame:
    own = draws.drop(_NOT_DIMENSIONS)
    if segments is not None:
        keys = query_keys(draws, segments)
        if "market" in segments.columns and "market" not in keys:
            refuse_two_markets(segments, "the segments", "the arms")
        drawn = draws.select(keys).unique()
        shared = drawn.join(segments, on=keys, how="semi", nulls_equal=True).height
        require_overlap(shared, "queries", {"the experiment": drawn, "the table of segments": segments})
        given = _left_join(draws.select(keys), segments.unique(keys, keep="first"), keys).drop(keys)
        own = pl.DataFrame([*own.drop(given.columns, strict=False), *given])
    return own.fill_null(NO_SEGMENT)


def _named(keys: pl.DataFrame, texts: pl.DataFrame | None) -> pl.DataFrame:
    if texts is None:
        return keys
    named = _left_join(keys.rename({"query": "query_id"}), texts.select(query_id="id", query="text"), ["query_id"])
    return named.select(pl.coalesce("query", "query_id"), pl.exclude("query"))
