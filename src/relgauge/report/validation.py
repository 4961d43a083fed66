"""A validation as tables of text, which the terminal and the page both show."""

import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from relgauge.common.numbers import counted
from relgauge.common.result import as_text
from relgauge.common.text import paragraph, table
from relgauge.validation.results import Agreement, Error, JudgeAgreement, PairedTest, Validations

PAPER = "Paper: Qwen3-VL-4B, US"
# Tables 1 and 2 of the paper. They are of its own data, so they give a sense of scale and are not a threshold.
_PAPER_PAIRS = ["", "82.9%", "94.2%", "0.507", "", "", ""]
_PAPER_QUERIES = ["", "0.534", "0.668", "+0.021 [-0.011, +0.073]", "+0.000 [-0.013, +0.013]", ""]
_PAIR_HEADS = ["Pairs", "Exact", "Within one", "QWK"]
_QUERY_HEADS = ["Queries", "Tau", "Rho", "Error [P10, P90]", "Paired error [P10, P90]", "Slope"]
_WORST_SHOWN = 3

_WITHIN = (
    "A verdict compares results of the same query, so these figures subtract each query's mean first. The slope is how "
    "far people's grade moves when the judge's moves by 1, and the residual is what that leaves unexplained, in grades "
    "from 1 to 5. Under each figure is its 95% confidence interval, from a bootstrap of queries."
)
_PAIRS = (
    "QWK is agreement beyond chance: 1 is perfect, and a judge that ignores the pair scores 0. Recall is the share of "
    "irrelevant results (people's lowest level) that the judge also gave that level. Calibration is the mean gap "
    "between a score and people's labels for such pairs. The paper's figures are of its own data."
)
_QUERIES = (
    "Tau and rho compare the order of the lists' scores. An error is the judge's score minus people's, and a paired "
    "error is that of treatment minus control. The slope is how far the judge's delta moves when people's moves by 1."
)
_TESTS = "The first judge's figure minus the second's, on the pairs that both labelled. A lower RMSE is better."


class Cell(NamedTuple):
    value: str
    interval: str = ""


class Table(NamedTuple):
    title: str
    heads: list[str]
    rows: list[list[Cell]]
    beside: Sequence[list[str]] = ()  # rows to compare with, which are no judge's
    explanation: str = ""


def tables(result: Validations) -> Iterator[Table]:
    heads = ["Judge", "Correlation", "Slope", "Residual SD", "Pairs/s"]
    rows = [[Cell(judge.name), *_within_queries(judge), Cell(_speed(judge))] for judge in result.judges]
    yield Table("Within queries", heads, rows, (), _WITHIN)

    beside = [[PAPER, *_PAPER_PAIRS]]
    if raters := result.raters:
        figures = _figure(raters.accuracy, ".1%"), _figure(raters.within_one, ".1%"), _figure(raters.qwk, ".3f")
        beside.insert(0, ["One rater and another", f"{raters.pairs:,}", *figures, "", "", ""])
    rows = [[Cell(judge.name), *_of_pairs(judge), *_errors(judge)] for judge in result.judges]
    yield Table("Pair by pair", ["Judge", *_PAIR_HEADS, "RMSE", "Recall", "Calibration"], rows, beside, _PAIRS)

    if result.k:
        rows = [[Cell(judge.name), *_of_queries(judge)] for judge in result.judges]
        title = f"Query by query, in sDCG@{result.k}"
        yield Table(title, ["Judge", *_QUERY_HEADS], rows, [[PAPER, *_PAPER_QUERIES]], _QUERIES)
    if result.paired_tests:
        heads = ["First judge", "Second judge", "Correlation", "QWK", "RMSE", "Better"]
        yield Table("Paired tests", heads, list(map(_of_test, result.paired_tests)), (), _TESTS)


def segment_tables(result: Validations, judge: JudgeAgreement) -> Iterator[Table]:
    named = [(Cell(f"{segment.dimension}: {segment.name}"), segment) for segment in judge.segments]
    if named:
        rows = [[name, *_of_pairs(segment), _within_queries(segment)[0]] for name, segment in named]
        yield Table("By segment, pair by pair", ["Segment", *_PAIR_HEADS, "Correlation"], rows)
    if named and result.k:
        rows = [[name, *_of_queries(segment)] for name, segment in named]
        yield Table("By segment, query by query", ["Segment", *_QUERY_HEADS], rows)


def allowance(judge: JudgeAgreement) -> str:
    if judge.judge_error is None:
        return ""
    return (
        f"With this validation, compare multiplies the judge's differences by {max(judge.within_slope or 0, 0):.2f} "
        f"and allows for a systematic error of {judge.judge_error:.2f} grades."
    )


def remarks(judge: JudgeAgreement) -> list[str]:
    said = [f"{counted(count, 'pair')} left out: {reason}." for reason, count in judge.left_out.items()]
    if judge.human_delta is not None:
        said.append(f"The mean delta is {judge.human_delta:+.4f} by people, and {judge.judge_delta:+.4f} by the judge.")
    in_segments = [
        f"{segment.dimension} {segment.name}: {note}" for segment in judge.segments for note in segment.notes
    ]
    return [*said, *judge.notes, *in_segments]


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
    parts.append(_bullets(result.notes))
    parts += [paragraph(f"{judge.name}: {judge.statement} {allowance(judge)}") for judge in result.judges]
    report = f"Report: {result.out}\n" if result.out else ""
    if result.file:
        parts.append(f"{report}Use it with: relgauge compare ... --validation {shlex.quote(result.file)}")
    else:
        parts.append(f"{report}Add --out FOLDER for a report and the file that `compare --validation` takes.")
    return "\n\n".join(filter(None, parts))


def _plain(figures: Table) -> str:
    """The terminal has room for the intervals of a few figures only."""
    with_interval = ("Correlation",) if "Better" in figures.heads else ("Correlation", "QWK", "Slope")
    rows = [
        [
            f"{cell.value} ({cell.interval})" if cell.interval and head in with_interval else _shortened(cell.value)
            for head, cell in zip(figures.heads, row, strict=True)
        ]
        for row in figures.rows
    ]
    return f"{figures.title}\n" + table([figures.heads, *rows, *figures.beside])


def _shortened(text: str) -> str:
    return text if len(text) <= 32 else f"...{text[-29:]}"


def _bullets(notes: Sequence[str]) -> str:
    return "\n".join(paragraph(note, "- ") for note in notes)


def _of_pairs(found: Agreement) -> list[Cell]:
    shares = (_cell(found, name, ".1%") for name in ("accuracy", "within_one"))
    return [Cell(f"{found.pairs:,}"), *shares, _cell(found, "qwk", ".3f")]


def _within_queries(found: Agreement) -> list[Cell]:
    return [_cell(found, name, ".2f") for name in ("within_correlation", "within_slope", "residual_sd")]


def _errors(judge: JudgeAgreement) -> list[Cell]:
    return [
        _cell(judge, "rmse", ".2f"),
        _cell(judge, "irrelevant_recall", ".0%"),
        Cell(f"{judge.calibration_error:.2f}"),
    ]


def _of_test(test: PairedTest) -> list[Cell]:
    differences = [
        Cell(_figure(each.value, "+.2f"), "" if each.ci_low is None else f"{each.ci_low:+.2f} to {each.ci_high:+.2f}")
        for each in (test.within_correlation, test.qwk, test.rmse)
    ]
    better = "first" if test.better == test.first else "second" if test.better else "too close"
    return [Cell(test.first), Cell(test.second), *differences, Cell(better)]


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
