"""Replaces query ids with their text, since a judge would otherwise grade the id as if it were the query."""

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.shapes import listed

_NUMBERED = r"^(?i:q|qid|query|topic|test|dev|train)?[_-]?\d+([._]\d+)*$"
_TOKEN = r"^[!-~]*[\d_:/#.-][!-~]*$"  # one word with a digit or a separator: an id, or a part number
_GENERATED = r"^(\w+[-_:])?(?i:[\da-f]{12,}|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12})$|^([a-z]+[-_:/]){3,}\w*\d\w*$"
_TOO_MANY_FOR_PART_NUMBERS = 20


def in_words(pairs: pl.DataFrame, texts: pl.DataFrame | None) -> pl.DataFrame:
    """The pairs with query ids replaced by their text from `texts` (id, text). An id with no text is an error."""
    queries = pairs["query"].unique(maintain_order=True)
    if texts is None:
        if _look_like_ids(queries):
            raise InputError(
                f"the queries look like ids, such as {listed(queries.head(3))}, and a judge needs their words. "
                "Give a table of id and text with --queries. If people searched for these, list each as its own text"
            )
        return pairs
    unlisted = queries.filter(~queries.is_in(pl.concat([texts["id"], texts["text"]]).implode()))
    others_are_ids = queries.is_in(texts["id"].implode()).any() or (texts.height and _look_like_ids(unlisted))
    if len(wordless := unlisted.filter(unlisted.str.contains(_TOKEN if others_are_ids else _NUMBERED))):
        raise InputError(f"--queries has no text for the query ids {listed(wordless, 3)}")
    return with_texts(pairs, texts)


def _look_like_ids(queries: pl.Series) -> bool:
    """Real queries include some part numbers. But ids are nearly all of the queries, and resemble each other."""
    tokens = queries.filter(queries.str.contains(_TOKEN))
    if tokens.is_empty() or len(tokens) < 0.9 * len(queries):
        return False
    if len(tokens) >= _TOO_MANY_FOR_PART_NUMBERS or tokens.str.contains(f"{_NUMBERED}|{_GENERATED}").all():
        return True
    one_prefix = tokens.str.extract(r"^(\D?[^\d\W_]*)").n_unique() == 1  # PLAIN-2, PLAIN-12
    one_length = tokens.str.len_bytes().n_unique() == 1 and len(tokens[0]) >= 8  # random codes
    return len(tokens) >= 3 and (one_prefix or one_length)


def with_texts(table: pl.DataFrame, texts: pl.DataFrame | None) -> pl.DataFrame:
    return table if texts is None else table.with_columns(pl.col("query").replace(texts["id"], texts["text"]))
