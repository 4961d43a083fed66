"""Triton kernels for inference on a GPU. Call them through `fused`, which checks them and has a plain form of each."""

# Triton reads annotations as instructions to its compiler, so the kernels have none but those.
# ruff: noqa: ANN001, ANN202
# mypy: allow-untyped-defs

from typing import Literal

import torch
import triton
import triton.language as tl
from torch import Tensor

RowOperation = Literal["copy", "rms_norm", "layer_norm", "swiglu"]
_LOG2_E = 1.4426950408889634
_ATTENTION_SETTINGS = {"KEYS": 64, "num_warps": 4, "num_stages": 3}


def map_rows(
    operation: RowOperation,
    rows: Tensor,
    factor: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 0.0,
    *,
    float8: bool,
) -> tuple[Tensor, Tensor]:
    """The result for each row, and with `float8` its scale. `factor` is a norm's weight, or SwiGLU's second input."""
    count, width = rows.shape
    out = rows.new_empty(rows.shape, dtype=torch.float8_e4m3fn if float8 else None)
    scales = rows.new_empty((count, 1), dtype=torch.float32)
    is_split = operation == "swiglu" and not float8  # nothing then depends on the whole row
    block = 2048 if is_split else triton.next_power_of_2(width)
    _map_rows[count, triton.cdiv(width, block)](
        rows.contiguous(), factor, bias, out, scales, epsilon, operation, float8, width, block,
        num_warps=min(max(block // 512, 1), 16), enable_fp_fusion=True,
    )  # fmt: skip
    return out, scales


@triton.jit
def _map_rows(
    rows, factor, bias, out, scales, epsilon,
    OPERATION: tl.constexpr, FLOAT8: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside, at = columns < WIDTH, row * WIDTH + columns
    x = tl.load(rows + at, inside, 0).to(tl.float32)
    if OPERATION == "swiglu":
        x = x * tl.sigmoid(x) * tl.load(factor + at, inside, 0).to(tl.float32)
    elif OPERATION != "copy":
        if OPERATION == "layer_norm":
            x = tl.where(inside, x - tl.sum(x) / WIDTH, 0)
        x *= tl.rsqrt(tl.sum(x * x) / WIDTH + epsilon) * tl.load(factor + columns, inside, 0).to(tl.float32)
        if OPERATION == "layer_norm":
            x += tl.load(bias + columns, inside, 0).to(tl.float32)
    if FLOAT8:
        scale = tl.maximum(tl.max(tl.abs(x)) / 448, 1e-20)
        tl.store(scales + row, scale)
        x *= 1 / scale
    tl.store(out + at, x.to(out.dtype.element_ty), inside)


def rotate(vectors: Tensor, cos: Tensor, sin: Tensor, norm_weight: Tensor | None, epsilon: float) -> Tensor:
    tokens, heads, width = vectors.shape
    out = vectors.new_empty(vectors.shape)
    blocks = triton.next_power_of_2(heads), triton.next_power_of_2(width // 2)
    _rotate[(tokens,)](
        vectors, cos.contiguous(), sin.contiguous(), norm_weight, out, epsilon, *vectors.stride()[:2],
        heads, width // 2, *blocks,
        num_warps=min(max(blocks[0] * blocks[1] // 256, 1), 8), enable_fp_fusion=True,
    )  # fmt: skip
    return out


@triton.jit
def _rotate(
    vectors, cosines, sines, norm_weight, out, epsilon, token_stride, head_stride,
    HEADS: tl.constexpr, HALF: tl.constexpr, HEAD_BLOCK: tl.constexpr, HALF_BLOCK: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(0).to(tl.int64)
    heads, columns = tl.arange(0, HEAD_BLOCK)[:, None], tl.arange(0, HALF_BLOCK)[None, :]
    in_half = columns < HALF
    inside = (heads < HEADS) & in_half
    source = vectors + token * token_stride + heads * head_stride + columns
    x, y = tl.load(source, inside, 0).to(tl.float32), tl.load(source + HALF, inside, 0).to(tl.float32)
    if norm_weight is not None:
        scale = tl.rsqrt(tl.sum(x * x + y * y, 1) / (2 * HALF) + epsilon)[:, None]
        x *= scale * tl.load(norm_weight + columns, in_half, 0).to(tl.float32)
        y *= scale * tl.load(norm_weight + HALF + columns, in_half, 0).to(tl.float32)
    cos = tl.load(cosines + token * HALF + columns, in_half, 0).to(tl.float32)
    sin = tl.load(sines + token * HALF + columns, in_half, 0).to(tl.float32)
    target = out + (token * HEADS + heads) * 2 * HALF + columns
    tl.store(target, (x * cos - y * sin).to(out.dtype.element_ty), inside)
    tl.store(target + HALF, (y * cos + x * sin).to(out.dtype.element_ty), inside)


def tree_attention(
    query: Tensor, key: Tensor, value: Tensor, key_lists: Tensor, edges: Tensor, block: int, scale: float
) -> Tensor:
    """FlashAttention in which each `block` of queries reads its own list of keys, in place.

    `query` is [tokens, heads, width], and `key` and `value` are [shared heads, cached tokens + tokens, width].
    `key_lists` holds the lists end to end, cut at `edges`. Its rows are each key's index and the end of its subtree.
    """
    (tokens, heads, width), (shared, total, _) = query.shape, key.shape
    out = query.new_empty(query.shape)
    _tree_attention[heads, len(edges) - 1](
        query.contiguous(), key.contiguous(), value.contiguous(), out, key_lists, edges, scale * _LOG2_E,
        tokens, total, key_lists.shape[1], heads, heads // shared, width, max(16, triton.next_power_of_2(width)), block,
        **_ATTENTION_SETTINGS, enable_fp_fusion=True,
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["tokens", "total", "listed"])  # or each would be compiled again for multiples of 16
def _tree_attention(
    query, key, value, out, key_lists, edges, scale, tokens, total, listed,
    HEADS: tl.constexpr, GROUP: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr, QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
):  # fmt: skip
    head, block = tl.program_id(0), tl.program_id(1)
    rows, columns = block * QUERIES + tl.arange(0, QUERIES), tl.arange(0, PADDED)[None, :]
    at, inside = (rows[:, None] * HEADS + head) * WIDTH + columns, (rows[:, None] < tokens) & (columns < WIDTH)
    q = tl.load(query + at, inside, 0)
    readers = (rows + total - tokens)[:, None]
    largest = tl.full([QUERIES], -1e30, tl.float32)
    weight_sum, mixed = tl.zeros([QUERIES], tl.float32), tl.zeros([QUERIES, PADDED], tl.float32)
    last = tl.load(edges + block + 1)
    for first in range(tl.load(edges + block), last, KEYS):
        slots = first + tl.arange(0, KEYS)
        keys, ends = tl.load(key_lists + slots, slots < last, 0), tl.load(key_lists + listed + slots, slots < last, 0)
        source = (head // GROUP * total + keys[:, None]) * WIDTH + columns
        scores = tl.dot(q, tl.trans(tl.load(key + source, columns < WIDTH, 0))) * scale
        scores = tl.where((keys[None, :] <= readers) & (readers < ends[None, :]), scores, -float("inf"))
        new_largest = tl.maximum(largest, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new_largest[:, None]), tl.exp2(largest - new_largest)
        mixed = tl.dot(weights.to(q.dtype), tl.load(value + source, columns < WIDTH, 0), mixed * decay[:, None])
        weight_sum, largest = weight_sum * decay + tl.sum(weights, 1), new_largest
    tl.store(out + at, (mixed / tl.maximum(weight_sum, 1e-30)[:, None]).to(q.dtype), inside)
