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
from safetensors.torch import load_file, save_file
from torch import Tensor

from relgauge.common.files import replacing
from relgauge.common.progress import Progress
from relgauge.common.text import tell
from relgauge.training import processes
from relgauge.training.calibration import cross_entropy
from relgauge.training.vlm.head import calibrated_rows, constant, starting_rows
from relgauge.training.vlm.items import TrainingItems
from relgauge.training.vlm.optimiser import Optimiser
from relgauge.training.vlm.plan import Group, Plan
from relgauge.training.vlm.student import Student

CHECKS = 4
_PAIRS_FOR_A_START = 256
_PAIRS_A_READING = 256
_SECONDS_AT_RISK = 20.0
_HEAD_RATE, _LONGEST_LOGIT_STEP = 1e-4, 0.11


@dataclass(frozen=True)
class Recipe:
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
        self, student: Student, training: TrainingItems, held_out: TrainingItems, recipe: Recipe, scratch: Path
    ) -> None:
        self._student, self._training, self._held_out = student, training, held_out
        self._state, self._recipe = processes.join(), recipe
        self._latest, self._best = scratch / "latest.safetensors", scratch / "best.safetensors"
        self.plan = Plan(training.examples.table, recipe.pairs_a_step, recipe.epochs, recipe.seed)

    def run(self) -> Best:
        """Leave the student with the weights that did best on the held-out pairs."""
        optimiser, total = self._start(), self.plan.steps
        checks = {-(-total * number // CHECKS) for number in range(1, CHECKS + 1)}
        steps, again = tee(self.plan.shuffled(optimiser.step))
        save_at = time.monotonic() + _SECONDS_AT_RISK
        with closing(Progress("Training", total - optimiser.step, "step")) as progress:
            for groups, lessons in zip(steps, self._training.stream(self._mine(again)), strict=True):
                self._student.learn(lessons, optimiser.gradients)
                optimiser.advance(sum(map(len, groups)))
                progress.advance(1)
                if optimiser.step in checks:
                    self._check(optimiser)
                if self._state.is_main_process and (optimiser.step in checks or time.monotonic() > save_at):
                    started = time.monotonic()
                    optimiser.save(self._latest)
                    save_at = time.monotonic() + max(_SECONDS_AT_RISK, 20 * (time.monotonic() - started))
        self._state.wait_for_everyone()
        best = load_file(self._best)
        optimiser.take(best.pop("exact"))
        self._state.wait_for_everyone()  # the first process goes on to remove that file
        return Best(**best)

    def _start(self) -> Optimiser:
        student, resuming = self._student, self._latest.exists()
        if not resuming:
            enough = -(-_PAIRS_FOR_A_START // self._recipe.pairs_a_step)
            rows, states = self._states(self._training, islice(self.plan.shuffled(), enough))
            targets = torch.tensor(self._training.examples.targets[rows.numpy()])
            student.head.data.copy_(starting_rows(student.reader.head.cpu(), states, targets))
        state_size = float(student.reader.family.language.norm.weight.float().abs().sum())
        head_rate = min(_HEAD_RATE, _LONGEST_LOGIT_STEP / state_size)  # a wider state moves a logit further
        optimiser = Optimiser(student.weights, self._recipe.learning_rate, head_rate, self.plan.steps)
        if resuming:
            optimiser.restore(self._latest)
            self._tell(f"Resuming after step {optimiser.step:,} of {self.plan.steps:,}")
        return optimiser

    def _check(self, optimiser: Optimiser) -> None:
        """By cross-entropy after calibration, which is steadier than QWK on a few hundred pairs."""
        plan = Plan(self._held_out.examples.table, _PAIRS_A_READING, 1, 0)
        states, targets = self._states(self._held_out, plan.in_order())[1], self._held_out.examples.targets
        rows = calibrated_rows(self._student.head.detach().cpu(), states, torch.tensor(targets))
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

    def _states(self, lessons: TrainingItems, steps: Iterator[list[Group]]) -> tuple[Tensor, Tensor]:
        """The steps' rows in order, and their states, from all processes."""
        parts = (self._student.states(some) for some in lessons.stream(self._mine(steps)) if some)
        found = gather_object([(rows, states.cpu()) for rows, states in parts])
        rows, states = map(torch.cat, zip(*found, strict=True))
        return rows.sort().values, states[rows.argsort()]

    def _mine(self, steps: Iterator[list[Group]]) -> Iterator[list[Group]]:
        return (groups[self._state.process_index :: self._state.num_processes] for groups in steps)

    def _tell(self, message: str) -> None:
        if self._state.is_main_process:
            tell(message)
