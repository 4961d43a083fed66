"""The queries that lost and gained most, with both of their lists."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from relgauge.analysis.results import Comparison
from relgauge.analysis.run import Run
from relgauge.experiment.experiment import indices
from relgauge.images.previews import preview_rows
from relgauge.report.cards import item_rows
from relgauge.report.ranks import labelled_grades
from relgauge.stats.arrays import ZERO, Floats, Indices, sum_by
from relgauge.stats.measures import imputed_grades

PICTURED = 10  # ranks; the deeper ones show their grade alone
_DEEPEST = 30
_QUERIES = 5
_HARMED_SEGMENTS, _QUERIES_OF_A_SEGMENT = 2, 2
_PIXELS = 144
_SLIGHT = 0.01  # in sDCG: two lists that differ by less look the same


@dataclass(frozen=True)
class Slot:
    rank: int
    item_id: str
    other_rank: int | None  # in the other arm's top K
    grade: float | None
    was_asked: bool  # False where a budget passed the pair over
    text: str | None
    picture: str | None  # a data: URL


@dataclass(frozen=True)
class Mover:
    figures: dict[str, Any]  # its row of the per-query table
    segments: list[str]
    lists: int  # the most that an arm has for this query; the first is shown
    control: dict[int, Slot]  # by rank
    treatment: dict[int, Slot]


def find_movers(result: Comparison, run: Run, headers: Sequence[str]) -> dict[tuple[str, str | None], list[Mover]]:
    """Under (lost or gained, a harmed segment's name or None), ordered by what each adds to the result."""
    experiment, changes = run.experiment, _changes(run)

    def largest(values: Floats, most: int) -> Indices:
        found = np.flatnonzero(values > ZERO)
        return found[np.lexsort((-(values * experiment.shares)[found], values[found] < _SLIGHT))[:most]]

    groups: dict[tuple[str, str | None], Indices] = {("lost", None): largest(-changes, _QUERIES)}
    harmed = sorted((segment for segment in result.segments if segment.harmed), key=lambda segment: segment.lift or 0)
    for segment in harmed[:_HARMED_SEGMENTS]:
        members = (experiment.query_segments[segment.dimension] == segment.name).to_numpy()
        if not members[np.concatenate(list(groups.values()))].any():
            groups["lost", f"{segment.dimension}: {segment.name}"] = largest(-changes * members, _QUERIES_OF_A_SEGMENT)
    groups["gained", None] = largest(changes, _QUERIES)

    chosen = np.concatenate(list(groups.values()))
    slots = experiment.slots.filter(np.isin(experiment.rankings.pair_query, chosen)[indices(experiment.slots["pair"])])
    slots = slots.with_columns(experiment.pairs[slots["pair"]])
    lists = dict(slots.group_by("query_no").agg(pl.max("list") + 1).iter_rows())
    filled = _filled(run, slots.filter(pl.col("list") == 0), headers)

    def mover(query: int) -> Mover:
        segments = [names[query] for names in experiment.query_segments if names.name != "market"]
        arms = (filled.get((query, treated), {}) for treated in (False, True))
        return Mover(result.per_query.row(query, named=True), segments, lists[query], *arms)

    return {name: [mover(query) for query in queries.tolist()] for name, queries in groups.items() if len(queries)}


def _changes(run: Run) -> Floats:
    """A pair with no label stands at its query's mean grade, so that only labelled results and gaps set the order."""
    rankings, grades = run.experiment.rankings, run.graded.grades
    gains = rankings.moves * imputed_grades(rankings, grades)[rankings.pair]
    changes = sum_by(rankings.pair_query[rankings.pair], gains, rankings.queries) / rankings.query_matches
    return changes * ~rankings.absent


def _filled(run: Run, slots: pl.DataFrame, headers: Sequence[str]) -> dict[tuple[int, bool], dict[int, Slot]]:
    """By query and arm, then by rank."""
    others = slots.select("pair", ~pl.col("treated"), other_rank="rank")
    slots = slots.filter(pl.col("rank") <= _DEEPEST).join(others, on=["pair", "treated"], how="left")
    pairs = indices(slots["pair"])
    rows = item_rows(run.items, run.experiment.named_pairs(pairs))
    rows = rows.with_columns(image=pl.when(slots["rank"] <= PICTURED).then("image"))
    slots = slots.with_columns(
        grade=pl.Series(labelled_grades(run)[pairs]).fill_nan(None),
        was_asked=np.isin(pairs, indices(run.labels["pair"])),
    )
    filled: dict[tuple[int, bool], dict[int, Slot]] = {}
    for slot, preview in zip(
        slots.iter_rows(named=True), preview_rows(rows, size=_PIXELS, headers=headers), strict=True
    ):
        text = next((values[0] for values in preview.fields.values()), None)
        filled.setdefault((slot["query_no"], slot["treated"]), {})[slot["rank"]] = Slot(
            slot["rank"], slot["item_id"], slot["other_rank"], slot["grade"], slot["was_asked"], text, preview.data_url
        )
    return filled
