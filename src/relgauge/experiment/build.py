"""Joins arms, their traffic and their segments. A query that an arm lacks is kept and marked."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from relgauge.common.errors import InputError
from relgauge.experiment.alignment import by_id, query_keys, refuse_two_markets, require_overlap
from relgauge.experiment.experiment import AlignedArms, Experiment, indices
from relgauge.experiment.lists import drawn_slots, fixed_slots, is_personalised, pairs_and_slots
from relgauge.experiment.lookup import lookup
from relgauge.experiment.traffic import DRAW_COLUMNS, Traffic
from relgauge.stats.arrays import sum_by

NO_SEGMENT = "(none)"
_MOST_SEGMENTS = 500
_ALWAYS_SEGMENTS = 50  # beyond this, a column with over half as many values as there are queries is not a segment


@dataclass(frozen=True)
class Omissions:
    """The queries that some arm lacks, and what else is left out."""

    absent: str  # bound, empty or skip
    absent_queries: int
    absent_share: float  # of the traffic
    absent_examples: list[str]
    unweighted_queries: int  # in the arms, but not in the log or the sample
    unused_dimensions: list[str]


@dataclass(frozen=True)
class Coverage(Omissions):
    control_lacks: int
    treatment_lacks: int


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
    arms = {"control": control, "treatment": treatment}
    aligned, omissions, lacking = align_arms(
        arms, k=k, traffic=traffic, segments=segments, texts=texts, absent=absent, rng=rng
    )
    experiment = Experiment(
        k=k,
        weighting=aligned.weighting,
        personalised=aligned.personalised,
        queries=aligned.queries.drop("lacks").with_columns(
            lacks_control=aligned.lacks[0], lacks_treatment=aligned.lacks[1]
        ),
        draws=aligned.draws,
        segments=aligned.segments,
        pairs=aligned.pairs,
        slots=aligned.slots.cast({"arm": pl.Boolean}).rename({"arm": "treated"}),
    )
    return experiment, Coverage(**vars(omissions), control_lacks=lacking[0], treatment_lacks=lacking[1])


def align_arms(
    named_arms: Mapping[str, pl.DataFrame],
    *,
    k: int,
    traffic: Traffic | None,
    segments: pl.DataFrame | None,
    texts: pl.DataFrame | None,
    absent: str,
    rng: np.random.Generator,
) -> tuple[AlignedArms, Omissions, list[int]]:
    """Also gives the number of queries that each arm lacks."""
    arms = _with_like_markets({name: by_id(arm, texts) for name, arm in named_arms.items()})
    keys = query_keys(*arms)
    asked = {name: arm.select(keys).unique() for name, arm in zip(named_arms, arms, strict=True)}
    searched = _all_queries(asked)
    traffic = traffic or Traffic.equal(searched)
    draws = _drawn_from(searched, by_id(traffic.draws, texts), traffic.weighting)
    unweighted = searched.join(draws, on=keys, how="anti", nulls_equal=True).height
    draws = _with_lacks(draws, list(asked.values()), keys)
    lacking = draws.filter(_SOME_ARM_LACKS)
    absent_share = _volume(lacking) / _volume(draws)
    if absent == "skip":
        draws = draws.filter(~_SOME_ARM_LACKS)
        if draws.is_empty():
            raise InputError("--absent skip leaves nothing: no query is in every arm")

    draws = draws.with_columns(QUERY_NO=pl.struct(keys).rle_id().cast(pl.UInt32))
    queries = draws.filter(pl.col("QUERY_NO").is_first_distinct())
    numbers = queries.select(*keys, query_no="QUERY_NO")
    arms = [arm.filter(_within(k, arm)).join(numbers, on=keys, nulls_equal=True).drop(keys) for arm in arms]
    personalised = any(map(is_personalised, arms))
    if personalised:
        times_drawn = sum_by(indices(draws["QUERY_NO"]), draws["repeats"].to_numpy(), queries.height)
        arms, matches = drawn_slots(arms, times_drawn * (np.inf if traffic.weighting == "equal" else 1), rng)
    else:
        arms, matches = fixed_slots(arms), pl.DataFrame({"matches": np.ones(queries.height, np.int64)})
    pairs, slots = pairs_and_slots(arms, k)

    dimensions = _dimensions(draws, None if segments is None else by_id(segments, texts, every_id=True))
    most_values = min(_MOST_SEGMENTS, max(queries.height / 2, _ALWAYS_SEGMENTS))
    unused = [names.name for names in dimensions if names.n_unique() > most_values]
    unknown = pl.Series("lacks", queries["LACKS"].to_numpy() & (absent == "bound"))
    aligned = AlignedArms(
        k=k,
        weighting=traffic.weighting,
        personalised=personalised,
        queries=_named(queries.select(keys), texts).with_columns(*matches, unknown),
        draws=draws.select(pl.col("QUERY_NO").alias("query_no"), *DRAW_COLUMNS, stratum_draws="STRATUM_DRAWS"),
        segments=dimensions.drop(unused),
        pairs=pairs,
        slots=slots,
    )
    lacking = lacking.sort(pl.col("weight") * pl.col("repeats"), descending=True, maintain_order=True)
    lacking = lacking.unique(keys, keep="first", maintain_order=True)
    examples = _named(lacking.select(keys).head(3), texts)["query"].to_list()
    omissions = Omissions(absent, lacking.height, absent_share, examples, unweighted, unused)
    return aligned, omissions, lacking["LACKS"].to_numpy().reshape(-1, len(arms)).sum(axis=0).tolist()


# Working columns are in capitals, since users' dimensions are read in lower case.
_NOT_DIMENSIONS = ["query", *DRAW_COLUMNS, "STRATUM_DRAWS", "LACKS", "QUERY_NO"]
_SOME_ARM_LACKS = pl.col("LACKS").arr.any()


def _all_queries(asked: dict[str, pl.DataFrame]) -> pl.DataFrame:
    (first_name, first), *others = asked.items()
    for name, other in others:
        shared = first.join(other, on=first.columns, how="semi", nulls_equal=True).height
        require_overlap(shared, "queries", {first_name: first, name: other})
    searched = pl.concat(asked.values()).unique()
    if searched.is_empty():
        raise InputError("the arms have no queries")
    return searched


def _with_lacks(draws: pl.DataFrame, asked: list[pl.DataFrame], keys: list[str]) -> pl.DataFrame:
    """The draws in a fixed order, with their stratum's size and whether each arm lacks their query."""
    draws = draws.sort(*keys, "stratum", "weight", nulls_last=True)
    found = (_left_join(draws.select(keys), queries.with_columns(FOUND=True), keys)["FOUND"] for queries in asked)
    lacks = pl.Series(np.column_stack([column.is_null().to_numpy() for column in found]))
    return draws.with_columns(STRATUM_DRAWS=pl.sum("repeats").over("stratum"), LACKS=lacks)


