"""`train --base ENCODER`: the paper's text-only baseline, over an item's text and a caption of its picture."""

import math
import shutil
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from relgauge.common.errors import InputError
from relgauge.common.files import replacing
from relgauge.common.progress import Progress
from relgauge.common.text import tell
from relgauge.judges.batches import batches
from relgauge.judges.default.tokens import PairTokenizer
from relgauge.judges.text.captions import SIDE, Captioner
from relgauge.judges.text.classifier import Classifier, Pair, encode
from relgauge.judges.text.judge import batch_sizes
from relgauge.models.devices import choose_precision, number_type, refuse_eight_bits
from relgauge.models.weights import locate
from relgauge.stats.arrays import Indices
from relgauge.stats.ordinal import fit_ordinal
from relgauge.training.calibration import cross_entropy
from relgauge.training.examples import Examples
from relgauge.training.task import Fitted, Task

CAPTIONER = "Salesforce/blip-image-captioning-large"
_PAIRS_A_STEP, _STEPS_SORTED = 32, 20
_FEW_PAIRS = 50_000  # three epochs up to this many, and two beyond
_RATE_TIMES_WIDTH = 0.02  # 2.6e-5 for a base model, and 2e-5 for a large one
_HEAD_RATE = 2e-3
_CHECKS = 6
_SAVE_SECONDS = 60
_HEAD_INIT_PAIRS = 2000


def fit(task: Task) -> Fitted:
    options = task.options
    options.refuse("a text encoder", "full", "guideline", "image_size")
    base, precision = locate(options.base), choose_precision(options.precision)
    refuse_eight_bits(precision)
    if not (base / "tokenizer.json").is_file():
        raise InputError(f"--base {options.base} has no tokenizer.json: save its tokenizer with transformers")
    captioner = source = None
    if task.training.table["digest"].count():
        name = options.captioner or CAPTIONER
        folder = locate(name)
        captioner = Captioner(folder, precision)
        source = [str(folder), None] if Path(name).expanduser().is_dir() else [name, folder.name]
    tokenizer = PairTokenizer(base)
    training, held_out = (_read(examples, tokenizer, captioner) for examples in (task.training, task.held_out))
    del captioner

    torch.manual_seed(options.seed)
    classifier = Classifier(base, task.training.levels, torch.float32)
    epochs = options.epochs or (3 if len(training) <= _FEW_PAIRS else 2)
    rate = options.learning_rate or _RATE_TIMES_WIDTH / classifier.encoder.config.hidden_size
    loop = _TrainingLoop(classifier, task, training, held_out, precision)
    best_share = loop.run(math.ceil(epochs * len(training) / _PAIRS_A_STEP), rate)
    classifier.save(task.folder)
    shutil.copyfile(base / "tokenizer.json", task.folder / "tokenizer.json")
    # Loading the saved copy would map its file, and Windows cannot move a folder that holds a mapped file.
    classifier.encoder.to(number_type(precision))
    logits = classifier.eval().read_all(held_out)
    notes = {"epochs": epochs, "best_epoch": round(best_share * epochs, 2), "learning_rate": rate}
    return Fitted(logits, {"captioner": source}, image_size=SIDE if source else None, notes=notes)


def _read(examples: Examples, tokenizer: PairTokenizer, captioner: Captioner | None) -> list[Pair]:
    pairs: list[Pair] = []
    with closing(Progress("Captioning" if captioner else "Reading pairs", len(examples), "pair")) as progress:
        for cases in batches(examples.cases(SIDE if captioner else None), *batch_sizes()):
            pairs += encode(tokenizer, captioner.captioned(cases) if captioner else cases)
            progress.advance(sum(len(case.queries) for case in cases))
    return pairs


