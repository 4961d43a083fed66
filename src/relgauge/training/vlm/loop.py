"""The training loop: steps, checks on the held-out pairs, and checkpoints."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, tee
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from accelerate.utils import gather_object
from safetensors import safe_open
from safetensors.torch import load, save_file
from torch import Tensor

from relgauge.common.files import replacing
from relgauge.common.progress import Progress
from relgauge.common.text import tell
from relgauge.training import processes
from relgauge.training.calibration import cross_entropy
from relgauge.training.vlm.head import calibrated_rows, constant, starting_rows
from relgauge.training.vlm.items import TrainingItems
from relgauge.training.vlm.model import TrainableVlm
from relgauge.training.vlm.optimiser import Optimiser
from relgauge.training.vlm.plan import Group, Plan

CHECKS = 4
_HEAD_INIT_PAIRS = 256
_EVALUATION_BATCH = 256
_CHECKPOINT_SECONDS = 20.0
_HEAD_RATE, _MAX_LOGIT_STEP = 1e-4, 0.11


@dataclass(frozen=True)
class Hyperparameters:
    epochs: float
    learning_rate: float
    pairs_a_step: int
    seed: int


class Best(NamedTuple):
    """The checkpoint that did best on the held-out pairs."""

    step: Tensor
    loss: Tensor
    rows: Tensor  # its head, calibrated
    constant: Tensor
    logits: Tensor


class TrainingLoop:
    """Every process takes a share of each step's items, and all hold the same weights."""

    def __init__(
        self,
        vlm: TrainableVlm,
        training: TrainingItems,
        held_out: TrainingItems,
        hyperparameters: Hyperparameters,
        scratch: Path,
    ) -> None:
        self._vlm, self._training, self._held_out = vlm, training, held_out
        self._state, self._hyperparameters = processes.join(), hyperparameters
        self._latest, self._best = scratch / "latest.safetensors", scratch / "best.safetensors"
        self.plan = Plan(
            training.examples.table, hyperparameters.pairs_a_step, hyperparameters.epochs, hyperparameters.seed
        )

    def run(self) -> Best:
        """Train, and leave the model with the weights that did best on the held-out pairs."""
        optimiser, total = self._start(), self.plan.steps
        checks = {-(-total * number // CHECKS) for number in range(1, CHECKS + 1)}
        steps, again = tee(self.plan.shuffled(optimiser.step))
        save_at = time.monotonic() + _CHECKPOINT_SECONDS
        with closing(Progress("Training", total - optimiser.step, "step")) as progress:
            for groups, items in zip(steps, self._training.stream(self._mine(again)), strict=True):
                self._vlm.learn(items, optimiser.gradients)
                optimiser.advance(sum(map(len, groups)))
                progress.advance(1)
                if optimiser.step in checks:
                    self._check(optimiser)
                if self._state.is_main_process and (optimiser.step in checks or time.monotonic() > save_at):
                    started = time.monotonic()
                    optimiser.save(self._latest)
                    save_at = time.monotonic() + max(_CHECKPOINT_SECONDS, 20 * (time.monotonic() - started))
        self._state.wait_for_everyone()
        best = load(self._best.read_bytes())  # not memory-mapped: Windows cannot delete a mapped file
        optimiser.take(best.pop("exact"))
        self._state.wait_for_everyone()  # the first process goes on to remove that file
        return Best(**best)

    def _start(self) -> Optimiser:
        vlm, resuming = self._vlm, self._latest.exists()
        if not resuming:
            enough = -(-_HEAD_INIT_PAIRS // self._hyperparameters.pairs_a_step)
            rows, states = self._states(self._training, islice(self.plan.shuffled(), enough))
            targets = torch.tensor(self._training.examples.targets[rows.numpy()])
            vlm.head.data.copy_(starting_rows(vlm.reader.head.cpu(), states, targets))
        state_size = float(vlm.reader.family.language.norm.weight.float().abs().sum())
        head_rate = min(_HEAD_RATE, _MAX_LOGIT_STEP / state_size)  # a wider state moves a logit further
        optimiser = Optimiser(vlm.weights, self._hyperparameters.learning_rate, head_rate, self.plan.steps)
        if resuming:
            optimiser.restore(self._latest)
            self._tell(f"Resuming after step {optimiser.step:,} of {self.plan.steps:,}")
        return optimiser

    def _check(self, optimiser: Optimiser) -> None:
        """By cross-entropy after calibration, which is steadier than QWK on a few hundred pairs."""
        plan = Plan(self._held_out.examples.table, _EVALUATION_BATCH, 1, 0)
        states, targets = self._states(self._held_out, plan.in_order())[1], self._held_out.examples.targets
        rows = calibrated_rows(self._vlm.head.detach().cpu(), states, torch.tensor(targets))
        logits = states @ rows.T
        loss = cross_entropy(logits.numpy(), targets)
        self._tell(f"Step {optimiser.step:,} of {self.plan.steps:,}: held-out cross-entropy {loss:.4f}")
        if self._state.is_main_process and loss < self._best_loss():
            with replacing(self._best) as draft:
                best = Best(torch.tensor(optimiser.step), torch.tensor(loss), rows, constant(states), logits)
                save_file({"exact": optimiser.exact, **best._asdict()}, draft)

    def _best_loss(self) -> float:
        if not self._best.exists():
            return np.inf
        with safe_open(self._best, "pt") as best:
            return float(best.get_tensor("loss"))

    def _states(self, items: TrainingItems, steps: Iterator[list[Group]]) -> tuple[Tensor, Tensor]:
        """The steps' rows in order, and their states, from all processes."""
        parts = (self._vlm.states(some) for some in items.stream(self._mine(steps)) if some)
        found = gather_object([(rows, states.cpu()) for rows, states in parts])
        rows, states = map(torch.cat, zip(*found, strict=True))
        return rows.sort().values, states[rows.argsort()]

    def _mine(self, steps: Iterator[list[Group]]) -> Iterator[list[Group]]:
        return (groups[self._state.process_index :: self._state.num_processes] for groups in steps)

    def _tell(self, message: str) -> None:
        if self._state.is_main_process:
            tell(message)
