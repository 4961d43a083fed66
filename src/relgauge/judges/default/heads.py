"""From signals to grades: the heads that ship, and those that `train --base default` fits."""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from relgauge.judges.default.signals import Signals
from relgauge.judges.folder import spread
from relgauge.judges.ordinal import Ordinal
from relgauge.stats.arrays import Floats, Mask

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


def trained_logits(heads: Heads, shipped: Heads, signals: Signals, levels: int) -> Floats:
    """A kind of item that the labels lacked keeps the shipped heads' opinion."""
    chances = shipped_chances(shipped, signals) @ spread(np.linspace(0, 1, 5), levels)
    for kind, head in heads.items():
        rows, inputs = of_kind(kind, signals)
        chances[rows] = head.chances(inputs)
    return np.log(chances.clip(1e-9))


def of_kind(kind: str, signals: Signals) -> tuple[Mask, NDArray[np.float32]]:
    """The pairs whose items are of this kind, and their signals."""
    pictured, worded = (np.isfinite(half[:, 0]) for half in signals)
    if kind == "both":
        return (rows := pictured & worded), np.hstack([half[rows] for half in signals])
    rows = pictured & ~worded if kind == "photo" else worded & ~pictured
    return rows, getattr(signals, kind)[rows]
