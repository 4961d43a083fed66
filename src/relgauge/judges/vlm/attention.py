"""Attention over prompts that are packed into one sequence as a prefix tree (see `packing`).

`ends[i]` is the index at which token i's subtree ends. Token j attends to token i exactly when i <= j < ends[i].
"""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.varlen import varlen_attn

from relgauge.judges.vlm.kernels import full_attention
from relgauge.models import fused
from relgauge.models.devices import to_device
from relgauge.models.kernel_check import agrees, report_fallback, sample_values

BLOCK = 64  # tokens that share one list of keys
_ROUND_KEYS = 32  # a CPU kernel is compiled, and kept in memory, for each distinct shape
_MAX_KEYS_PER_TOKEN = 12  # about as many as BlockAttention copies
_CAUSAL = -1, 0

KeyValues = tuple[Tensor, Tensor]
"""One layer's keys and values: [heads, tokens, width]."""


class BlockAttention(NamedTuple):
    """Masked attention in blocks of tokens, on any device.

    A block's keys are its own tokens and its first token's ancestors, so the cost is linear in the tokens.
    """

    keys: Tensor  # [blocks, keys], counted from the prefix's first token
    mask: Tensor  # [blocks, BLOCK, keys], added to the scores

    @classmethod
    def of(cls, ends: np.ndarray, first: int, like: Tensor) -> "BlockAttention":
        total = len(ends)
        starts, lists = np.arange(first, total, BLOCK), _key_lists(ends, first)
        width = -(-max(map(len, lists)) // _ROUND_KEYS) * _ROUND_KEYS
        keys = np.full((len(starts), width), -1)
        for row, found in zip(keys, lists, strict=True):
            row[: len(found)] = found
        # The last block is filled up with copies of the last token, so that no row of the softmax is empty.
        readers = np.minimum(starts[:, None] + np.arange(BLOCK), total - 1)[:, :, None]
        visible = (keys[:, None] >= 0) & (keys[:, None] <= readers) & (readers < ends[keys][:, None])
        mask = like.new_zeros(visible.shape).masked_fill_(to_device(~visible, like.device), -torch.inf)
        return cls(to_device(keys.clip(0), like.device), mask)

    def attend(self, query: Tensor, key_values: KeyValues, scale: float) -> Tensor:
        """[tokens, heads, width] to [tokens, heads x width]. Heads that share keys are stacked into one product."""
        (tokens, heads, width), shared, blocks = query.shape, len(key_values[0]), len(self.keys)
        key, value = (part.index_select(1, self.keys.flatten()).unflatten(1, self.keys.shape) for part in key_values)
        query = functional.pad(query, (0, 0, 0, 0, 0, blocks * BLOCK - tokens))
        query = query.view(blocks, BLOCK, shared, -1, width).permute(2, 0, 3, 1, 4).reshape(shared, blocks, -1, width)
        if query.is_cpu and query.dtype == torch.bfloat16:
            # PyTorch's fused kernel runs at a third of this speed on processors without AMX.
            scores = (query @ key.mT).unflatten(2, (-1, BLOCK))
            mixed = torch.add(self.mask[:, None], scores, alpha=scale).softmax(-1).flatten(2, 3) @ value
        else:
            stacked_mask = self.mask.repeat(1, heads // shared, 1)[None]
            mixed = functional.scaled_dot_product_attention(query, key, value, stacked_mask, scale=scale)
        return mixed.unflatten(2, (-1, BLOCK)).permute(1, 3, 0, 2, 4).reshape(-1, heads * width)[:tokens]


class FlashAttention(NamedTuple):
    """Variable-length FlashAttention, which takes no mask: the tree is cut into spans that are each plainly causal."""

    keys: Tensor  # for each span, its ancestors and then itself
    query_edges: Tensor
    key_edges: Tensor
    longest: tuple[int, int]

    @classmethod
    def of(cls, ends: np.ndarray, first: int, like: Tensor) -> "FlashAttention":
        later = np.arange(first + 1, len(ends))
        edges = np.r_[first, later[ends[later - 1] <= later], len(ends)]
        lists = [np.flatnonzero(ends[:end] > start) for start, end in pairwise(edges)]
        key_edges = np.cumsum([0, *map(len, lists)])
        arrays = np.concatenate(lists), (edges - first).astype(np.int32), key_edges.astype(np.int32)
        keys, of_queries, of_keys = (to_device(array, like.device) for array in arrays)
        return cls(keys, of_queries, of_keys, (int(np.diff(edges).max()), int(np.diff(key_edges).max())))

    def attend(self, query: Tensor, key_values: KeyValues, scale: float) -> Tensor:
        key, value = (part.transpose(0, 1).index_select(0, self.keys) for part in key_values)
        lengths = self.query_edges, self.key_edges, *self.longest
        # Not every supported PyTorch has grouped-query attention here, so each head of a group gets its own call.
        members = query.unflatten(1, (len(key_values[0]), -1)).unbind(2)
        mixed: list[Any] = [
            varlen_attn(one.contiguous(), key, value, *lengths, scale=scale, window_size=_CAUSAL) for one in members
        ]
        return torch.stack(mixed, 2).flatten(1)


class TritonAttention(NamedTuple):
    """`BlockAttention` as one kernel, which copies no keys and stores no mask. It has no gradients."""

    key_lists: Tensor
    edges: Tensor

    @classmethod
    def of(cls, ends: np.ndarray, first: int, like: Tensor) -> "TritonAttention":
        lists = _key_lists(ends, first)
        keys = np.concatenate(lists)
        arrays = np.stack([keys, ends[keys]]), np.cumsum([0, *map(len, lists)])
        return cls(*(to_device(array.astype(np.int32), like.device) for array in arrays))

    def attend(self, query: Tensor, key_values: KeyValues, scale: float) -> Tensor:
        return fused.triton_kernels().tree_attention(query, *key_values, *self, BLOCK, scale).flatten(1)


Layout = BlockAttention | FlashAttention | TritonAttention


class PictureAttention(NamedTuple):
    """Attention over the patches of pictures that lie end to end. Each patch attends to its whole picture."""

    sizes: Sequence[int]
    edges: Tensor | None  # for FlashAttention, which takes all pictures at once

    @classmethod
    def of(cls, sizes: Sequence[int], like: Tensor) -> "PictureAttention":
        edges = np.cumsum([0, *sizes], dtype=np.int32)
        return cls(sizes, to_device(edges, like.device) if _has_picture_flash(like.device, like.dtype) else None)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """Three of [patches, heads, width] to [patches, heads x width]."""
        if self.edges is not None:
            longest = max(self.sizes)
            mixed: Any = varlen_attn(query, key, value, self.edges, self.edges, longest, longest, scale=scale)
            return mixed.flatten(1)
        pictures = zip(*(part.transpose(0, 1).split(list(self.sizes), 1) for part in (query, key, value)), strict=True)
        return torch.cat([full_attention(q, k, v, scale).transpose(0, 1) for q, k, v in pictures]).flatten(1)


def _key_lists(ends: np.ndarray, first: int) -> list[np.ndarray]:
    return [np.flatnonzero(ends[: start + BLOCK] > start) for start in range(first, len(ends), BLOCK)]


def attention_layout(ends: np.ndarray, first: int, like: Tensor) -> Layout:
    """The attention for the tokens from `first` on.

    Triton's kernel is for inference only. FlashAttention copies an item's keys for each of its queries, so blocks are
    cheaper for many short queries.
    """
    if fused.is_fused(like) and _triton_is_right(like.device, like.dtype):
        return TritonAttention.of(ends, first, like)
    if has_flash(like.device, like.dtype):
        spans = FlashAttention.of(ends, first, like)
        if len(spans.keys) <= _MAX_KEYS_PER_TOKEN * (len(ends) - first):
            return spans
    return BlockAttention.of(ends, first, like)


@cache
def has_flash(device: torch.device, dtype: torch.dtype) -> bool:
    if device.type != "cuda" or dtype == torch.float32 or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    if not torch.backends.cuda.is_flash_attention_available():
        return False
    if not (works := _flash_is_right(torch.empty(0, device=device, dtype=dtype))):
        report_fallback("FlashAttention kernel")
    return works


@cache
def _has_picture_flash(device: torch.device, dtype: torch.dtype) -> bool:
    if not has_flash(device, dtype):
        return False
    sizes, inputs = [16, 32], sample_values(48, 3, 2, 64)
    fast = PictureAttention(sizes, torch.tensor([0, 16, 48], dtype=torch.int32, device=device))

    def attended(attention: PictureAttention, values: Tensor) -> Tensor:
        return attention.attend(values[:, 0], values[:, 1], values[:, 2], 0.125)

    expected = attended(PictureAttention(sizes, None), inputs)
    if not (works := agrees(lambda: attended(fast, inputs.to(device, dtype)), expected, 0.03)):
        report_fallback("FlashAttention kernel for the vision tower")
    return works


@cache
def _triton_is_right(device: torch.device, dtype: torch.dtype) -> bool:
    """Compares with `BlockAttention` on two items of two queries each, which span several blocks."""
    ends, cached = np.repeat([300, 180, 150, 180, 300, 290, 300], [70, 60, 20, 30, 100, 10, 10]), 70

    def attend(kernel: type[Layout], like: Tensor) -> Tensor:
        query, (key, value) = sample_values(230, 4, 128).to(like), sample_values(2, 2, 300, 128, seed=1).to(like)
        return kernel.of(ends, cached, like).attend(query, (key, value), 0.125)

    like = torch.empty(0, device=device, dtype=dtype)
    if not (works := agrees(lambda: attend(TritonAttention, like), attend(BlockAttention, torch.empty(0)), 0.03)):
        report_fallback("Triton kernel for attention")
    return works


def _flash_is_right(like: Tensor) -> bool:
    """Compares values and gradients with `BlockAttention`, on a small tree with a cached prefix.

    With fewer queries than keys, the causal mask must align the last query with the last key. PyTorch does not
    promise that.
    """
    ends, cached = np.array([8, 8, 8, 8, 6, 6, 8, 8]), 2

    def attend(kernel: type[BlockAttention | FlashAttention], like: Tensor) -> Tensor:
        inputs = sample_values(len(ends) - cached, 4, 64), sample_values(2, 2, len(ends), 64, seed=1)
        query, key_values = (part.to(like).requires_grad_() for part in inputs)
        mixed = kernel.of(ends, cached, like).attend(query, (key_values[0], key_values[1]), 0.125)
        gradients = torch.autograd.grad(mixed.float().square().sum(), [query, key_values])
        return torch.cat([part.flatten() for part in (mixed, *gradients)])

    with torch.inference_mode(False), torch.enable_grad():
        return agrees(lambda: attend(FlashAttention, like), attend(BlockAttention, torch.empty(0)), 0.03)
