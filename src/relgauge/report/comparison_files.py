"""Writing a comparison into its run folder: the tables, the state and the report of each treatment."""

from collections.abc import Sequence

import polars as pl

from relgauge.analysis.results import Comparisons
from relgauge.analysis.run import save_overview, save_run
from relgauge.analysis.run_folder import Draft
from relgauge.labelling.sources import LabelSource
from relgauge.labelling.treatments import Labelled
from relgauge.report.pages import write_index, write_pages
from relgauge.tables.items import read_items
from relgauge.tables.write import write_table


def write_comparison(
    draft: Draft, results: Comparisons, labelled: Sequence[Labelled], source: LabelSource, headers: Sequence[str]
) -> None:
    items, columns = source.options.items, source.options.columns
    parts = draft.parts([result.name for result in results.treatments])
    ids = pl.concat(one.graded.experiment.pairs["item_id"] for one in labelled).unique()
    catalogue = None if items is None else read_items(items, ids, columns=columns, measurements=True)
    for part, result, one in zip(parts, results.treatments, labelled, strict=True):
        snapshot = catalogue
        if catalogue is not None and len(parts) > 1:
            snapshot = catalogue.join(one.graded.experiment.pairs, "item_id", how="semi", maintain_order="left")
        metrics = result.per_query.select(f"{m.name} {arm}" for m in result.metrics for arm in ("control", "treatment"))
        run = save_run(
            part, result, one.graded, one.labels, snapshot, source.guideline, source.rate(), tables={"metrics": metrics}
        )
        write_pages(result, run, headers)
    if len(parts) > 1:
        save_overview(draft, results)
        write_table(results.table, draft.path / "leaderboard.csv")
        write_index(results, draft.path)
