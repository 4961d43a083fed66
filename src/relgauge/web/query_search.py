"""Searching, filtering and sorting a run's queries."""

import math
from collections.abc import Mapping

import polars as pl

from relgauge.experiment.experiment import AlignedArms
from relgauge.stats.arrays import ZERO

ITEM_PREFIX = "item:"
SEGMENT_PREFIX = "in."

_low, _high = pl.col("delta_low").fill_null(-math.inf), pl.col("delta_high").fill_null(math.inf)
# Where labels are missing, only the change that is certain counts.
_CHANGE = pl.coalesce("delta", pl.when(_high < 0).then(_high).when(_low > 0).then(_low).otherwise(0.0))
_LOST, _GAINED, _SAME = _high < -ZERO, _low > ZERO, (_low >= -ZERO) & (_high <= ZERO)

OUTCOMES = {
    "gained": ("Gained", _GAINED),
    "same": ("Unchanged", _SAME),
    "undecided": ("Undecided", ~(_LOST | _GAINED | _SAME)),
    "lost": ("Lost", _LOST),
}
MARKS = {
    "empty": ("With no results", pl.col("empty")),
    "people": ("Labelled by people", pl.col("people")),
    "disputed": ("Where people disagree", pl.col("disputed")),
    "overridden": ("With grades set here", pl.col("overridden")),
}
# Each is sorted in ascending order.
SORTS_BY_CHANGE = {
    "impact": ("Loss \u00d7 traffic", _CHANGE * pl.col("share")),
    "loss": ("Largest loss", _CHANGE),
    "gain": ("Largest gain", -_CHANGE),
}
SORTS = {
    "lowest": ("Lowest score", pl.col("treatment")),
    "highest": ("Highest score", -pl.col("treatment")),
    "traffic": ("Most traffic", -pl.col("share")),
    "name": ("A to Z", pl.col("folded")),
}


class QueryIndex:
    """`table` has a row a query: query_no, words, key (what a link names it by), market, share and empty."""

    def __init__(self, arms: AlignedArms, words: pl.Series) -> None:
        self._arms, names = arms, arms.names
        self.table = pl.DataFrame(
            {
                "words": words,
                "key": names["query_id" if "query_id" in names.columns else "query"],
                "market": names["market"]
                if "market" in names.columns
                else pl.Series([None] * len(words), dtype=pl.String),
                "share": arms.shares,
            }
        ).with_row_index("query_no")
        self.table = self.table.with_columns(folded=_folded(pl.col("words")), folded_key=_folded(pl.col("key")))
        self.segments = {column.name: column.unique().drop_nulls().sort().to_list() for column in arms.query_segments}

    def find(self, key: str, market: str | None) -> int | None:
        found = self.table.filter(pl.col("key") == key, pl.col("market").fill_null("") == (market or ""))
        return found["query_no"][0] if found.height else None

    def search(self, table: pl.DataFrame, view: Mapping[str, str], sort: str) -> pl.DataFrame:
        """The rows of `table`, which extends this index's, that match the view. An exact match comes first."""
        text, conditions = view.get("q", "").strip(), [pl.lit(True)]
        wanted = pl.select(_folded(pl.lit(text))).item()
        is_exact = (pl.col("folded") == wanted) | (pl.col("folded_key") == wanted)
        if text.startswith(ITEM_PREFIX):
            showing = self._arms.pairs.filter(pl.col("item_id") == text.removeprefix(ITEM_PREFIX).strip())
            conditions.append(pl.col("query_no").is_in(showing["query_no"].cast(pl.UInt32).implode()))
        elif words := wanted.split()[:20]:
            has_words = pl.all_horizontal(pl.col("folded").str.contains(word, literal=True) for word in words)
            conditions.append(has_words | is_exact)
        for dimension in self.segments:
            if name := view.get(SEGMENT_PREFIX + dimension):
                conditions.append(pl.lit(self._arms.query_segments[dimension] == name))
        if shown := (OUTCOMES | MARKS).get(view.get("show", "")):
            conditions.append(shown[1])
        order = (SORTS_BY_CHANGE | SORTS)[sort][1]
        return table.filter(conditions).sort(~is_exact, order, -pl.col("share"), "query_no", nulls_last=True)


def _folded(text: pl.Expr) -> pl.Expr:
    """Without case or accents."""
    return text.str.normalize("NFKD").str.replace_all("[\u0300-\u036f]", "").str.to_lowercase()
