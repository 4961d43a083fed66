"""Fit the head over the default judge's product model: python scripts/default_judge/fit_product_head.py DATA

It is fitted to the queries of the train files that fit_adapter.py held out, so its probabilities suit new queries.
It reads the model's logit alone. Word overlap would raise the average agreement a little, and favour keyword rankers.
"""

import json
import sys
from pathlib import Path

import numpy as np
import polars as pl
from fit_adapter import SETS, read_train
from scipy.optimize import minimize_scalar

from relgauge.judges.default.models import PRODUCT_HEAD, SHIPPED_ADAPTER
from relgauge.judges.default.signals import Models
from relgauge.judges.default.spec import default_precision
from relgauge.judges.folder import spread
from relgauge.judges.protocol import Case
from relgauge.stats.ordinal import Ordinal, fit_ordinal

MOST_PAIRS = 2000  # of each set
MISMATCHED = 300


def held_out(data: Path, name: str) -> pl.DataFrame:
    rows = read_train(data, name).filter(~pl.col("fitted"))
    queries = rows["query"].unique(maintain_order=True).shuffle(0).to_frame()
    return queries.join(rows, on="query", maintain_order="left_right").head(MOST_PAIRS).with_columns(set=pl.lit(name))


def with_signals(rows: pl.DataFrame, models: Models) -> pl.DataFrame:
    cases = [
        Case({f"title {number}": [text] for number, text in enumerate(texts)}, None, [query])
        for query, texts in rows.select("query", "texts").rows()
    ]
    signals = models.signals(cases)
    return rows.with_columns(signals=signals.product).filter(signals.product_share > 0)


def with_floor(head: Ordinal, signals: np.ndarray, targets: np.ndarray) -> Ordinal:
    """Fit the weight of the second signal, which is zero unless the model finds the pair unrelated."""

    def extended(weight: float) -> Ordinal:
        return Ordinal(np.r_[head.weights, weight], head.cuts)

    best = minimize_scalar(lambda weight: -(targets * np.log(extended(weight).chances(signals))).sum(), bounds=(0, 5))
    return extended(best.x)


def main(data: Path) -> None:
    models = Models(default_precision(None), SHIPPED_ADAPTER)
    rows = with_signals(pl.concat(held_out(data, name) for name in SETS), models)
    weights = rows.select(pl.len() / pl.len().over("set") / len(SETS)).to_numpy()  # each set counts alike
    targets = weights * spread(rows["target"].to_numpy(), 5)
    head = fit_ordinal(rows["signals"].to_numpy()[:, :1].astype(float), targets, np.zeros(1))
    # Every labelled product was a real search result. A ranker can do worse, so other queries' results are added.
    mismatched = with_signals(rows.sample(MISMATCHED, seed=0).with_columns(pl.col("query").shuffle(1)), models)
    signals = pl.concat([rows, mismatched])["signals"].to_numpy()
    head = with_floor(head, signals, np.vstack([targets, spread(np.zeros(len(mismatched)), 5)]))
    stored = {"product": {name: values.round(3).tolist() for name, values in head._asdict().items()}}
    PRODUCT_HEAD.write_text(json.dumps(stored, indent=2) + "\n")
    print(json.dumps(stored))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
