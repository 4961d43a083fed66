"""Runs and qrels, as TREC, MS MARCO and ColBERT write them: no header, and any white space between fields."""

import hashlib
import json
import re

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.parsed import ROW, Parsed, first_line
from relgauge.tables.shapes import ARM, LABELS, PAIRS, Shape, quoted

_NUMBER = r"[-+]?[\d.]++(?:e[-+]?\d+)?"
_RUN = ("query", "Q0", "item_id", "rank", "score", "arm")
_QRELS = ("query", "0", "item_id", "label")
# A first line, the tables that it can begin (None for any), and its fields. The first match counts.
_LAYOUTS: list[tuple[str, tuple[Shape, ...] | None, tuple[str, ...]]] = [
    (rf"\S+ \S+ \S+ {_NUMBER} {_NUMBER} \S+|\S+ (Q?0 \S+ {_NUMBER} {_NUMBER}|Q0 \S+ \S+ \S+) .+", None, _RUN),
    (rf"\S+ Q?0 \S+ {_NUMBER} {_NUMBER}", None, _RUN[:5]),
    (rf"\S+ (?!Q?0 )\S+ [01] {_NUMBER}", (ARM,), ("query", "item_id", "rank", "score")),
    (r"\S+ (?!Q?0 )\S+ [01] -?\d+\.\d\d+", (PAIRS,), ("query", "item_id", "rank", "score")),
    (rf"\S+ Q?[\d.]+ \S+ {_NUMBER}", None, _QRELS),
    (r"\S+ \S+ \d+", (ARM, PAIRS), ("query", "item_id", "rank")),
    (rf"\S+ \S+ {_NUMBER}", (ARM, PAIRS), ("query", "item_id", "score")),
    (rf"\S+ \S+ {_NUMBER}", (LABELS,), ("query", "item_id", "label")),
]


def read_text(data: bytes, shape: Shape, name: str) -> Parsed | None:
    first = " ".join(first_line(data).split())
    if re.fullmatch(r'("[^" ]+" ?){3,}', first):  # saved by a program that quotes every cell
        first, data = first.replace('"', ""), data.replace(b'"', b"")
    fitting = (fields for line, shapes, fields in _LAYOUTS if shape in (shapes or [shape]) and _fits(first, line))
    if not (fields := next(fitting, None)):
        return None
    spaced = data.replace(b"\t", b" ")
    frame = _split(spaced, fields)
    if frame["surplus"].count() or any(frame[field].has_nulls() for field in fields):
        tidy = pl.Series([spaced]).cast(pl.String).str.replace_all(r"(?mR)^ *#.*|^ +| +$", "")
        frame = _split(tidy.str.replace_all(" {2,}", " ").item().encode(), fields).drop_nulls("query")
        surplus = pl.col("surplus").is_not_null()
        if fields == _RUN:
            # trec_eval ignores words after the tag. But a space in an id shifts the score into the tag's place.
            surplus &= pl.col("arm").str.contains(r"^[-+]?[\d.]") & (pl.col("arm").n_unique() > 1)
        if (wrong := frame.filter(surplus | pl.col(fields[-1]).is_null())).height:
            raise InputError(
                f"{name}, line {wrong[ROW][0]}: a TREC line has {len(fields)} fields "
                f"({' '.join(fields).replace('arm', 'tag')}), and no space in any"
            )
    frame = frame.filter(~pl.col("query").str.starts_with("#"))
    if fields[2:] == ("rank",) and not frame["rank"].is_in(["0", "1"]).any():
        return None  # the numbers may as well be ids, scores or labels, so the file needs a header
    return Parsed(frame.drop("surplus", "Q0", "0", strict=False).lazy(), "trec")


def _fits(line: str, pattern: str) -> bool:
    # A comma or a semicolon in the first field is the sign of a CSV file with no header.
    return bool(re.fullmatch(pattern, line, re.IGNORECASE)) and not re.match(r"\S*[,;]\S* \S+ \S+$", line)


def _split(data: bytes, fields: tuple[str, ...]) -> pl.DataFrame:
    lines = pl.scan_csv(
        data,
        has_header=False,
        separator=" ",
        quote_char=None,
        schema=dict.fromkeys((*fields, "surplus"), pl.String),
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
    )
    return lines.with_row_index(ROW, 1).collect()


def topic_ids(frame: pl.DataFrame) -> pl.DataFrame:
    """query, [market], id. An id depends on its query alone, so that separate exports agree."""
    topics = frame.select(pl.col("^(query|market)$")).unique(maintain_order=True)
    return topics.with_columns(id=pl.Series([_topic_id(*key) for key in topics.iter_rows()], dtype=pl.String))


def _topic_id(query: str, market: str = "") -> str:
    if not market and re.fullmatch(r"(?=.*\d)\w[\w.-]*", query, re.ASCII):  # it looks like an id already
        return query
    return "q" + hashlib.sha256(json.dumps([query, market]).encode()).hexdigest()[:12]


def topics_text(topics: pl.DataFrame) -> str:
    return _lines(topics.select("id", pl.col("query").str.replace_all(r"[\t\r\n]", " ")), "\t")


def run_or_qrels_text(frame: pl.DataFrame, topics: pl.DataFrame, tag: str) -> str:
    """Qrels if the frame has labels, and otherwise a run."""
    if (spaced := frame["item_id"].str.contains(r"\s")).any():
        raise InputError(
            f"a TREC file cannot hold an id with a space, such as {quoted(frame['item_id'].filter(spaced)[0])}"
        )
    rows = frame.join(topics, on=topics.columns[:-1], maintain_order="left")
    if "label" in frame.columns:
        return _lines(rows.select("id", pl.lit(0), "item_id", "label"), " ")
    # trec_eval orders by score alone.
    score = pl.max("rank") + 1 - pl.col("rank")
    return _lines(
        rows.select("id", pl.lit("Q0"), "item_id", "rank", score=score, tag=pl.lit(re.sub(r"\s", "_", tag))), " "
    )


def _lines(frame: pl.DataFrame, separator: str) -> str:
    return frame.write_csv(include_header=False, separator=separator, quote_style="never")
