"""Trains the default judge: new heads, and with `--base default-lora` a fine-tuned product model under them."""

import math
import shutil
from contextlib import closing
from random import Random

import numpy as np
from numpy.typing import NDArray

from relgauge.common.errors import InputError
from relgauge.common.progress import Progress
from relgauge.common.text import tell
from relgauge.judges.batches import batches
from relgauge.judges.default import signals as layout
from relgauge.judges.default.heads import KINDS, Heads, head_inputs, read_shipped, trained_logits
from relgauge.judges.default.mean_embeddings import MEAN_SIGNALS, MeanEmbeddings
from relgauge.judges.default.models import PRODUCT_MODEL, SHIPPED_ADAPTER, SIDE, SIGNALS
from relgauge.judges.default.routing import product_shares
from relgauge.judges.default.signals import Models, Signals
from relgauge.judges.default.spec import default_precision
from relgauge.judges.default.tokens import ProductTokenizer
from relgauge.judges.default.trained import ADAPTER, write_heads
from relgauge.judges.overlap import text_pairs
from relgauge.models.weights import locate
from relgauge.stats.ordinal import Ordinal, fit_within_groups
from relgauge.training.examples import Examples
from relgauge.training.task import LORA_BASE, Fitted, Task

MOST_PAIRS = 100_000  # a linear head gains nothing from more
MOST_PAIRS_AFTER_LORA = 5000  # that head has under twenty weights
FEWEST_PAIRS = 30  # of one kind of item, for it to get a head of its own
_LORA_RATE = 7e-4
_FOLDS = 3
_PENALTIES = [1e6, 1000.0, 100.0, 10.0]  # on the embeddings' many weak signals; the first sets them to about zero

# Which of a head's inputs are the few strong signals, in the order of `head_inputs`.
_PHOTO_FEW = np.arange(-MEAN_SIGNALS, layout.PHOTO_ALL) < layout.PHOTO_FEW
_TEXT_FEW = np.r_[np.arange(layout.TEXT_ALL) < layout.TEXT_FEW, np.arange(-1, layout.PRODUCT_ALL) < layout.PRODUCT_FEW]
_FEW = {"photo": _PHOTO_FEW, "text": _TEXT_FEW, "both": np.r_[_PHOTO_FEW, _TEXT_FEW]}


def fit(task: Task) -> Fitted:
    task.options.refuse("the default judge", "full", "guideline", "image_size", "captioner")
    precision = default_precision(task.options.precision)
    if task.options.base == LORA_BASE:
        notes = _fine_tune(task)
        # The model has seen these pairs, so cross-validation on them would trust its states too much.
        training, penalties = _at_most(task.training, MOST_PAIRS_AFTER_LORA), _PENALTIES[:1]
    else:
        task.options.refuse("the default judge's heads", "epochs", "learning_rate")
        if len(task.training) > MOST_PAIRS:
            tell(f"The default judge's heads are fitted to {MOST_PAIRS:,} of the pairs: other bases learn from all.")
        shutil.copyfile(SHIPPED_ADAPTER, task.folder / ADAPTER)
        notes, training, penalties = {}, _at_most(task.training, MOST_PAIRS), _PENALTIES
    models = Models(precision, task.folder / ADAPTER)
    heads, means = _fit_heads(training, signals_of(training, models), penalties)
    write_heads(heads, means, task.folder)
    logits = trained_logits(heads, means, read_shipped(), signals_of(task.held_out, models), training.levels)
    return Fitted(logits.astype(np.float32), {"signals": SIGNALS}, image_size=SIDE, notes=notes | {"heads": [*heads]})


def signals_of(examples: Examples, models: Models) -> Signals:
    parts = []
    with closing(Progress("Reading pairs", len(examples), "pair")) as progress:
        for cases in batches(examples.cases(SIDE), *models.batch_sizes()):
            parts.append(models.signals(cases))
            progress.advance(len(parts[-1].text))
    return Signals(*map(np.concatenate, zip(*parts, strict=True)))


def _at_most(examples: Examples, pairs: int) -> Examples:
    """A random sample, since the rows are in the order of a hash of the item."""
    return examples.where(np.arange(len(examples)) < pairs)


def _fine_tune(task: Task) -> dict[str, float]:
    """Go on training the shipped adapter on the pairs that the product model grades. Returns notes for the card."""
    from relgauge.training.adapter import fit_adapter, query_groups

    cases, options = list(task.training.cases(None)), task.options
    targets = task.training.targets @ np.linspace(0, 1, task.training.levels)
    labelled = zip(text_pairs(cases), targets.tolist(), product_shares(cases), strict=True)
    rows = [(query, texts, target) for (query, texts), target, share in labelled if share >= 0.5 and any(texts)]
    if len(rows) < FEWEST_PAIRS:
        raise InputError(
            f"--base {LORA_BASE} is for product text in English, and {len(rows)} of these pairs have that: "
            "use --base default, or a text encoder"
        )
    epochs, rate = options.epochs or (2 if len(rows) < 20_000 else 1), options.learning_rate or _LORA_RATE
    tokenizer, rng, groups = ProductTokenizer(locate(*PRODUCT_MODEL)), Random(options.seed), []
    for epoch in range(math.ceil(epochs)):
        each = query_groups(rows, tokenizer, rng)
        groups += rng.sample(each, math.ceil(len(each) * min(1, epochs - epoch)))
    checkpoint = task.scratch / "checkpoint.pt"
    fit_adapter(groups, task.folder / ADAPTER, rate=rate, checkpoint=checkpoint, start=SHIPPED_ADAPTER)
    return {"epochs": epochs, "learning_rate": rate}


def _fit_heads(examples: Examples, signals: Signals, penalties: list[float]) -> tuple[Heads, MeanEmbeddings | None]:
    queries, seen = examples.table["query"].rank("dense").to_numpy(), signals.has_image
    means = MeanEmbeddings.of(signals.picture[seen], signals.query[seen]) if seen.any() else None
    heads: Heads = {}
    for kind in KINDS if means else ["text"]:
        rows, inputs = head_inputs(kind, signals, means)
        if len(inputs) >= FEWEST_PAIRS:
            heads[kind] = _fit_head(inputs, examples.targets[rows], queries[rows], _FEW[kind], penalties)
    if not heads:
        raise InputError(f"a head needs {FEWEST_PAIRS} labelled pairs beside those held out: label more")
    return heads, means


def _fit_head(inputs: NDArray, targets: NDArray, queries: NDArray, few: NDArray, penalties: list[float]) -> Ordinal:
    """The penalty on the weak signals is lowered for as long as that helps in cross-validation over queries."""
    used, folds = inputs.any(axis=0), queries % _FOLDS  # a model that read none of the pairs gave only zeros
    inputs, few = inputs[:, used], few[used]

    def fitted(rows: NDArray | slice, penalty: float) -> Ordinal:
        return fit_within_groups(inputs[rows], targets[rows], np.where(few, 1.0, penalty), queries[rows])

    def loss(penalty: float) -> float:
        held = [folds == fold for fold in np.unique(folds)]
        return -sum((targets[rows] * np.log(fitted(~rows, penalty).chances(inputs[rows]))).sum() for rows in held)

    best = penalties[0]
    if len(penalties) > 1 and len(np.unique(folds)) > 1:
        least = loss(best)
        for penalty in penalties[1:]:
            if (tried := loss(penalty)) >= least:
                break
            best, least = penalty, tried
    head, weights = fitted(slice(None), best), np.zeros(len(used))
    weights[used] = head.weights
    return Ordinal(weights, head.cuts)
