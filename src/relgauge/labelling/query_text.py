"""A judge reads a query's words, and would grade its id as if that were the query."""

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.shapes import listed

_AN_ID = r"^(?i:q|qid|query|topic)?[_-]?\d+$"


def in_words(pairs: pl.DataFrame, texts: pl.DataFrame | None) -> pl.DataFrame:
    """The pairs, with each query that `texts` (id, text) lists by id put into words."""
    queries = pairs["query"].unique(maintain_order=True)
    if texts is None:
        if len(queries) and queries.str.contains(_AN_ID).all():
            raise InputError(
                f"the queries look like ids, such as {listed(queries.head(3))}, and a judge needs their words. "
                "Give a table of id and text with --queries"
            )
        return pairs
    unlisted = ~queries.is_in(pl.concat([texts["id"], texts["text"]]).implode())
    if len(wordless := queries.filter(unlisted & queries.str.contains(_AN_ID))):
        raise InputError(f"--queries has no text for the query ids {listed(wordless, 3)}")
    return with_texts(pairs, texts)


def with_texts(table: pl.DataFrame, texts: pl.DataFrame | None) -> pl.DataFrame:
    return table if texts is None else table.with_columns(pl.col("query").replace(texts["id"], texts["text"]))
