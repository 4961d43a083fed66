"""Explore a run's queries and results in a browser."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from relgauge.auditing.answers import AnswerFiles, current_answers
from relgauge.common import options
from relgauge.common.errors import InputError
from relgauge.common.numbers import counted
from relgauge.common.result import Result
from relgauge.common.text import paragraph
from relgauge.jobs import options as opt
from relgauge.tables.source import Source
from relgauge.web.explored_run import Additions, treatment_folders
from relgauge.web.exploring import OpenRuns, exploring_routes
from relgauge.web.server import compile_in_background, serve

DEFAULT_PORT = 8738


@dataclass(frozen=True, repr=False)
class Viewing(Result):
    run: str
    overrides: int  # the grades that have been set in the explorer, now and before
    tables: list[str]  # the files that hold them

    def summary(self) -> str:
        if not self.overrides:
            return "No grade was set in the explorer."
        return paragraph(
            f"{counted(self.overrides, 'grade')} set in the explorer: {', '.join(self.tables)}. "
            "`relgauge train` takes them beside your other labels. They never count in a verdict."
        )


def view(
    run: Annotated[str | Path | Result, "the folder that `compare --out` or `evaluate --out` wrote"],
    *,
    human: Annotated[Source | None, "a table of people's labels, to show beside the run's grades"] = None,
    host: Annotated[str, "the address to listen on; 0.0.0.0 lets in those who have the link's token"] = "127.0.0.1",
    port: Annotated[int | None, f"the port (default: {DEFAULT_PORT}, or any that is free)"] = None,
    items: Annotated[Source | None, "the catalogue, if the run was made without one or its images have moved"] = None,
    scale: Annotated[str | None, "the scale of --human (default: the file's, or the run's)"] = None,
    queries: opt.Queries = None,
    headers: opt.Headers = (),
    columns: opt.Columns = (),
) -> Viewing:
    """Serve a page on which to search a run's queries and see their results side by side, until Ctrl-C."""
    path = getattr(run, "out", None) if isinstance(run, Result) else run
    if path is None:
        raise InputError("that result was not kept: call compare or evaluate with out=, and pass its result or folder")
    folder = Path(path).expanduser()
    additions = Additions(items, queries, human, scale, columns, replace_items=not options.is_from_config("items"))
    compile_in_background("explorer", "app", "base", "parts", "evaluation_parts", "lists")
    runs = OpenRuns(folder, additions, headers)
    with closing(runs.pictures):
        explorer = runs.explorer({})
        explorer.queries({})  # so that the first request is as quick as the others
        message = f"{counted(explorer.run.arms.names.height, 'query', 'queries')} to explore."
        serve(exploring_routes(runs), host, port, default_port=DEFAULT_PORT, message=message)
    files = map(AnswerFiles.of_overrides, treatment_folders(folder))
    counts = {str(own.table): len(current_answers(own.journal)) for own in files}
    return Viewing(str(folder), sum(counts.values()), [table for table, count in counts.items() if count])
