"""An evaluation or a leaderboard as text, as Markdown and as a page, and the files that hold them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from relgauge.analysis.evaluation.folder import save_evaluation
from relgauge.analysis.evaluation.results import Evaluation, Leaderboard
from relgauge.analysis.evaluation.scoreboard import LabelledArms
from relgauge.analysis.run_folder import Draft
from relgauge.common.files import write_text
from relgauge.common.result import as_html, as_markdown, as_text
from relgauge.common.text import paragraph
from relgauge.labelling.sources import LabelSource
from relgauge.report import markdown
from relgauge.report.examples import DEEPEST
from relgauge.report.html import render
from relgauge.report.lists import GradeFormat, ListReader, given_grades
from relgauge.report.pages import render_with_pictures, sentence
from relgauge.report.tables.evaluation import notes_of, tables_of
from relgauge.report.tables.table import Table
from relgauge.tables.items import read_items
from relgauge.tables.output import Output, claim_output
from relgauge.tables.write import write_table

_HEADING = "## Search relevance scores"
_QUERIES_IN_FULL = 5


@as_text.register
def evaluation_summary(result: Evaluation | Leaderboard) -> str:
    tables = tables_of(result, most_rows=30 if isinstance(result, Leaderboard) else 15, name_width=40)
    notes = "\n".join(paragraph(note, "- ") for note in notes_of(result))
    saved = (
        f"Saved in {result.out}" if result.out else "Add --out FOLDER for the report, or --out FILE.csv, .md or .html."
    )
    return "\n\n".join([paragraph(result.headline), *map(Table.text, tables), notes, saved])


@as_markdown.register
def evaluation_markdown(result: Evaluation | Leaderboard) -> str:
    tables = tables_of(result, most_rows=100 if isinstance(result, Leaderboard) else 24, name_width=80)
    notes = "\n".join(f"- {markdown.sentence(note)}" for note in notes_of(result))
    return "\n\n".join([_HEADING, markdown.sentence(result.headline), *map(markdown.table_markdown, tables), notes])


@as_html.register
def evaluation_notebook(result: Evaluation | Leaderboard) -> str:
    return render("evaluation_notebook.html", **_page_values(result))


def claim_export(out: str | os.PathLike[str] | None, inputs: Sequence[object]) -> Output | None:
    """The one file that --out names, or None if it names a folder."""
    if out is None or Path(out).expanduser().is_dir():
        return None
    match Path(out).suffix.lower():
        case ".md":
            return claim_output(out, "evaluate", *inputs, starts=_HEADING)
        case ".html" | ".htm":
            return claim_output(out, "evaluate", *inputs, starts=r"(?s).*<title>Scores of ")
        case ".csv" | ".tsv" | ".xlsx" | ".parquet" | ".json" | ".jsonl":
            return claim_output(out, "evaluate", *inputs, columns=["arm", "graded_by"])
    return None


def write_evaluation(
    out: Draft | Output,
    result: Evaluation | Leaderboard,
    labelled: LabelledArms,
    source: LabelSource,
    headers: Sequence[str],
) -> None:
    if isinstance(out, Draft):
        items = _items(labelled, source)
        save_evaluation(out.path, result, labelled, items, source.guideline)
        write_table(result.table, out.path / ("metrics.csv" if result.kind == "evaluation" else "leaderboard.csv"))
        write_text(out.path / "summary.md", result.markdown())
        write_text(out.path / "report.html", _page(result, labelled, items, headers))
    elif out.path.suffix.lower() == ".md":
        out.write_text(result.markdown())
    elif out.path.suffix.lower() in (".html", ".htm"):
        out.write_text(_page(result, labelled, _items(labelled, source), headers))
    else:
        out.write_table(result.table)


def _items(labelled: LabelledArms, source: LabelSource) -> pl.DataFrame | None:
    items, ids = source.options.items, labelled.scorer.arms.pairs["item_id"]
    return None if items is None else read_items(items, ids.unique(), columns=source.options.columns, measurements=True)


def _page(
    result: Evaluation | Leaderboard, labelled: LabelledArms, items: pl.DataFrame | None, headers: Sequence[str]
) -> str:
    """One arm's page also shows what it returned for its worst queries."""
    worst = result.worst_queries[:_QUERIES_IN_FULL] if isinstance(result, Evaluation) else []
    reader = ListReader(labelled.scorer.arms, given_grades(labelled.labels, result.use), items)
    lists = reader.read([query.row for query in worst], [0], DEEPEST) if worst else []
    values: dict[str, Any] = {
        "grading": GradeFormat.of(result.inputs),
        "k": result.k,
        "arm_names": [result.per_query["arm"][0]],
    }
    return render_with_pictures("evaluation.html", lists, headers, **_page_values(result), **values, worst=lists)


def _page_values(result: Evaluation | Leaderboard) -> dict[str, Any]:
    tables = tables_of(result, most_rows=1000, name_width=300)
    return {"result": result, "tables": tables, "notes": notes_of(result), "sentence": sentence}
