"""The ordinal heads that turn signals into grades: those that ship, and those that `train` fits."""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from relgauge.judges.default.mean_embeddings import MeanEmbeddings
from relgauge.judges.default.models import PRODUCT_HEAD, SHIPPED_HEADS
from relgauge.judges.default.signals import Signals
from relgauge.judges.folder import spread
from relgauge.stats.arrays import Floats, Mask
from relgauge.stats.ordinal import Ordinal

KINDS = "photo", "text", "both"
Heads = dict[str, Ordinal]  # a trained judge has one for each kind of item; the shipped ones are one for each model


def read_shipped() -> Heads:
    return _read(SHIPPED_HEADS) | _read(PRODUCT_HEAD)


def _read(path: Path) -> Heads:
    stored = json.loads(path.read_bytes())
    return {name: Ordinal(np.array(head["weights"]), np.array(head["cuts"])) for name, head in stored.items()}


def shipped_chances(heads: Heads, signals: Signals) -> Floats:
    """No public labels cover items with both a picture and text, so those get the two heads' geometric mean."""
    share = signals.product_share[:, None]
    text = share * heads["product"].chances(signals.product) + (1 - share) * heads["text"].chances(signals.text)
    present = np.stack([signals.has_image, signals.has_text])[..., None]
    logs = np.log([heads["photo"].chances(signals.photo), text])
    odds = np.exp((present * logs).sum(axis=0) / present.sum(axis=0).clip(1))
    return odds / odds.sum(axis=1, keepdims=True)


def trained_logits(heads: Heads, means: MeanEmbeddings | None, shipped: Heads, signals: Signals, levels: int) -> Floats:
    """A kind of item that was not among the labels is graded by the shipped heads."""
    chances = shipped_chances(shipped, signals) @ spread(np.linspace(0, 1, 5), levels)
    for kind, head in heads.items():
        rows, inputs = head_inputs(kind, signals, means)
        chances[rows] = head.chances(inputs)
    return np.log(chances.clip(1e-9))


def head_inputs(kind: str, signals: Signals, means: MeanEmbeddings | None) -> tuple[Mask, NDArray[np.float32]]:
    """Which pairs have items of this kind, and a trained head's inputs for them. Stored weights are in this order."""
    rows, parts = (signals.has_image == (kind != "text")) & (signals.has_text == (kind != "photo")), []
    if means and kind != "text":
        parts += [means.signals(signals.picture[rows], signals.query[rows]), signals.photo[rows]]
    if kind != "photo":
        share = signals.product_share[rows, None]
        parts += [(1 - share) * signals.text[rows], share, share * signals.product[rows]]
    return rows, np.hstack(parts)
