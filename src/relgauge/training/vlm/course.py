"""The training loop: steps, checks on the held-out pairs, and checkpoints."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, tee
from pathlib import Path

import numpy as np
import torch
from accelerate.utils import gather_object
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from relgauge.files import replacing
from relgauge.judges.progress import Progress
from relgauge.result import tell
from relgauge.training import processes
from relgauge.training.calibration import cross_entropy, fit_temperature
from relgauge.training.vlm.head import starting_rows
from relgauge.training.vlm.lessons import Lessons
from relgauge.training.vlm.optimiser import Optimiser
from relgauge.training.vlm.plan import Group, Plan
from relgauge.training.vlm.student import Student

CHECKS = 4
_PAIRS_FOR_A_START = 256
_PAIRS_A_READING = 256
_SECONDS_AT_RISK = 20.0
_HEAD_RATE = 1e-4


@dataclass(frozen=True)
class Recipe:
    epochs: float
    learning_rate: float
    pairs_a_step: int
    seed: int


class Course:
    """Every process takes a share of each step's items, and all hold the same weights."""

    def __init__(self, student: Student, training: Lessons, held_out: Lessons, recipe: Recipe, scratch: Path) -> None:
        self._student, self._training, self._held_out = student, training, held_out
        self._state, self._recipe = processes.join(), recipe
        self._latest, self._best = scratch / "latest.safetensors", scratch / "best.safetensors"
        self.plan = Plan(training.examples.table["key"], recipe.pairs_a_step, recipe.epochs, recipe.seed)

    def run(self) -> int:
        """Leave the student with the weights that did best on the held-out pairs, and return their step."""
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
        optimiser.take(best["exact"])
        return int(best["step"])

    def held_out_states(self) -> Tensor:
        plan = Plan(self._held_out.examples.table["key"], _PAIRS_A_READING, 1, 0)
        return self._states(self._held_out, plan.in_order())[1]

    def _start(self) -> Optimiser:
        student, resuming = self._student, self._latest.exists()
        if not resuming:
            enough = -(-_PAIRS_FOR_A_START // self._recipe.pairs_a_step)
            rows, states = self._states(self._training, islice(self.plan.shuffled(), enough))
            targets = torch.tensor(self._training.examples.targets[rows.numpy()])
            student.head.data.copy_(starting_rows(student.reader.head.cpu(), states, targets))
        optimiser = Optimiser(student.weights, self._recipe.learning_rate, _HEAD_RATE, self.plan.steps)
        if resuming:
            optimiser.restore(self._latest)
            self._tell(f"Resuming after step {optimiser.step:,} of {self.plan.steps:,}")
        return optimiser

    def _check(self, optimiser: Optimiser) -> None:
        """By cross-entropy after calibration, which is steadier than QWK on a few hundred pairs."""
        logits = (self.held_out_states() @ self._student.head.detach().cpu().T).numpy()
        targets = self._held_out.examples.targets
        loss = cross_entropy(logits / fit_temperature(logits, targets), targets)
        self._tell(f"Step {optimiser.step:,} of {self.plan.steps:,}: held-out cross-entropy {loss:.4f}")
        if self._state.is_main_process and loss < self._best_loss():
            with replacing(self._best) as draft:
                figures = {"step": torch.tensor(optimiser.step), "loss": torch.tensor(loss)}
                save_file({"exact": optimiser.exact, **figures}, draft)

    def _best_loss(self) -> float:
        if not self._best.exists():
            return np.inf
        with safe_open(self._best, "pt") as best:
            return float(best.get_tensor("loss"))

    def _states(self, lessons: Lessons, steps: Iterator[list[Group]]) -> tuple[Tensor, Tensor]:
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