class _TrainingLoop:
    """Fine-tunes the classifier, and leaves it with the weights that did best on the held-out pairs."""

    def __init__(
        self, model: Classifier, task: Task, training: list[Pair], held_out: list[Pair], precision: str
    ) -> None:
        self._model, self._task, self._training, self._held_out = model, task, training, held_out
        self._targets, self._file = task.training.targets, task.scratch / "checkpoint.pt"
        self._autocast = torch.autocast(model.encoder.device.type, torch.bfloat16, enabled=precision == "bfloat16")
        # The vocabulary stays as it is: it is most of the weights, and holds the languages that the labels lack.
        model.encoder.get_input_embeddings().requires_grad_(False)

    def run(self, steps: int, rate: float) -> float:
        """Train, and return the share of the steps at which the best checkpoint was taken."""
        model = self._model
        groups = [
            {"params": [weight for weight in part.parameters() if weight.requires_grad]} for part in model.children()
        ]
        optimiser = torch.optim.AdamW(groups, fused=True)
        if self._file.exists():
            state = torch.load(self._file, weights_only=True)
            model.load_state_dict(state.pop("weights"), strict=False)
            optimiser.load_state_dict(state.pop("optimiser"))
            tell(f"Resuming at step {state['step']:,} of {steps:,}")
        else:
            self._init_head()
            state = {"step": 0, "loss": math.inf}
            self._check(state)
        checks, saved = {math.ceil(steps * (check + 1) / _CHECKS) for check in range(_CHECKS)}, time.monotonic()
        with closing(Progress("Training", steps - state["step"], "step")) as progress:
            for rows in islice(self._batches(), state["step"], steps):
                share = state["step"] / steps
                for group, peak in zip(optimiser.param_groups, (rate, _HEAD_RATE), strict=True):
                    group["lr"] = peak * min(10 * (share + 1 / steps), 1 - share)
                torch.manual_seed(self._task.options.seed + state["step"])  # so that a resumed run drops the same units
                self._learn(rows, optimiser)
                state["step"] += 1
                progress.advance(1)
                if state["step"] in checks:
                    self._check(state)
                if time.monotonic() > saved + _SAVE_SECONDS:
                    with replacing(self._file) as draft:
                        torch.save(state | {"weights": self._weights(), "optimiser": optimiser.state_dict()}, draft)
                    saved = time.monotonic()
        model.load_state_dict(state["best"], strict=False)
        return state["best_step"] / steps

    def _init_head(self) -> None:
        """Fit the head first, since an untrained head would send the encoder large and useless gradients."""
        rows = np.random.default_rng(self._task.options.seed).permutation(len(self._training))[:_HEAD_INIT_PAIRS]
        with self._autocast:
            signals = self._model.read_all([self._training[row] for row in rows], signals=True).astype(float)
        head = fit_ordinal(signals, self._targets[rows], np.full(signals.shape[1], 20.0))
        weight = max(head.weights[0], 0.25)  # a new last layer says nothing yet, and must still get a gradient
        head.cuts[:] += (weight - head.weights[0]) * signals[:, 0].mean()
        head.weights[0] = weight
        self._model.set_head(head)

    def _batches(self) -> Iterator[Indices]:
        """An endless stream of batches. Pairs of similar length share one, which halves the padding."""
        rng, lengths = np.random.default_rng(self._task.options.seed), np.array([len(p.ids) for p in self._training])
        while True:
            order = rng.permutation(len(lengths))
            for rows in np.array_split(order, math.ceil(len(order) / (_PAIRS_A_STEP * _STEPS_SORTED))):
                parts = np.array_split(rows[lengths[rows].argsort()], math.ceil(len(rows) / _PAIRS_A_STEP))
                yield from (parts[number] for number in rng.permutation(len(parts)))

    def _learn(self, rows: Indices, optimiser: torch.optim.Optimizer) -> None:
        with self._autocast:
            chances = self._model.train()([self._training[row] for row in rows])
        (-(chances * torch.from_numpy(self._targets[rows]).to(chances)).sum(dim=1).mean()).backward()
        torch.nn.utils.clip_grad_norm_(self._model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()

    def _check(self, state: dict[str, Any]) -> None:
        with self._autocast:
            logits = self._model.eval().read_all(self._held_out)
        loss = cross_entropy(logits, self._task.held_out.targets)
        tell(f"Step {state['step']:,}: held-out cross-entropy {loss:.3f}")
        if loss < state["loss"]:
            state |= {"loss": loss, "best": self._weights(), "best_step": state["step"]}

    def _weights(self) -> dict[str, torch.Tensor]:
        named = self._model.named_parameters()
        return {name: weight.detach().to("cpu", copy=True) for name, weight in named if weight.requires_grad}
