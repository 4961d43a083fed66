"""The public experiments that the benchmarks share."""

from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl

from relgauge.experiment.experiment import Experiment
from relgauge.labelling.graders import TableGrader, as_grades
from relgauge.tables.arms import read_arm
from relgauge.tables.labels import read_labels_and_scale

CLONES = 100


def trec_run_pairs(data: Path) -> list[tuple[pl.DataFrame, pl.DataFrame]]:
    return list(combinations([read_arm(file) for file in sorted((data / "trec-dl-2019/runs").iterdir())], 2))


def read_grades(file: Path, scale: str) -> pl.DataFrame:
    return as_grades(*read_labels_and_scale(file, scale), None)


def grades_of(experiment: Experiment, labels: pl.DataFrame) -> np.ndarray:
    """A pair with no label gets the lowest grade."""
    found = TableGrader(experiment, labels, check_each_arm=False).grade(np.arange(experiment.pairs.height))
    return found["label"].fill_null(1).to_numpy()


def redrawn(experiment: Experiment, queries: np.ndarray) -> tuple[Experiment, np.ndarray]:
    """An experiment whose queries are copies of these, under new names, and the pair that each of its pairs copies."""
    copies = pl.DataFrame({"query_no": queries}, schema={"query_no": pl.UInt32}).with_row_index("copy")
    pairs = copies.join(experiment.pairs.with_row_index("pair"), on="query_no").sort("copy", "pair")
    slots = pairs.with_row_index("new").join(experiment.slots, on="pair").with_columns(pair="new", match="copy")
    copied = Experiment(
        k=experiment.k,
        weighting="equal",
        personalised=False,
        queries=experiment.queries[queries].with_columns(query=copies["copy"].cast(pl.String)),
        draws=experiment.draws[queries].with_columns(query_no=copies["copy"], stratum_draws=float(len(queries))),
        segments=pl.DataFrame(),
        pairs=pairs.select(query_no="copy", item_id="item_id"),
        slots=slots.select(experiment.slots.columns),
    )
    return copied, pairs["pair"].to_numpy()


def cloned(experiment: Experiment) -> tuple[Experiment, np.ndarray]:
    return redrawn(experiment, np.repeat(np.arange(experiment.queries.height), CLONES))
