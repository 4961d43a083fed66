"""`train --base default`: new heads on the default judge's frozen models."""

from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from relgauge.common.errors import InputError
from relgauge.common.progress import Progress
from relgauge.common.text import tell
from relgauge.judges.batches import batches
from relgauge.judges.default.heads import KINDS, Heads, of_kind, read_shipped, trained_logits
from relgauge.judges.default.mean_embeddings import MEAN_SIGNALS, MeanEmbeddings
from relgauge.judges.default.models import SIDE, SIGNALS
from relgauge.judges.default.signals import PHOTO_ALL, PHOTO_FEW, TEXT_ALL, TEXT_FEW, Models, Signals
from relgauge.judges.default.spec import SHIPPED_HEADS
from relgauge.judges.default.trained import write_heads
from relgauge.models.devices import choose_precision
from relgauge.stats.ordinal import Ordinal, fit_ordinal
from relgauge.training.examples import Examples
from relgauge.training.task import Fitted, Task

MOST_PAIRS = 100_000  # a linear head gains nothing from more
FEWEST_PAIRS = 30  # of one kind of item, for it to get a head of its own
_FOLDS = 3
_PENALTIES = 1e6, 1000.0, 100.0, 10.0  # on the many weak signals; the first shuts them out
_FEW = {"photo": np.arange(-MEAN_SIGNALS, PHOTO_ALL) < PHOTO_FEW, "text": np.arange(TEXT_ALL) < TEXT_FEW}
_FEW["both"] = np.r_[_FEW["photo"], _FEW["text"]]


def fit(task: Task) -> Fitted:
    task.options.refuse("the default judge", "epochs", "learning_rate", "full", "guideline", "image_size", "captioner")
    training = task.training
    if len(training) > MOST_PAIRS:  # its rows are in the order of a hash of the item
        tell(f"The default judge's heads are fitted to {MOST_PAIRS:,} of the pairs: a VLM can learn from them all.")
        training = training.where(np.arange(len(training)) < MOST_PAIRS)
    models = Models(choose_precision(task.options.precision))
    signals = signals_of(training, models)
    folds = training.table["query"].rank("dense").to_numpy() % _FOLDS
    has_image = np.isfinite(signals.photo[:, 0])
    means = MeanEmbeddings.of(signals.picture[has_image], signals.query[has_image]) if has_image.any() else None
    heads: Heads = {}
    for kind in KINDS:
        rows, inputs = of_kind(kind, signals, means)
        if len(inputs) >= FEWEST_PAIRS:
            heads[kind] = _fit_head(inputs, training.targets[rows], folds[rows], _FEW[kind])
    if not heads:
        raise InputError(f"a head needs {FEWEST_PAIRS} labelled pairs beside those held out: label more")
    write_heads(heads, means, task.folder)
    held_out = signals_of(task.held_out, models)
    logits = trained_logits(heads, means, read_shipped(SHIPPED_HEADS), held_out, training.levels)
    return Fitted(logits.astype(np.float32), {"signals": SIGNALS}, image_size=SIDE, notes={"heads": list(heads)})


def signals_of(examples: Examples, models: Models) -> Signals:
    parts = []
    with closing(Progress("Reading pairs", len(examples), "pair")) as progress:
        for cases in batches(examples.cases(SIDE), *models.batch_sizes()):
            parts.append(models.signals(cases))
            progress.advance(len(parts[-1].text))
    return Signals(*map(np.concatenate, zip(*parts, strict=True)))


def _fit_head(inputs: NDArray, targets: NDArray, folds: NDArray, few: NDArray) -> Ordinal:
    """The penalty is eased for as long as that helps on queries that the head has not seen."""

    def fitted(rows: NDArray | slice, penalty: float) -> Ordinal:
        return fit_ordinal(inputs[rows], targets[rows], np.where(few, 1.0, penalty))

    def loss(penalty: float) -> float:
        held = [folds == fold for fold in np.unique(folds)]
        return -sum((targets[rows] * np.log(fitted(~rows, penalty).chances(inputs[rows]))).sum() for rows in held)

    best = _PENALTIES[0]
    if len(np.unique(folds)) > 1:
        least = loss(best)
        for penalty in _PENALTIES[1:]:
            if (tried := loss(penalty)) >= least:
                break
            best, least = penalty, tried
    return fitted(slice(None), best)
