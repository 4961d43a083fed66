"""Judgments for learning to rank (RankLib, LETOR): `3 qid:1 1:0.5 # item`, and perhaps `# qid:1: the query` above."""

import re

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.parsed import ROW, Parsed, first_line
from relgauge.tables.shapes import QUERIES, Shape

_JUDGMENT = (
    r"^\s*(?<label>[-+]?[\d.]+)\s+qid:(?<id>\S+)[^#]*(?:#\s*(?:docid\s*=\s*)?(?<item_id>\S+)\s*(?<rest>.*?))?\s*$"
)
_QUERY = r"^\s*#\s*qid:\s*(?<id>[^\s:]+):\s*(?<text>.*?)(?:\*[\d.]+)?\s*$"  # *2 at the end is a weight


def read_text(data: bytes, shape: Shape, name: str) -> Parsed | None:
    if not re.match(r"[-+]?[\d.]+\s+qid:", first_line(data)):
        return None
    lines = pl.read_lines(data).with_row_index(ROW, 1)
    line = pl.col("line")
    rows = lines.filter(line.str.contains(r"^\s*[^#\s]")).select(
        ROW, line.str.extract_groups(_JUDGMENT).struct.unnest()
    )
    if (wrong := rows.filter(pl.col("item_id").is_null())).height:
        raise InputError(f"{name}, line {wrong[ROW][0]}: a RankLib line needs its item's id, as in `3 qid:1 # ID`")
    texts = lines.select(line.str.extract_groups(_QUERY).struct.unnest()).drop_nulls().unique("id", keep="first")
    if texts.is_empty():
        texts = _texts_in_comments(rows)
    rows = rows.join(texts, on="id", how="left", maintain_order="left")
    if shape is QUERIES:
        return Parsed(rows.select(ROW, "id", "text").lazy())
    rows = rows.select(ROW, "item_id", "label", query=pl.coalesce("text", "id"))
    return Parsed((rows if "item_id" in shape.required else rows.select("query").unique(maintain_order=True)).lazy())


def _texts_in_comments(rows: pl.DataFrame) -> pl.DataFrame:
    """The words after an item's id are the query if all of a query's lines agree. Otherwise they are titles."""
    texts = rows.select("id", text="rest").unique()
    agree = texts["id"].is_unique().all() and texts.height < rows.height and texts["text"].is_unique().all()
    return texts if agree and not texts["text"].str.contains("=|^$").any() else texts.clear()
