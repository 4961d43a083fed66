"""The order of each list, from its ranks or its scores."""

from typing import Literal

import polars as pl

from relgauge.common.errors import InputError
from relgauge.common.text import notice
from relgauge.tables.numbers import NO_VALUE, with_numbers
from relgauge.tables.shapes import listed, quoted
from relgauge.tables.table import Table

Ties = Literal["file", "trec_eval"]
"""Equal scores keep the file's order, or are ordered as trec_eval orders them: by item id, descending."""

_FOUND = pl.col("item_id").is_not_null()
_RANK, _SCORE = pl.col("rank"), pl.col("score")
_SAME_LIST = (pl.col("list") == pl.col("list").shift()).fill_null(False)


def with_ranks(frame: pl.DataFrame, table: Table, ties: Ties) -> pl.DataFrame:
    """Rows in order of `list` and `rank`, with ranks from 1."""
    ranked = "rank" in frame.columns
    if ranked:
        frame = with_numbers(frame, table, "rank")
    by_score = "score" if "score" in frame.columns else "distance" if "distance" in frame.columns else None
    # Some writers fill the rank column with one value. In a TREC run, the format says that scores decide.
    blank = ranked and frame["rank"].min() == frame["rank"].max() and frame["list"].is_duplicated().any()
    if by_score and (not ranked or blank or table.parsed.kind == "trec" or ties == "trec_eval"):
        frame = _without_null_words(with_numbers(frame, table, by_score), table, by_score)
        frame = _by_score(frame, table, by_score, ranked and not blank)
        return _counted(_in_trec_eval_order(frame) if ties == "trec_eval" else frame)
    if ranked:
        return _by_rank(_without_null_words(frame, table, "rank"), table)
    if "" not in table.renames.get("rank", ()):
        raise InputError(
            f"{table.name} has no rank or score column; found {listed([*table.theirs.values(), *table.others])}. "
            "Name yours with --columns rank=NAME or score=NAME, or use --columns rank= if the rows are in rank order"
        )
    return _counted(frame.sort("list", maintain_order=True))


def _without_null_words(frame: pl.DataFrame, table: Table, order: str) -> pl.DataFrame:
    if not frame[order].has_nulls():
        return frame
    # An outer join exports a search with no results as NULL,NULL. With a rank, NULL is an id like any other.
    spelled = pl.col(order).is_null() & pl.col("item_id").str.to_lowercase().is_in(NO_VALUE)
    frame = frame.with_columns(item_id=pl.when(~spelled).then("item_id"))
    table.refuse(frame, _FOUND & pl.col(order).is_null(), f"item {{item_id}} has no {order}")
    return frame


def _by_score(frame: pl.DataFrame, table: Table, column: str, ranked: bool) -> pl.DataFrame:
    frame = frame.with_columns(score=-pl.col(column) if column == "distance" else _SCORE)
    frame = _sorted(frame, "rank") if ranked else frame.sort("list", maintain_order=True)
    rises = _SAME_LIST & (_SCORE.diff() > 0)
    rising, falling = frame.select(rising=rises.sum(), falling=(_SAME_LIST & (_SCORE.diff() < 0)).sum()).row(0)
    if rising >= 10 and not falling and column == "score" and "score" not in table.renames:
        theirs = table.theirs["score"]
        raise InputError(
            f"{table.name}: scores rise down every list, so they may be distances. Use --columns "
            f"distance={theirs} if the lowest is best, or score={theirs} if the highest is"
        )
    if rising:
        if ranked:
            example = quoted(frame.filter(rises)["query"][0])
            notice(
                f"{table.name}: ranks and scores disagree, first for query {example}. The scores were followed, "
                "as trec_eval does; --columns score= follows the ranks."
            )
        # The sort is stable, so ties keep the order of their ranks or rows, whatever the items are called.
        frame = frame.sort("list", "score", descending=[False, True], nulls_last=True, maintain_order=True)
    return frame


def _in_trec_eval_order(frame: pl.DataFrame) -> pl.DataFrame:
    score = _SCORE.cast(pl.Float32)  # trec_eval keeps scores as C floats, so near scores tie
    if not frame.select((_SAME_LIST & (score.diff() == 0)).any()).item():
        return frame
    return frame.sort("list", score, "item_id", descending=[False, True, True], nulls_last=True)


def _by_rank(frame: pl.DataFrame, table: Table) -> pl.DataFrame:
    wrong = _FOUND & ((_RANK < 0) | _RANK.ne(_RANK.floor()) | (_RANK > 1e9))
    table.refuse(frame, wrong, "rank {rank} is not a position. If the column holds scores, use --columns score=NAME")
    frame = _sorted(frame.with_columns(_RANK.cast(pl.Int64, strict=False)), "rank")
    # Only the lists that have results tell how ranks are counted.
    slots = frame.filter(_FOUND.any().over("list") & (_RANK >= 0)) if frame["item_id"].has_nulls() else frame
    step = _RANK.diff()
    if slots.select((_SAME_LIST & (step == 0)).any()).item():
        table.refuse(
            slots,
            _SAME_LIST & (step == 0) & pl.col("item_id").ne_missing(pl.col("item_id").shift()),
            "query {query} has two items at rank {rank}. If the table holds several lists for a query, name the column "
            "that tells them apart with --columns search_id=NAME, market=NAME or arm=NAME"
            + (f"; its other columns are {listed(table.others)}" if table.others else ""),
        )
    first = 0 if slots["rank"].min() == 0 else 1
    if first == 0:
        mixed = ~_SAME_LIST & (_RANK == 1)
        table.refuse(slots, mixed, "query {query} starts at rank 1 and others at 0. Count every list's ranks from 1")
    gaps = slots.filter(~_FOUND | pl.when(_SAME_LIST).then(step > 1).otherwise(_RANK.gt(first)))
    if gaps.height:
        _refuse_late_starts(slots.filter(~_SAME_LIST), table)
        notice(
            f"{table.name}: {gaps['list'].n_unique():,} lists skip a rank, the first for query "
            f"{quoted(gaps['query'][0])}. A skipped rank is an empty slot."
        )
    return frame.with_columns(_RANK + (1 - first))


def _refuse_late_starts(starts: pl.DataFrame, table: Table) -> None:
    """Row numbers or whole-number scores in the rank column would leave the top of every list empty."""
    late = starts["rank"] > 3
    if starts.height >= 3 and late.sum() > starts.height / 2:
        table.refuse(
            starts,
            late,
            "query {query} starts at rank {rank}, and most lists lack their top ranks. Use --columns score=NAME "
            "if the column holds scores, or --columns rank= to follow the order of the rows",
        )


def _sorted(frame: pl.DataFrame, column: str) -> pl.DataFrame:
    in_order = frame["list"].is_sorted() and not frame.select((_SAME_LIST & (pl.col(column).diff() < 0)).any()).item()
    return frame if in_order and not frame[column].has_nulls() else frame.sort("list", column, maintain_order=True)


def _counted(frame: pl.DataFrame) -> pl.DataFrame:
    place = pl.int_range(pl.len(), dtype=pl.Int64)
    return frame.with_columns(rank=place - pl.when(~_SAME_LIST).then(place).forward_fill() + 1)
