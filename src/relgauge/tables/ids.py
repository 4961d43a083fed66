"""Detects ids that a spreadsheet, pandas or an export has altered, so that two tables no longer match."""

from collections.abc import Iterator

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.shapes import quoted

_ID = pl.col("id")
_SHORTEST_ROUNDED = 11  # digits; a spreadsheet shows shorter numbers in full
_ROWS_SEARCHED = 100_000  # of larger tables, a sample of the queries with about this many rows
_AFFIX_SAMPLE = 5000
_PREFIXES = (r"^.*[\W_]", r"^[^\W_]*[\W_]+", r"^\D+")
_SUFFIXES = (r"[\W_][^\W_]*$", r"\D+$")


def saved_as_floats(ids: pl.Series) -> bool:
    """Whether every id looks like 7.0, as pandas writes a column of integers in which one is missing."""
    ids = ids.drop_nulls()
    return len(ids) > 0 and all(some.str.contains(r"^-?\d+\.0$").all() for some in (ids.head(), ids))


def loose_spelling(ids: pl.Expr) -> pl.Expr:
    """An id without what gets lost or added in transit: leading zeros, a final .0 and letter case."""
    trimmed = ids.cast(pl.String).str.strip_chars_start(" \t\u00a0'0").str.strip_chars_end()
    return trimmed.str.strip_suffix(".0").str.normalize("NFKC").str.to_lowercase()


def refuse_lookalike_ids(
    wanted: pl.DataFrame, known: pl.DataFrame, names: tuple[str, str], column: str = "item_id"
) -> None:
    """Stop if ids of `wanted` that `known` lacks are there in another spelling. `names` are the two tables'.

    An id that both tables have is never suspected. If both have queries, two spellings must also share a query.
    """
    by_query = column != "query" and "query" in wanted.columns and "query" in known.columns
    ours, theirs = wanted, known
    if by_query and (step := max(wanted.height, known.height) // _ROWS_SEARCHED) > 1:
        ours, theirs = (table.filter(pl.col("query").hash() % step == 0) for table in (wanted, known))
    our_ids, their_ids = (table.select(id=column).drop_nulls().unique() for table in (ours, theirs))
    missing, spare = our_ids.join(their_ids, on="id", how="anti"), their_ids.join(our_ids, on="id", how="anti")
    if missing.is_empty() or spare.is_empty():
        return
    for cause, alike in _lookalikes(missing, spare, our_ids["id"], their_ids["id"]):
        if alike.height and by_query:
            asked = alike.join(ours.select("query", id=column), on="id")
            alike = asked.join(theirs.select("query", other=column), on=["query", "other"], how="semi")
            alike = alike.join(known.select(id=column), on="id", how="anti")
            alike = alike.join(wanted.select(other=column), on="other", how="anti")
        if alike.height:
            one, other = map(quoted, alike.sort("id", "other").select("id", "other").row(0))
            raise InputError(
                f"{alike['id'].n_unique():,} values of {column} in {names[0]} would match {names[1]} but for {cause}, "
                f"such as {one} and {other}. Ids are text: export both tables with the same spelling, and keep "
                f"spreadsheets from reading them as numbers. If the two really differ, add {one} to {names[1]}"
            )


def _lookalikes(
    missing: pl.DataFrame, spare: pl.DataFrame, wanted: pl.Series, known: pl.Series
) -> Iterator[tuple[str, pl.DataFrame]]:
    """Each kind of damage, with the pairs (id, other) of a missing and a spare id that it would explain."""
    swap = {"id": "other", "other": "id"}
    loose = missing.join(spare.rename({"id": "other"}), left_on=_unpadded(_ID), right_on=_unpadded(pl.col("other")))
    yield "leading zeros, a final .0 or letter case", loose
    yield "rounding", pl.concat([_rounded(missing, spare), _rounded(spare, missing).rename(swap)], how="diagonal")
    yield from _with_affixes(missing, spare, known)
    yield from ((cause, alike.rename(swap)) for cause, alike in _with_affixes(spare, missing, wanted))


def _unpadded(ids: pl.Expr) -> pl.Expr:
    return loose_spelling(ids).str.replace(r"^([^\d]+)0+(\d+)$", "$1$2")  # sku-007 and sku-7


def _rounded(damaged: pl.DataFrame, whole: pl.DataFrame) -> pl.DataFrame:
    """Long numbers whose last digits became zeros, or the nearest float."""
    is_long = _ID.str.contains(rf"^[1-9]\d{{{_SHORTEST_ROUNDED - 1},30}}(\.0)?$")
    number = _ID.str.strip_suffix(".0").cast(pl.Int128)
    zeros = number.cast(pl.String).str.extract("(0*)$").str.len_bytes()
    is_float = (number > 2**53) & (number.cast(pl.Float64).cast(pl.Int128) == number)
    error = pl.max_horizontal(pl.when(zeros > 0).then(10.0**zeros), pl.when(is_float).then(number / 2**52))
    damaged = damaged.filter(is_long).select("id", value=number.cast(pl.Float64), error=error)
    # One id in ten ends in a zero by chance. After rounding, nearly all do.
    if damaged["error"].count() < max(0.8 * damaged.height, 1):
        return pl.DataFrame(schema={"id": pl.String, "other": pl.String})
    whole = whole.filter(is_long).select(other="id", near=number.cast(pl.Float64)).sort("near")
    nearest = whole.join_asof(damaged.sort("value"), left_on="near", right_on="value", strategy="nearest")
    distance = (pl.col("value") - pl.col("near")).abs()
    return nearest.filter(distance < pl.min_horizontal("error", pl.col("value") / 10**4)).select("id", "other")


def _with_affixes(longer: pl.DataFrame, shorter: pl.DataFrame, others: pl.Series) -> Iterator[tuple[str, pl.DataFrame]]:
    """Ids that match once a common prefix or suffix is taken off. `others` is every id of the table without it."""
    sample = longer.sort(_ID.hash()).head(_AFFIX_SAMPLE)["id"] if longer.height > _AFFIX_SAMPLE else longer["id"]
    prefixes, suffixes = (_common(sample, patterns) for patterns in (_PREFIXES, _SUFFIXES))
    for prefix, suffix in ((prefix, suffix) for prefix in prefixes for suffix in suffixes if prefix or suffix):
        has_affix = _ID.str.starts_with(prefix) & _ID.str.ends_with(suffix)
        # An affix that both tables use, such as "red-" in "red-sofa", is just part of the ids.
        if others.to_frame("id").select(has_affix.any()).item():
            continue
        bare = longer.filter(has_affix).with_columns(other=_ID.str.strip_prefix(prefix).str.strip_suffix(suffix))
        alike = bare.join(shorter, left_on="other", right_on="id", how="semi")
        if alike.height >= max(2, min(bare.height, shorter.height) / 5):
            parts = [f"the {kind} {quoted(text)}" for kind, text in (("prefix", prefix), ("suffix", suffix)) if text]
            yield " and ".join(parts), alike


def _common(ids: pl.Series, patterns: tuple[str, ...]) -> list[str]:
    """No affix, and then the two most frequent matches of each pattern."""
    counts = (
        ids.str.extract(pattern, 0).drop_nulls().value_counts().sort(["count", "id"], descending=True).head(2)
        for pattern in patterns
    )
    return ["", *dict.fromkeys(affix for top in counts for affix, count in top.iter_rows() if count > 1)]
