"""From signals to grades: the heads that ship, and those that `train --base default` fits."""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from relgauge.judges.default.mean_embeddings import MeanEmbeddings
from relgauge.judges.default.signals import Signals
from relgauge.judges.folder import spread
from relgauge.stats.arrays import Floats, Mask
from relgauge.stats.ordinal import Ordinal

KINDS = "photo", "text", "both"
Heads = dict[str, Ordinal]  # by the kind of item


def read_shipped(path: Path) -> Heads:
    stored = json.loads(path.read_bytes())
    return {kind: Ordinal(np.array(head["weights"]), np.array(head["cuts"])) for kind, head in stored.items()}


def shipped_chances(heads: Heads, signals: Signals) -> Floats:
    """No public labels cover items with both a picture and text, so there the two halves' geometric mean is taken."""
    halves = np.log([heads["photo"].chances(signals.photo), heads["text"].chances(signals.text)])
    odds = np.exp(np.nansum(halves, axis=0) / np.isfinite(halves).sum(axis=0).clip(1))
    return odds / odds.sum(axis=1, keepdims=True)


def trained_logits(heads: Heads, means: MeanEmbeddings | None, shipped: Heads, signals: Signals, levels: int) -> Floats:
    """A kind of item that the labels lacked keeps the shipped heads' opinion."""
    chances = shipped_chances(shipped, signals) @ spread(np.linspace(0, 1, 5), levels)
    for kind, head in heads.items():
        rows, inputs = of_kind(kind, signals, means)
        chances[rows] = head.chances(inputs)
    return np.log(chances.clip(1e-9))


def of_kind(kind: str, signals: Signals, means: MeanEmbeddings | None) -> tuple[Mask, NDArray[np.float32]]:
    """The pairs whose items are of this kind, and their signals. Those of `means` come first."""
    has_image, has_text = np.isfinite(signals.photo[:, 0]), np.isfinite(signals.text[:, 0])
    rows = (has_image == (kind != "text")) & (has_text == (kind != "photo"))
    parts = [means.signals(signals.picture[rows], signals.query[rows])] if means and kind != "text" else []
    parts += [getattr(signals, half)[rows] for half in ("photo", "text") if kind in (half, "both")]
    return rows, np.hstack(parts)
