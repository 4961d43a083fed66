"""AdamW on one 32-bit copy of the weights, summed over processes, and the checkpoint that holds it."""

from collections.abc import Sequence
from pathlib import Path

import torch
from accelerate.utils import reduce
from safetensors.torch import load, save_file
from torch import Tensor

from relgauge.common.errors import InputError
from relgauge.common.files import replacing

_WARM_UP = 0.06
_MAX_GRADIENT_NORM = 1.0


class Optimiser:
    """The model keeps its own number type, in which most steps would be too small to change a weight."""

    def __init__(self, weights: Sequence[Tensor], rate: float, head_rate: float, steps: int) -> None:
        """The head is the last of `weights`."""
        self._weights, self._rates, self._steps = weights, (rate, head_rate), steps
        self.exact = torch.cat([weight.detach().flatten().float() for weight in weights])
        self._gradient = torch.zeros_like(self.exact)
        self.gradients, self._exact_parts = self._parts(self._gradient), self._parts(self.exact)
        sizes = [len(self.exact) - weights[-1].numel(), weights[-1].numel()]
        self._groups = self.exact.split(sizes)
        for group, gradient in zip(self._groups, self._gradient.split(sizes), strict=True):
            group.grad = gradient
        self._adam = torch.optim.AdamW([{"params": [group]} for group in self._groups], weight_decay=0, fused=True)
        self.step = 0

    @torch.no_grad()
    def advance(self, pairs: int) -> None:
        """Take a step down `gradients`, which all processes have summed over `pairs` pairs between them."""
        if torch.distributed.is_initialized():
            self._gradient.copy_(reduce(self._gradient, "sum"))
        length = float(self._gradient.norm()) / pairs
        if not length < torch.inf:
            raise InputError("training diverged: run again with a lower --learning-rate")
        self._gradient /= pairs * max(1, length / _MAX_GRADIENT_NORM)
        share = min((self.step + 1) / max(1, _WARM_UP * self._steps), 1) * (1 - self.step / self._steps)
        for group, rate in zip(self._adam.param_groups, self._rates, strict=True):
            group["lr"] = rate * share
        self._adam.step()
        self.step += 1
        self._publish()

    def take(self, exact: Tensor) -> None:
        self.exact.copy_(exact)
        self._publish()

    def save(self, file: Path) -> None:
        moments = {
            f"{number}.{name}": value
            for number, state in self._adam.state_dict()["state"].items()
            for name, value in state.items()
        }
        with replacing(file) as draft:
            save_file({"exact": self.exact, "step": torch.tensor(self.step), **moments}, draft)

    def restore(self, file: Path) -> None:
        stored = load(file.read_bytes())  # not memory-mapped: Windows cannot replace a mapped file
        self.step = int(stored.pop("step"))
        self.take(stored.pop("exact"))
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in stored.items():
            number, name = key.split(".")
            state.setdefault(int(number), {})[name] = value
        self._adam.load_state_dict(self._adam.state_dict() | {"state": state})

    @torch.no_grad()
    def _publish(self) -> None:
        torch._foreach_copy_(list(self._weights), self._exact_parts)

    def _parts(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([weight.numel() for weight in self._weights])
        return [part.view(weight.shape) for part, weight in zip(parts, self._weights, strict=True)]
