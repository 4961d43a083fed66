"""The runs in a folder, over time."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from relgauge.analysis.history import History, read_history
from relgauge.common.options import whole
from relgauge.report.history import history_page
from relgauge.tables.output import claim_output


def history(
    folder: Annotated[str | Path, "a folder that holds runs of `compare` or `evaluate`, at any depth"],
    *,
    last: Annotated[int | None, "only this many of the latest runs"] = None,
    metric: Annotated[str | None, "only the evaluations with this metric (default: each run, by its first)"] = None,
    out: Annotated[str | Path | None, "an HTML page with charts, or a table such as history.csv"] = None,
) -> History:
    """Show the runs in a folder over time: verdicts, changes of judge or queries, and what audits found."""
    found = read_history(Path(folder).expanduser(), metric, None if last is None else whole(last, "--last", 1))
    if out is None:
        return found
    if Path(out).suffix.lower() in (".html", ".htm"):
        page = claim_output(out, "history", starts=r"(?s).*<title>History of ")
        page.write_text(history_page(found, page.path))
    else:
        claim_output(out, "history", columns=["date", "judge_verdict"]).write_table(found.table)
    return replace(found, out=str(out))
