"""A validation as tables of text, which the terminal and the page both show."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from relgauge.common.numbers import counted
from relgauge.common.result import as_text
from relgauge.common.text import paragraph, table
from relgauge.validation.results import Agreement, Error, JudgeAgreement, Validations

PAPER = "Paper: Qwen3-VL-4B, US"
# Tables 1 and 2 of the paper. They are of its own data, so they give a sense of scale and are not a bar.
_PAPER_PAIRS = ["", "82.9%", "94.2%", "0.507", "", ""]
_PAPER_QUERIES = ["", "0.534", "0.668", "+0.021 [-0.011, +0.073]", "+0.000 [-0.013, +0.013]", ""]
_WORST_SHOWN = 3


class Cell(NamedTuple):
    value: str
    interval: str = ""


class Table(NamedTuple):
    title: str
    heads: list[str]
    rows: list[list[Cell]]
    beside: list[list[str]]  # rows to compare with, which are no judge's


def tables(result: Validations) -> Iterator[Table]:
    raters = []
    if found := result.raters:
        shares = (_figure(value, ".1%") for value in (found.accuracy, found.within_one))
        raters = [["One rater and another", f"{found.pairs:,}", *shares, _figure(found.qwk, ".3f"), "", ""]]
    yield Table(
        "Pair by pair",
        ["Judge", "Pairs", "Exact", "Within one", "QWK", "Calibration", "Pairs/s"],
        [
            [Cell(judge.name), *_of_pairs(judge), Cell(f"{judge.calibration_error:.2f}"), Cell(_speed(judge))]
            for judge in result.judges
        ],
        [*raters, [PAPER, *_PAPER_PAIRS]],
    )
    if result.k:
        heads = ["Queries", "Tau", "Rho", "Error [P10, P90]", "Paired error [P10, P90]", "Slope"]
        rows = [[Cell(judge.name), *_of_queries(judge)] for judge in result.judges]
        yield Table(f"Query by query, in sDCG@{result.k}", ["Judge", *heads], rows, [[PAPER, *_PAPER_QUERIES]])


def segment_tables(result: Validations, judge: JudgeAgreement) -> Iterator[Table]:
    names = [Cell(f"{group.dimension}: {group.name}") for group in judge.segments]
    if names:
        rows = [[name, *_of_pairs(group)] for name, group in zip(names, judge.segments, strict=True)]
        yield Table("By segment, pair by pair", ["Segment", "Pairs", "Exact", "Within one", "QWK"], rows, [])
    if names and result.k:
        rows = [[name, *_of_queries(group)] for name, group in zip(names, judge.segments, strict=True)]
        yield Table("By segment, query by query", ["Segment", *list(tables(result))[1].heads[1:]], rows, [])


def remarks(judge: JudgeAgreement) -> list[str]:
    said = [f"{counted(count, 'pair')} left out: {reason}." for reason, count in judge.left_out.items()]
    if judge.human_delta is not None:
        said.append(f"The mean delta is {judge.human_delta:+.4f} by people, and {judge.judge_delta:+.4f} by the judge.")
    in_groups = [f"{group.dimension} {group.name}: {note}" for group in judge.segments for note in group.notes]
    return [*said, *judge.notes, *in_groups]


def opening(result: Validations) -> str:
    size = f"{counted(result.pairs, 'pair')} of {counted(result.queries, 'query', 'queries')}"
    return f"People labelled {size}, on the scale {result.scale}."


@as_text.register
def summary(result: Validations) -> str:
    parts = [opening(result), *map(_plain, tables(result))]
    for judge in result.judges:
        levels = [f"{level:g}" for level in result.levels]
        counts = [
            [f"people {level}", *map("{:,}".format, row)] for level, row in zip(levels, judge.confusion, strict=True)
        ]
        worst = [
            f"People {each.human:.3g}, judge {each.judged:.2g}: {each.query[:80]!r} and the item {each.item_id[:60]!r}."
            for each in judge.worst[:_WORST_SHOWN]
        ]
        parts += [f"{judge.name}\n" + table([["judge", *levels], *counts]), *map(_plain, segment_tables(result, judge))]
        parts.append(_bullets([*remarks(judge), *worst]))
    parts += [_bullets(result.notes), *(paragraph(f"{judge.name}: {judge.statement}") for judge in result.judges)]
    parts.append(f"Report: {result.out}" if result.out else "Add --out FILE.html for charts, intervals and pictures.")
    return "\n\n".join(filter(None, parts))


def _plain(figures: Table) -> str:
    """The terminal has room for the intervals of the two figures that decide."""
    rows = [
        [
            f"{cell.value} ({cell.interval})" if cell.interval and head in ("QWK", "Slope") else cell.value
            for head, cell in zip(figures.heads, row, strict=True)
        ]
        for row in figures.rows
    ]
    rows = [[name if len(name) <= 32 else f"...{name[-29:]}", *rest] for name, *rest in rows]
    return f"{figures.title}\n" + table([figures.heads, *rows, *figures.beside])


def _bullets(notes: Sequence[str]) -> str:
    return "\n".join(paragraph(note, "- ") for note in notes)


def _of_pairs(found: Agreement) -> list[Cell]:
    shares = (_cell(found, name, ".1%") for name in ("accuracy", "within_one"))
    return [Cell(f"{found.pairs:,}"), *shares, _cell(found, "qwk", ".3f")]


def _of_queries(found: Agreement) -> list[Cell]:
    ranks = (_cell(found, name, ".3f") for name in ("kendall_tau", "spearman_rho"))
    errors = (_cell(found, name, "+.3f") for name in ("query_error", "paired_error"))
    return [Cell(f"{found.paired_queries:,}"), *ranks, *errors, _cell(found, "slope", ".2f")]


def _cell(found: Agreement, name: str, form: str) -> Cell:
    value, ends = getattr(found, name), found.intervals.get(name, ())
    interval = " to ".join(format(end, form) for end in ends)
    if isinstance(value, Error):
        return Cell(f"{value.mean:{form}} [{value.p10:{form}}, {value.p90:{form}}]", interval and f"mean {interval}")
    return Cell(_figure(value, form), interval)


def _figure(value: float | None, form: str) -> str:
    return "undefined" if value is None else format(value, form)


def _speed(judge: JudgeAgreement) -> str:
    return "" if judge.pairs_per_second is None else f"{judge.pairs_per_second:,.1f}"
