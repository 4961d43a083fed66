"""A frozen transformer encoder over packed tokens, which both of the default judge's models are made of.

It reads the published weights itself: importing transformers would take longer than judging a thousand pairs.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch
from safetensors import safe_open
from safetensors.torch import load
from torch import Tensor
from torch.nn import functional

from relgauge.models.devices import choose_device, number_type
from relgauge.models.linear import frozen_linear, require_hardware
from relgauge.models.workers import Workers

Input = TypeVar("Input")
Linear = Callable[[Tensor], Tensor]
_SIGLIP_EPSILON = 1e-6  # its configuration leaves this out
_CPU_TOKENS, _GPU_TOKENS = 800, 32_768  # on a CPU, a chunk's activations should stay in the cache


class Runner:
    """Where and in which number type the models run."""

    def __init__(self, precision: str) -> None:
        self.precision, self.device, self.dtype = precision, choose_device(), number_type(precision)
        require_hardware(precision, self.device)
        self.on_cpu = self.device.type == "cpu"
        self._workers = Workers(self.device)

    def run(self, model: Callable[[list[Input]], Tensor], sequences: Sequence[Input], sizes: Sequence[int]) -> Tensor:
        """The model's row for each sequence, in 32 bits on the CPU, from chunks that run side by side."""
        with self._workers.pool() as pool:
            return torch.cat(list(pool.map(lambda chunk: model(chunk).float().cpu(), self._chunks(sequences, sizes))))

    def _chunks(self, sequences: Sequence[Input], sizes: Sequence[int]) -> Iterator[list[Input]]:
        # Equal chunks, as many as keeps every worker busy to the end.
        total, workers = sum(sizes), self._workers.count
        count = -(-total // ((_CPU_TOKENS if self.on_cpu else _GPU_TOKENS) * workers)) * workers
        chunks: list[list[Input]] = [[] for _ in range(count)]
        before = 0
        for sequence, size in zip(sequences, sizes, strict=True):
            chunks[(2 * before + size) * count // (2 * total)].append(sequence)
            before += size
        return filter(None, chunks)


class Weights:
    """A model's safetensors file, with an optional LoRA adapter merged in. Only what is asked for is read."""

    def __init__(self, folder: Path, runner: Runner, adapter: Path | None = None) -> None:
        self.config = json.loads((folder / "config.json").read_bytes())
        self._file, self._runner = safe_open(folder / "model.safetensors", "pt"), runner
        self._adapter = load(adapter.read_bytes()) if adapter else {}

    def mapped(self, name: str) -> Tensor:
        """Memory-mapped, so the unused rows of a large vocabulary are never read."""
        tensor, layer = self._file.get_tensor(name), name.removesuffix(".weight")
        if f"{layer}.lora_A" not in self._adapter:
            return tensor
        return tensor + self._adapter[f"{layer}.lora_B"].float() @ self._adapter[f"{layer}.lora_A"].float()

    def place(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._runner.device, self._runner.dtype)

    def linear(self, name: str, gelu: str | None = None, *, after_gelu: bool = False, exact: bool = False) -> Linear:
        """An `exact` one is never rounded to eight bits: it is too small a part of the work to gain by that."""
        weight, bias = self.mapped(f"{name}.weight").flatten(1), self.mapped(f"{name}.bias")
        precision = "" if exact else self._runner.precision
        return frozen_linear(self.place(weight), self.place(bias), precision, gelu=gelu, after_gelu=after_gelu)

    def attention(self, query: str, key: str, value: str, heads: int) -> Linear:
        """The three projections as one, with the scores' scale taken into the query's."""
        weight, bias = self.stacked(self.attention_scales(query, key, value, heads))
        return frozen_linear(weight, bias, self._runner.precision)

    def attention_scales(self, query: str, key: str, value: str, heads: int) -> dict[str, float]:
        return {query: (len(self.mapped(f"{query}.bias")) / heads) ** -0.5, key: 1.0, value: 1.0}

    def stacked(self, scales: dict[str, float]) -> list[Tensor]:
        """The weight and the bias of several linear layers as those of one, each times its scale."""
        return [
            torch.cat([self.place(self.mapped(f"{name}.{part}") * scale) for name, scale in scales.items()])
            for part in ("weight", "bias")
        ]

    def norm(self, name: str) -> Callable[[Tensor], Tensor]:
        weight, bias = (self.place(self.mapped(f"{name}.{part}")) for part in ("weight", "bias"))
        epsilon = self.config.get("layer_norm_eps", _SIGLIP_EPSILON)
        return lambda inputs: functional.layer_norm(inputs, weight.shape, weight, bias, epsilon)


class Bucket(NamedTuple):
    """Adjacent sequences of one padded length. `padding` is added to the scores: [count x heads, 1, length]."""

    count_: int
    length: int
    padding: Tensor | None = None


@dataclass(frozen=True)
class Layer:
    heads: int
    norm_first: bool
    attention: Linear
    attention_output: Linear
    attention_norm: Callable[[Tensor], Tensor]
    feed_up: Linear
    feed_down: Linear
    feed_norm: Callable[[Tensor], Tensor]

    def __call__(self, tokens: Tensor, buckets: Sequence[Bucket], only: slice = slice(None)) -> Tensor:
        """The layer's output at the positions `only` of each sequence."""
        sizes = [bucket.count_ * bucket.length for bucket in buckets]
        projected = self.attention(self.attention_norm(tokens) if self.norm_first else tokens).split(sizes)
        mixed = _joined([self._attend(part, bucket, only) for part, bucket in zip(projected, buckets, strict=True)])
        if only != slice(None):
            parts = zip(tokens.split(sizes), buckets, strict=True)
            tokens = _joined([part.unflatten(0, bucket[:2])[:, only].flatten(0, 1) for part, bucket in parts])
        tokens = self.attention_output(mixed).add_(tokens)
        if self.norm_first:
            return self.feed_down(self.feed_up(self.feed_norm(tokens))).add_(tokens)
        tokens = self.attention_norm(tokens)
        return self.feed_norm(self.feed_down(self.feed_up(tokens)).add_(tokens))

    def _attend(self, projected: Tensor, bucket: Bucket, only: slice) -> Tensor:
        # For short sequences on a CPU, plain products take half the time of PyTorch's fused attention.
        parts = projected.view(bucket.count_, bucket.length, 3, self.heads, -1).permute(2, 0, 3, 1, 4).contiguous()
        query, key, value = parts.flatten(1, 2)
        scores = torch.bmm(query[:, only], key.mT)
        if bucket.padding is not None:
            scores += bucket.padding
        mixed = torch.bmm(scores.softmax(-1), value)
        return mixed.unflatten(0, (bucket.count_, self.heads)).transpose(1, 2).reshape(-1, projected.shape[1] // 3)


def encode(layers: Sequence[Layer], tokens: Tensor, buckets: Sequence[Bucket], only: slice = slice(None)) -> Tensor:
    """The last layer computes only the positions that are read."""
    for layer in layers[:-1]:
        tokens = layer(tokens, buckets)
    return layers[-1](tokens, buckets, only)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
