"""The steps between a transformer's matrix products.

For inference in 16 bits on a CUDA GPU, each is one Triton kernel, which can also quantize its result for the next
float8 layer. Anywhere else, and for gradients, each is plain PyTorch.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from relgauge.models.kernel_check import agrees, report_fallback, sample_values


class Float8Rows(NamedTuple):
    """The input of a float8 layer, which stands for `values * scales` in the type `dtype`."""

    values: Tensor
    scales: Tensor
    dtype: torch.dtype


def norm(rows: Tensor, weight: Tensor, bias: Tensor | None, epsilon: float, *, float8: bool = False) -> Any:
    """LayerNorm, or without a bias RMSNorm. `float8` allows the result to be `Float8Rows`."""
    if is_fused(rows):
        return _map_rows("rms_norm" if bias is None else "layer_norm", rows, weight, bias, epsilon, float8=float8)
    if bias is None:
        return functional.rms_norm(rows, weight.shape, weight, epsilon)
    return functional.layer_norm(rows, weight.shape, weight, bias, epsilon)


def swiglu(gate: Tensor, up: Tensor, *, float8: bool = False) -> Any:
    """`float8` allows the result to be `Float8Rows`."""
    if is_fused(gate):
        return _map_rows("swiglu", gate, up.contiguous(), float8=float8)
    return functional.silu(gate) * up


def to_float8(rows: Tensor) -> Float8Rows:
    if is_fused(rows):
        return _map_rows("copy", rows, float8=True)
    # The type ends at 448, and what rounds past that is NaN.
    scales = rows.abs().amax(-1, keepdim=True).float().div_(416).clamp_(min=1e-20)
    return Float8Rows((rows / scales).to(torch.float8_e4m3fn).contiguous(), scales, rows.dtype)


def rotate(
    vectors: Tensor, cos: Tensor, sin: Tensor, norm_weight: Tensor | None = None, epsilon: float = 0.0
) -> Tensor:
    """The rotary embedding of [tokens, heads, width], after an optional RMSNorm. Angles are [tokens, width / 2]."""
    if is_fused(vectors):
        return triton_kernels().rotate(vectors, cos, sin, norm_weight, epsilon)
    if norm_weight is not None:
        vectors = functional.rms_norm(vectors, norm_weight.shape, norm_weight, epsilon)
    cos, signed_sin = torch.cat([cos, cos], -1)[:, None], torch.cat([-sin, sin], -1)[:, None]
    return torch.addcmul(vectors * cos, vectors.roll(vectors.shape[-1] // 2, -1), signed_sin).to(vectors.dtype)


def is_fused(like: Tensor) -> bool:
    """Whether the Triton kernels are used now, for tensors of this device and type."""
    return not torch.is_grad_enabled() and _triton_works(like.device, like.dtype)


def triton_kernels() -> Any:
    return import_module("relgauge.models.triton_kernels")  # PyTorch brings Triton only on Linux with a GPU build


def _map_rows(operation: str, rows: Tensor, *arguments: Any, float8: bool) -> Any:
    values, scales = triton_kernels().map_rows(operation, rows, *arguments, float8=float8)
    return Float8Rows(values, scales, rows.dtype) if float8 else values


@cache
def _triton_works(device: torch.device, dtype: torch.dtype) -> bool:
    if device.type != "cuda" or dtype == torch.float32 or not find_spec("triton"):
        return False
    if (capability := torch.cuda.get_device_capability(device)) < (8, 0):
        return False
    if not (works := kernels_are_right(torch.empty(0, device=device, dtype=dtype), float8=capability >= (8, 9))):
        report_fallback("Triton kernel (it needs a C compiler and Python's headers)")
    return works


def kernels_are_right(like: Tensor, *, float8: bool) -> bool:
    """Compares each kernel with its plain form in float32 on the CPU. No size is a power of two, to test the masks."""
    plain = sample_values(5, 144) + 0.5, sample_values(5, 144, seed=1), *sample_values(2, 144, seed=2)
    rows, other, weight, bias = plain
    placed = [part.to(like) for part in plain]

    def row_kernel(operation: str, *arguments: Any, quantized: bool = False) -> Callable[[], Tensor]:
        def run() -> Tensor:
            found = _map_rows(operation, placed[0], *arguments, float8=quantized)
            return found.values.float() * found.scales if quantized else found

        return run

    def rotated(kernel: Callable[..., Tensor], rows: Tensor, angles: Tensor, weight: Tensor) -> Tensor:
        return kernel(rows.view(5, 3, 48), angles[:, :24].cos(), angles[:, :24].sin(), weight[:48], 0.1)

    return (
        agrees(row_kernel("rms_norm", placed[2], None, 0.1), norm(rows, weight, None, 0.1), 0.02)
        and agrees(row_kernel("layer_norm", *placed[2:], 0.1), norm(rows, weight, bias, 0.1), 0.02)
        and agrees(row_kernel("swiglu", placed[1]), swiglu(rows, other), 0.02)
        and agrees(lambda: rotated(triton_kernels().rotate, *placed[:3]), rotated(rotate, *plain[:3]), 0.02)
        and (not float8 or agrees(row_kernel("copy", quantized=True), rows, 0.05))
    )
