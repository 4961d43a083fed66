"""Fit the default judge's photo and general text heads: python scripts/default_judge/fit_general_heads.py DATA

DATA holds flickr/ (Flickr8k's expert scores) and products/ (CrowdFlower's Search Results Relevance), each with
train.csv and items.csv. No other file of labels is read.
"""

import json
import sys
from pathlib import Path

import numpy as np
import polars as pl

from relgauge.images.loader import Images
from relgauge.judges.default.models import SHIPPED_HEADS
from relgauge.judges.default.signals import Models
from relgauge.models.devices import choose_precision
from relgauge.stats.ordinal import fit_ordinal
from relgauge.tables.labels import Scale, read_labels
from relgauge.training.default import signals_of
from relgauge.training.examples import make_examples

SCALE = Scale(1, 4)
MISMATCHED = 1000
# For the two cross-encoders, the query's shortness, and six measures of its overlap with the title. The last are
# held back, as far as costs nothing across folds of train.csv's queries, so that a synonym loses little.
TEXT_PENALTIES = [0, 0, 0, *[300] * 6]


def with_mismatches(labels: pl.DataFrame) -> pl.DataFrame:
    """Every labelled product was a real search result. A ranker can do worse, so other queries' results are added."""
    drawn = labels.sample(MISMATCHED, seed=0).with_columns(pl.col("query").shuffle(1), label=pl.lit(1.0))
    return pl.concat([labels, drawn.join(labels, on=["query", "item_id"], how="anti")])


def fit_half(models: Models, labels: pl.DataFrame, items: Path, half: str, penalties: list, balance: float) -> dict:
    """`balance` is how far, from 0 to 1, rare levels are weighted up: users' mix of grades is not this set's."""
    examples, _ = make_examples(labels, SCALE, items, (), Images())
    signals = getattr(signals_of(examples, models), half)[:, : len(penalties)].astype(float)
    targets = examples.targets * examples.targets.mean(axis=0) ** -balance
    head = fit_ordinal(signals, targets / targets.sum(axis=1).mean(), np.array(penalties))
    return {"weights": head.weights.round(3).tolist(), "cuts": five_grades(head.cuts).round(3).tolist()}


def five_grades(cuts: np.ndarray) -> np.ndarray:
    """The cuts between four levels stand at grades 1.67, 3 and 4.33. Those between five are read off the same line."""
    low, middle, high = cuts
    below, above = (middle - low) * 3 / 4, (high - middle) * 3 / 4
    return middle + np.array([-1.5 * below, -0.5 * below, 0.5 * above, 1.5 * above])


def main(data: Path) -> None:
    models = Models(choose_precision(), adapter=None)
    flickr, products = (read_labels(data / name / "train.csv", SCALE) for name in ("flickr", "products"))
    heads = {
        "photo": fit_half(models, flickr, data / "flickr/items.csv", "photo", [0, 0], balance=0.25),
        "text": fit_half(models, with_mismatches(products), data / "products/items.csv", "text", TEXT_PENALTIES, 0.5),
    }
    SHIPPED_HEADS.write_text(json.dumps(heads, indent=2) + "\n")
    print(json.dumps(heads))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
