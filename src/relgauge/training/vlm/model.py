"""A VLM being fine-tuned: its hidden states and gradients for a batch of items, and the files that it saves."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

from relgauge.judges.vlm import kernels
from relgauge.judges.vlm.batch_limits import BatchLimits
from relgauge.judges.vlm.reader import Reader
from relgauge.judges.vlm.trained import HEAD, LAYERS
from relgauge.models.workers import Workers
from relgauge.training.vlm.adapters import add_adapters
from relgauge.training.vlm.items import TrainingItem


class TrainableVlm:
    def __init__(self, reader: Reader, levels: int, precision: str, *, full: bool) -> None:
        self.reader, family = reader, reader.family
        self.device = family.model.device
        self._adapted = None
        if full:
            family.language.layers.requires_grad_(True)
        else:
            self._adapted = add_adapters(family.model, family.language)
        self._named = {name: weight for name, weight in family.model.named_parameters() if weight.requires_grad}
        self.head = nn.Parameter(reader.head.new_zeros(levels, reader.head.shape[1]))
        self.weights: list[Tensor] = [*self._named.values(), self.head]
        self.workers = Workers(self.device)
        self.limits = BatchLimits.on(self.device, family.language.config, training=True)
        kernels.speed_up_vision(family.vision, precision)

    def states(self, items: Sequence[TrainingItem]) -> tuple[Tensor, Tensor]:
        """The items' rows, and for each the state whose product with the head is its logits."""

        def attempt() -> tuple[Tensor, Tensor]:
            packs = self._packs(items)
            with self.workers.pool() as pool:
                states = torch.cat(list(pool.map(self._states, packs)))
            return torch.cat([torch.tensor(item.rows) for pack in packs for item in pack]), states

        return self.limits.run(attempt)

    def learn(self, items: Sequence[TrainingItem], gradients: Sequence[Tensor]) -> float:
        """Set `gradients` to those of the items' summed cross-entropy, and return that sum."""

        def attempt() -> float:
            torch._foreach_zero_(list(gradients))
            total = 0.0
            with self.workers.pool() as pool:
                for loss, found in pool.map(self._gradients, self._packs(items)):
                    torch._foreach_add_(list(gradients), list(found))
                    total += loss
            return total

        return self.limits.run(attempt)

    def save(self, folder: Path, rows: Tensor, constant: Tensor) -> None:
        (folder / HEAD).parent.mkdir(exist_ok=True)
        save_file({"rows": rows, "constant": constant}, folder / HEAD)
        if self._adapted is None:
            save_file({name: weight.detach() for name, weight in self._named.items()}, folder / LAYERS)
        else:
            self._adapted.save_pretrained(folder, save_embedding_layers=False)

    def _gradients(self, pack: Sequence[TrainingItem]) -> tuple[float, Sequence[Tensor]]:
        with torch.enable_grad():
            targets = torch.cat([item.targets for item in pack]).to(self.device)
            loss = functional.cross_entropy(self._states(pack) @ self.head.T, targets, reduction="sum")
            return loss.item(), torch.autograd.grad(loss, self.weights)

    def _states(self, pack: Sequence[TrainingItem]) -> Tensor:
        pictures = [item.picture for item in pack if item.picture is not None]
        unseen = [picture for picture in pictures if not isinstance(picture, Tensor)]
        size = self.limits.pictures
        new = (f for n in range(0, len(unseen), size) for f in self.reader.family.features(unseen[n : n + size]))
        features = [picture.to(self.device) if isinstance(picture, Tensor) else next(new) for picture in pictures]
        return self.reader.states([item.branch for item in pack], features, recompute=self.limits.recompute)

    def _packs(self, items: Sequence[TrainingItem]) -> list[list[TrainingItem]]:
        """Of about equal length, and as many for each worker, so that none waits for another."""
        rounds = -(-sum(len(item.branch) for item in items) // (self.limits.tokens * self.workers.count))
        packs: list[list[TrainingItem]] = [[] for _ in range(min(rounds * self.workers.count, len(items)))]
        lengths = [0] * len(packs)
        for item in sorted(items, key=lambda item: -len(item.branch)):
            shortest = lengths.index(min(lengths))
            packs[shortest].append(item)
            lengths[shortest] += len(item.branch)
        return packs
