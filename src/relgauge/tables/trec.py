"""TREC runs and qrels: no header, and any white space between fields."""

import re

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.parsed import ROW, Parsed

_RUN = ("query", "", "item_id", "rank", "score", "arm")
_QRELS = ("query", "", "item_id", "label")
_LAYOUTS = {_RUN: "6 fields: qid Q0 docno rank score tag", _QRELS: "4 fields: qid 0 docno label"}
_NUMBER = r"[-+]?[\d.]+(e[-+]?\d+)?"
_LINES = {
    _RUN: re.compile(rf"\S+\s+(\S+\s+\S+\s+{_NUMBER}\s+{_NUMBER}\s+\S+|Q0(\s+\S+){{3,}})", re.IGNORECASE),
    _QRELS: re.compile(rf"\S+\s+(Q?[\d.]+)\s+\S+\s+{_NUMBER}", re.IGNORECASE),
}


def fields_of(head: str) -> tuple[str, ...] | None:
    lines = (line.strip() for line in head.splitlines())
    first = next((line for line in lines if line and not line.startswith("#")), "")
    return next((fields for fields, pattern in _LINES.items() if pattern.fullmatch(first)), None)


def read_trec(text: str, fields: tuple[str, ...], name: str) -> Parsed:
    spaced = text.replace("\t", " ")
    frame = _split(spaced, fields)
    if frame["surplus"].count() or any(frame[field].has_nulls() for field in fields if field):
        tidy = pl.Series([spaced]).str.replace_all(r"(?mR)^ *#.*|^ +| +$", "").str.replace_all(" {2,}", " ")
        frame = _split(tidy.item(), fields).filter(pl.col("query").is_not_null())
        wrong = frame.filter(pl.col("surplus").is_not_null() | pl.col(fields[-1]).is_null())
        if wrong.height:
            raise InputError(f"{name}, line {wrong[ROW][0]}: a TREC line has {_LAYOUTS[fields]}, and no space in any")
    return Parsed(frame.filter(~pl.col("query").str.starts_with("#")).drop("surplus").lazy(), "trec")


def _split(text: str, fields: tuple[str, ...]) -> pl.DataFrame:
    lines = pl.scan_csv(
        text.encode(),
        has_header=False,
        separator=" ",
        quote_char=None,
        schema=dict.fromkeys((*fields, "surplus"), pl.String),
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
    )
    return lines.drop("").with_row_index(ROW, 1).collect()