def _within(k: int, arm: pl.DataFrame) -> pl.Expr:
    """Rows below K are dropped early, for speed. A personalised arm keeps them, since they count its lists."""
    return pl.lit(True) if "search_id" in arm.columns else pl.col("rank") <= k


def _left_join(left: pl.DataFrame, right: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    return left.join(right, on=keys, how="left", nulls_equal=True, maintain_order="left")


def _volume(draws: pl.DataFrame) -> float:
    return float((draws["weight"] * draws["repeats"]).sum())


def _with_like_markets(arms: dict[str, pl.DataFrame]) -> list[pl.DataFrame]:
    """If only some arms have a market column, the others get each query's market from those."""
    having = [name for name, arm in arms.items() if "market" in arm.columns]
    lacking = [name for name in arms if name not in having]
    if not having or not lacking:
        return list(arms.values())
    markets = pl.concat(arms[name].select("query", "market") for name in having)
    refuse_two_markets(markets, " and ".join(having), lacking[0])
    return [arm if name in having else _with_markets_of(arm, markets) for name, arm in arms.items()]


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
        given = lookup(draws, segments, ("the arms", "the segments"))
        own = pl.DataFrame([*own.drop(given.columns, strict=False), *given])
    return own.fill_null(NO_SEGMENT)


def _named(keys: pl.DataFrame, texts: pl.DataFrame | None) -> pl.DataFrame:
    if texts is None:
        return keys
    named = _left_join(keys.rename({"query": "query_id"}), texts.select(query_id="id", query="text"), ["query_id"])
    return named.select(pl.coalesce("query", "query_id"), pl.exclude("query"))
